//! What the protocols' fuzz targets share.

#[path = "../../tests/adapters/amqp091_conversation.rs"]
mod amqp091_conversation;
#[path = "../../tests/adapters/conversations.rs"]
mod conversations;
#[path = "../../tests/adapters/openwire_conversation.rs"]
mod openwire_conversation;
#[path = "../../tests/adapters/rig.rs"]
mod rig;

pub use rig::Protocol;

/// Plays `input` as one connection. What it left in the queue `q` is then read in one of the
/// protocols, which takes its messages through the conversions.
pub fn play(protocol: Protocol, input: &[u8]) {
    let mut rig = rig::Rig::default();
    rig.play(protocol, input.chunks(16 + input.len() % 64));
    let reader = rig::PROTOCOLS[input.len() % rig::PROTOCOLS.len()];
    rig.play(reader, conversations::of(reader, "q").iter().map(Vec::as_slice));
}
