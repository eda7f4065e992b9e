//! Printing what others have written, so that it stays text.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use serde_json::Value;

/// Returns false if nobody reads the output any more.
pub fn print(line: impl AsRef<[u8]>) -> Result<bool> {
    match std::io::stdout().write_all(&[line.as_ref(), b"\n"].concat()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => Ok(result.map(|()| true)?),
    }
}

pub fn json(value: &Value) -> String {
    escape_bare_controls(&value.to_string())
}

/// JSON allows DEL and the C1 control characters bare, and a terminal would obey them.
pub fn escape_bare_controls(json: &str) -> String {
    let escape = |character| match character {
        '\u{7f}'..='\u{9f}' => format!("\\u{:04x}", u32::from(character)),
        _ => character.into(),
    };
    json.chars().map(escape).collect()
}

/// Escapes control characters, so that the text cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let escape = |character: char| {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            character.escape_default().to_string()
        } else {
            character.into()
        }
    };
    text.chars().map(escape).collect()
}
