//! Writing one frame to a client.

use std::io::Write;

use super::{Version, write_header};

#[must_use = "a frame is not whole until it is finished"]
pub struct FrameWriter<'a> {
    out: &'a mut Vec<u8>,
    version: Version,
}

impl<'a> FrameWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>, version: Version, command: &str) -> Self {
        out.extend_from_slice(command.as_bytes());
        out.push(b'\n');
        Self { out, version }
    }

    pub fn header(&mut self, name: &str, value: &str) {
        write_header(self.out, self.version, name, value);
    }

    pub fn optional(&mut self, name: &str, value: Option<&str>) {
        if let Some(value) = value {
            self.header(name, value);
        }
    }

    /// The name must need no escape.
    pub fn number(&mut self, name: &str, value: u64) {
        // Writing to a `Vec` cannot fail.
        let _ = writeln!(self.out, "{name}:{value}");
    }

    /// A body with a NUL in it needs the header `content-length` before this.
    pub fn finish(self, body: &[u8]) {
        self.out.push(b'\n');
        self.out.extend_from_slice(body);
        // A line end after the frame is allowed, and helps whoever reads the stream in a terminal.
        self.out.extend_from_slice(b"\0\n");
    }
}
