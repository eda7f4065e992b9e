//! The packets other than PUBLISH that the broker sends.

use super::packet::{CONNACK, DISCONNECT, SUBACK};
use super::properties::{REASON_STRING, put_text};
use super::wire::{MAX_PACKET_SIZE, Put, varint_length};
use super::{ProtocolError, Version, code};

/// Holds what a client has said that it can read.
#[derive(Clone, Copy)]
pub struct PeerCapabilities {
    pub version: Version,
    pub max_packet_size: u32,
    pub wants_problems: bool,
}

impl PeerCapabilities {
    pub fn new(version: Version) -> Self {
        Self { version, max_packet_size: u32::MAX, wants_problems: true }
    }

    pub fn is_v5(self) -> bool {
        self.version == Version::V5
    }

    pub fn accepts_size(self, remaining: usize) -> bool {
        remaining <= MAX_PACKET_SIZE && 1 + varint_length(remaining) + remaining <= self.max_packet_size as usize
    }

    pub fn accept(self, out: &mut Vec<u8>, is_resumed: bool, properties: &[u8]) {
        self.packet(out, CONNACK, &[u8::from(is_resumed && self.version > Version::V31), 0], properties, &[]);
    }

    /// Before MQTT 5 there is no code for a packet that breaks the protocol, and so no answer.
    pub fn refuse(self, out: &mut Vec<u8>, error: &ProtocolError) {
        let reason = match error.code {
            code::TAKEN_OVER | code::SHUTTING_DOWN | code::ADMINISTRATIVE if self.is_v5() => 0x88,
            code if self.is_v5() => code,
            code::BAD_VERSION => 1,
            code::BAD_CLIENT_ID => 2,
            code::QUOTA_EXCEEDED | code::TOO_MANY_CONNECTS | code::SHUTTING_DOWN => 3,
            code::BAD_PASSWORD => 4,
            code::NOT_AUTHORIZED => 5,
            _ => return,
        };
        self.packet_with_reason(out, CONNACK, &[0, reason], Some(&error.cause), &[]);
    }

    pub fn ack(self, out: &mut Vec<u8>, kind: u8, id: u16) {
        let [high, low] = id.to_be_bytes();
        out.extend_from_slice(&[kind, 2, high, low]);
    }

    /// Only MQTT 5 can say in an acknowledgement that it has failed.
    pub fn failed_ack(self, out: &mut Vec<u8>, kind: u8, id: u16, error: &ProtocolError) {
        let [high, low] = id.to_be_bytes();
        self.packet_with_reason(out, kind, &[high, low, error.code], self.wants_problems.then_some(&error.cause), &[]);
    }

    /// Writes a SUBACK or an UNSUBACK.
    pub fn results(self, out: &mut Vec<u8>, kind: u8, id: u16, mut codes: Vec<u8>, cause: Option<&str>) {
        if !self.is_v5() {
            for code in &mut codes {
                *code = code::UNSPECIFIED.min(*code);
            }
            if kind != SUBACK {
                codes.clear();
            }
        }
        self.packet_with_reason(out, kind, &id.to_be_bytes(), cause.filter(|_| self.wants_problems), &codes);
    }

    pub fn disconnect(self, out: &mut Vec<u8>, error: &ProtocolError) {
        if self.is_v5() {
            self.packet_with_reason(out, DISCONNECT, &[error.code], Some(&error.cause), &[]);
        }
    }

    /// The reason string is left out if the packet would be too large with it.
    fn packet_with_reason(self, out: &mut Vec<u8>, kind: u8, head: &[u8], cause: Option<&str>, tail: &[u8]) {
        let mut properties = Vec::new();
        if let Some(cause) = cause {
            put_text(&mut properties, REASON_STRING, cause);
        }
        if !self.accepts_size(head.len() + varint_length(properties.len()) + properties.len() + tail.len()) {
            properties.clear();
        }
        self.packet(out, kind, head, &properties, tail);
    }

    fn packet(self, out: &mut Vec<u8>, kind: u8, head: &[u8], properties: &[u8], tail: &[u8]) {
        let with_properties = if self.is_v5() { varint_length(properties.len()) + properties.len() } else { 0 };
        let remaining = head.len() + with_properties + tail.len();
        if !self.accepts_size(remaining) {
            return;
        }
        out.push(kind);
        out.varint(remaining);
        out.extend_from_slice(head);
        if self.is_v5() {
            out.varint(properties.len());
            out.extend_from_slice(properties);
        }
        out.extend_from_slice(tail);
    }
}
