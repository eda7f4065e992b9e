//! The log's small values, such as Raft's vote. Each is a file with a checksum and a line of text.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use crate::Result;
use crate::codec::Malformed;
use crate::directory::write_atomically;
use crate::error::At;

fn with_checksum(text: &str) -> String {
    format!("{:016x} {text}\n", xxh3_64(text.as_bytes()))
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    write_atomically(path, &with_checksum(text))
}

pub fn read(path: &Path) -> Result<Option<String>> {
    let stored = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        stored => String::from_utf8_lossy(&stored.at(path)?).into_owned(),
    };
    let text = stored.split_once(' ').map(|(_, text)| text.trim_end()).filter(|text| with_checksum(text) == stored);
    Ok(Some(text.ok_or(Malformed).at(path)?.into()))
}
