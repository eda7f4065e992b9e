//! The first command of each side, which says how it would like the others to be written.

use lanemq_core::Value;

use super::primitives::{self, MapWriter};
use super::{Encoding, Malformed, Parsed, Reader, Writer, kind};

const MAGIC: &[u8; 8] = b"ActiveMQ";
const OLDEST_VERSION: i32 = 9;
/// This is ActiveMQ's default, in milliseconds. The shorter of the two sides' wishes holds.
const MAX_INACTIVITY: i64 = 30_000;

/// What both sides arrive at, once each has the other's wishes.
pub struct WireFormat {
    pub encoding: Encoding,
    /// Each side writes something within this many milliseconds. Zero means that it need not.
    pub max_inactivity: u64,
}

impl WireFormat {
    pub fn agree(frame: &[u8]) -> Parsed<Self> {
        let (kind, mut reader) = Reader::of_frame(frame, Encoding::LOOSE)?;
        if kind != kind::WIRE_FORMAT_INFO || reader.array() != Ok(*MAGIC) {
            return Err(Malformed("the first command is not WireFormatInfo"));
        }
        let version = reader.int()?.min(Encoding::LOOSE.version);
        if version < OLDEST_VERSION {
            return Err(Malformed("the client's version is older than 9"));
        }
        let mut agreed = Self { encoding: Encoding { version, is_tight: false }, max_inactivity: 0 };
        for entry in primitives::entries(reader.bytes()?.unwrap_or_default()) {
            let entry = entry?;
            match (entry.name.0, entry.value) {
                (b"TightEncodingEnabled", Value::Bool(is_tight)) => agreed.encoding.is_tight = is_tight,
                (b"MaxInactivityDuration", Value::Long(wish)) => {
                    agreed.max_inactivity = wish.clamp(0, MAX_INACTIVITY) as u64
                }
                _ => {}
            }
        }
        Ok(agreed)
    }

    /// An option holds only if both sides want it. Without the cache of objects, each command can be read by itself.
    pub fn write(&self, out: &mut Vec<u8>) {
        let options = [
            ("TightEncodingEnabled", Value::Bool(self.encoding.is_tight)),
            ("CacheEnabled", Value::Bool(false)),
            ("SizePrefixDisabled", Value::Bool(false)),
            ("StackTraceEnabled", Value::Bool(false)),
            ("TcpNoDelayEnabled", Value::Bool(true)),
            ("MaxInactivityDuration", Value::Long(self.max_inactivity as i64)),
            // The client sends no keep-alive before this, and ActiveMQ spells it so.
            ("MaxInactivityDurationInitalDelay", Value::Long(self.max_inactivity as i64 / 3)),
            ("ProviderName", Value::Text("lanemq".into())),
            ("ProviderVersion", Value::Text(env!("CARGO_PKG_VERSION").into())),
        ];
        Writer::frame(out, Encoding::LOOSE, kind::WIRE_FORMAT_INFO, |fields| {
            fields.raw(MAGIC).int(self.encoding.version).bytes(|out| {
                MapWriter::write(out, |map| {
                    for (name, value) in &options {
                        map.entry(name, value);
                    }
                });
            });
        });
    }
}
