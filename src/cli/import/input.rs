//! Reads another broker's files.

use std::path::Path;

use anyhow::{Context, Result};

pub fn read_text(file: &Path) -> Result<String> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {file:?}"))?;
    Ok(str::from_utf8(lanemq_runtime::without_bom(text.as_bytes()))?.replace('\r', "\n"))
}
