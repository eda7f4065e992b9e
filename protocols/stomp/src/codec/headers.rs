//! One header line, with the escapes of each version.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V1_0,
    V1_1,
    V1_2,
}

impl Version {
    pub const NEWEST_FIRST: [Self; 3] = [Self::V1_2, Self::V1_1, Self::V1_0];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::V1_0 => "1.0",
            Self::V1_1 => "1.1",
            Self::V1_2 => "1.2",
        }
    }
}

pub type Header<'a> = (Cow<'a, str>, Cow<'a, str>);

pub(super) fn parse_header(line: &str, version: Version) -> Result<Header<'_>, &'static str> {
    let (name, value) = line.split_once(':').ok_or("a header has no colon")?;
    if version == Version::V1_0 {
        // Its clients often write a space after the colon. Later versions forbid trimming.
        return Ok((name.trim().into(), value.trim().into()));
    }
    Ok((unescape(name)?, unescape(value)?))
}

fn unescape(text: &str) -> Result<Cow<'_, str>, &'static str> {
    if !text.contains('\\') {
        return Ok(text.into());
    }
    let (mut plain, mut characters) = (String::with_capacity(text.len()), text.chars());
    while let Some(character) = characters.next() {
        if character != '\\' {
            plain.push(character);
            continue;
        }
        plain.push(match characters.next() {
            Some('n') => '\n',
            Some('r') => '\r',
            Some('c') => ':',
            Some('\\') => '\\',
            _ => return Err("a backslash in a header must be followed by n, r, c or another backslash"),
        });
    }
    Ok(plain.into())
}

/// Whatever the texts hold, the result is one line. What a version cannot express becomes a space.
pub fn write_header(out: &mut Vec<u8>, version: Version, name: &str, value: &str) {
    write_text(out, version, name, b" ");
    out.push(b':');
    write_text(out, version, value, b":");
    out.push(b'\n');
}

fn write_text(out: &mut Vec<u8>, version: Version, text: &str, unescaped_colon: &[u8]) {
    let mut rest = text.as_bytes();
    while let Some(index) = rest.iter().position(|byte| matches!(byte, b'\n' | b'\r' | b':' | b'\\' | 0)) {
        out.extend_from_slice(&rest[..index]);
        out.extend_from_slice(match (rest[index], version) {
            (b':', Version::V1_0) => unescaped_colon,
            (b':', _) => b"\\c",
            (b'\\', Version::V1_0) => b"\\",
            (b'\\', _) => b"\\\\",
            (b'\n', Version::V1_1 | Version::V1_2) => b"\\n",
            (b'\r', Version::V1_2) => b"\\r",
            _ => b" ",
        });
        rest = &rest[index + 1..];
    }
    out.extend_from_slice(rest);
}

/// Reads the lines that [`write_header`] has written for version 1.2.
pub fn stored_headers(lines: &[u8]) -> impl Iterator<Item = Header<'_>> {
    let lines = str::from_utf8(lines).unwrap_or_default().split_terminator('\n');
    lines.filter_map(|line| parse_header(line, Version::V1_2).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a:b\\n\nack:1\r\n\n\0é";

    #[test]
    fn no_text_can_end_a_line_or_a_frame() {
        for version in Version::NEWEST_FIRST {
            let mut line = Vec::new();
            write_header(&mut line, version, HOSTILE, HOSTILE);
            assert_eq!(line.iter().position(|byte| b"\n\r\0".contains(byte)), Some(line.len() - 1), "{version:?}");
        }
    }

    #[test]
    fn version_1_2_keeps_all_but_nul() {
        let mut line = Vec::new();
        write_header(&mut line, Version::V1_2, HOSTILE, HOSTILE);
        let kept: Cow<str> = HOSTILE.replace('\0', " ").into();
        assert_eq!(stored_headers(&line).collect::<Vec<_>>(), [(kept.clone(), kept)]);
    }
}
