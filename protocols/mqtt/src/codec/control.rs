//! The packets other than PUBLISH that the broker sends.

use super::packet::{CONNACK, DISCONNECT, SUBACK};
use super::properties::{REASON_STRING, put_text};
use super::wire::{LONGEST_PACKET, Put, varint_length};
use super::{Fault, Version, code};

/// What a client has said that it can read.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub version: Version,
    pub largest_packet: u32,
    pub wants_problems: bool,
}

impl Dialect {
    pub fn new(version: Version) -> Self {
        Self { version, largest_packet: u32::MAX, wants_problems: true }
    }

    pub fn is_v5(self) -> bool {
        self.version == Version::V5
    }

    pub fn can_take(self, remaining: usize) -> bool {
        remaining <= LONGEST_PACKET && 1 + varint_length(remaining) + remaining <= self.largest_packet as usize
    }

    pub fn accept(self, out: &mut Vec<u8>, is_resumed: bool, properties: &[u8]) {
        self.packet(out, CONNACK, &[u8::from(is_resumed && self.version > Version::V31), 0], properties, &[]);
    }

    /// Before MQTT 5 there is no code for a packet that breaks the protocol, and so no answer.
    pub fn refuse(self, out: &mut Vec<u8>, fault: &Fault) {
        let reason = match fault.code {
            code::TAKEN_OVER | code::SHUTTING_DOWN | code::ADMINISTRATIVE if self.is_v5() => 0x88,
            code if self.is_v5() => code,
            code::BAD_VERSION => 1,
            code::BAD_CLIENT_ID => 2,
            code::QUOTA_EXCEEDED | code::TOO_MANY_CONNECTS | code::SHUTTING_DOWN => 3,
            code::BAD_PASSWORD => 4,
            code::NOT_AUTHORIZED => 5,
            _ => return,
        };
        self.explained(out, CONNACK, &[0, reason], Some(&fault.cause), &[]);
    }

    pub fn ack(self, out: &mut Vec<u8>, kind: u8, id: u16) {
        let [high, low] = id.to_be_bytes();
        out.extend_from_slice(&[kind, 2, high, low]);
    }

    /// In MQTT 5 only.
    pub fn failed_ack(self, out: &mut Vec<u8>, kind: u8, id: u16, fault: &Fault) {
        let [high, low] = id.to_be_bytes();
        self.explained(out, kind, &[high, low, fault.code], self.wants_problems.then_some(&fault.cause), &[]);
    }

    /// SUBACK or UNSUBACK.
    pub fn results(self, out: &mut Vec<u8>, kind: u8, id: u16, mut codes: Vec<u8>, cause: Option<&str>) {
        if !self.is_v5() {
            codes.iter_mut().for_each(|code| *code = code::UNSPECIFIED.min(*code));
            codes.retain(|_| kind == SUBACK);
        }
        self.explained(out, kind, &id.to_be_bytes(), cause.filter(|_| self.wants_problems), &codes);
    }

    pub fn disconnect(self, out: &mut Vec<u8>, fault: &Fault) {
        if self.is_v5() {
            self.explained(out, DISCONNECT, &[fault.code], Some(&fault.cause), &[]);
        }
    }

    /// With a reason string, if there is room for it.
    fn explained(self, out: &mut Vec<u8>, kind: u8, head: &[u8], cause: Option<&str>, tail: &[u8]) {
        let mut properties = Vec::new();
        cause.into_iter().for_each(|cause| put_text(&mut properties, REASON_STRING, cause));
        if !self.can_take(head.len() + varint_length(properties.len()) + properties.len() + tail.len()) {
            properties.clear();
        }
        self.packet(out, kind, head, &properties, tail);
    }

    fn packet(self, out: &mut Vec<u8>, kind: u8, head: &[u8], properties: &[u8], tail: &[u8]) {
        let with_properties = if self.is_v5() { varint_length(properties.len()) + properties.len() } else { 0 };
        let remaining = head.len() + with_properties + tail.len();
        if !self.can_take(remaining) {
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
