//! Packets to and from bytes. Decoding borrows from the input and checks all that the standard asks.

pub mod control;
pub mod packet;
pub mod properties;
pub mod wire;

use std::borrow::Cow;

use lanemq_core::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V31,
    V311,
    V5,
}

/// These are the reason codes of MQTT 5.
pub mod code {
    pub const SUCCESS: u8 = 0x00;
    pub const NO_SUBSCRIPTION: u8 = 0x11;
    pub const UNSPECIFIED: u8 = 0x80;
    pub const MALFORMED: u8 = 0x81;
    pub const PROTOCOL_ERROR: u8 = 0x82;
    pub const NOT_ACCEPTED: u8 = 0x83;
    pub const BAD_VERSION: u8 = 0x84;
    pub const BAD_CLIENT_ID: u8 = 0x85;
    pub const BAD_PASSWORD: u8 = 0x86;
    pub const NOT_AUTHORIZED: u8 = 0x87;
    pub const SHUTTING_DOWN: u8 = 0x8B;
    pub const BAD_AUTH_METHOD: u8 = 0x8C;
    pub const KEEP_ALIVE_TIMEOUT: u8 = 0x8D;
    pub const TAKEN_OVER: u8 = 0x8E;
    pub const BAD_FILTER: u8 = 0x8F;
    pub const BAD_TOPIC: u8 = 0x90;
    pub const UNKNOWN_PACKET_ID: u8 = 0x92;
    pub const BAD_ALIAS: u8 = 0x94;
    pub const TOO_LARGE: u8 = 0x95;
    pub const QUOTA_EXCEEDED: u8 = 0x97;
    pub const ADMINISTRATIVE: u8 = 0x98;
    pub const TOO_MANY_CONNECTS: u8 = 0x9F;
}

/// Says why a packet is not taken.
#[derive(Debug, PartialEq, Eq)]
pub struct ProtocolError {
    pub code: u8,
    pub cause: Cow<'static, str>,
}

pub type Checked<T> = Result<T, ProtocolError>;

impl ProtocolError {
    pub fn new(code: u8, cause: impl Into<Cow<'static, str>>) -> Self {
        Self { code, cause: cause.into() }
    }

    pub fn malformed(cause: &'static str) -> Self {
        Self::new(code::MALFORMED, cause)
    }

    pub fn protocol(cause: &'static str) -> Self {
        Self::new(code::PROTOCOL_ERROR, cause)
    }
}

impl std::fmt::Display for ProtocolError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for ProtocolError {}

impl From<Refusal> for ProtocolError {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::Full(_)
            | Refusal::Memory
            | Refusal::MemoryFor(_)
            | Refusal::Disk
            | Refusal::Limit { .. }
            | Refusal::Quota { .. } => code::QUOTA_EXCEEDED,
            Refusal::Forbidden(_) => code::NOT_AUTHORIZED,
            Refusal::TakenOver => code::TAKEN_OVER,
            Refusal::Disconnected => code::ADMINISTRATIVE,
            Refusal::NoLeader => code::SHUTTING_DOWN,
            _ => code::NOT_ACCEPTED,
        };
        Self::new(code, refusal.to_string())
    }
}

pub fn require(holds: bool, error: impl FnOnce() -> ProtocolError) -> Checked<()> {
    if holds { Ok(()) } else { Err(error()) }
}
