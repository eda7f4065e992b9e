//! The file that `lanemq backup` writes: one namespace's image as it is, or several with their names.
//!
//! After a first line, each of several has a line with its length in 20 digits and its name, and then its image.
//! A line of its own ends the file.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use lanemq_runtime::cluster::check_name;

const FIRST_LINE: &str = "lanemq backup of namespaces\n";
const LAST_LINE: &str = "end\n";
const MAX_LINE_BYTES: u64 = 128;

/// Says where one image lies in the file.
pub struct Part {
    /// A file with one image does not say.
    pub namespace: Option<String>,
    start: u64,
    length: u64,
}

impl Part {
    pub fn read_from<'a>(&self, mut file: &'a File) -> Result<impl Read + use<'a>> {
        file.seek(SeekFrom::Start(self.start))?;
        Ok(file.take(self.length))
    }
}

/// Returns the place of its length, which [`end_part`] fills in.
pub fn begin_part(mut file: &File, namespace: &str) -> Result<u64> {
    if file.stream_position()? == 0 {
        file.write_all(FIRST_LINE.as_bytes())?;
    }
    let place = file.stream_position()?;
    writeln!(file, "{:020} {namespace}", 0)?;
    Ok(place)
}

pub fn end_part(file: &File, place: u64, length: u64) -> Result<()> {
    Ok(file.write_all_at(format!("{length:020}").as_bytes(), place)?)
}

pub fn end_parts(mut file: &File) -> Result<()> {
    Ok(file.write_all(LAST_LINE.as_bytes())?)
}

fn line_at(mut file: &File, place: u64) -> Result<String> {
    file.seek(SeekFrom::Start(place))?;
    let mut line = Vec::new();
    BufReader::new(file.take(MAX_LINE_BYTES)).read_until(b'\n', &mut line)?;
    Ok(String::from_utf8_lossy(&line).into())
}

pub fn parts(file: &File) -> Result<Vec<Part>> {
    let size = file.metadata()?.len();
    if line_at(file, 0)? != FIRST_LINE {
        return Ok(vec![Part { namespace: None, start: 0, length: size }]);
    }
    let (mut parts, mut place) = (Vec::new(), FIRST_LINE.len() as u64);
    loop {
        let (line, damaged) = (line_at(file, place)?, "the backup is damaged or cut short");
        if line == LAST_LINE {
            return Ok(parts);
        }
        let (length, name) = line.trim_end().split_once(' ').context(damaged)?;
        let (start, length) = (place + line.len() as u64, length.parse::<u64>().context(damaged)?);
        ensure!(check_name(name).is_ok() && length <= size, damaged);
        parts.push(Part { namespace: Some(name.into()), start, length });
        place = start + length;
    }
}
