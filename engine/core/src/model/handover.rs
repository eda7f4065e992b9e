//! What a leader that steps down in good order leaves to the next one, because only its memory has it.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Attempts, ClientKey, Envelope, LinkId, Name, ParkedBy, QoS, QueueKind, Seq, SubscriptionIds, Time};

#[derive(Default, Serialize, Deserialize)]
pub struct Handover {
    /// If one of these clients sends a later command again, it has had no effect yet.
    pub last_commands: Vec<(ClientKey, u64)>,
    pub queues: Vec<HandedQueue>,
    /// A message for many subscribers is here once.
    pub envelopes: Vec<Arc<Envelope>>,
}

/// Has the durable messages of a queue that stores nothing, oldest first.
#[derive(Serialize, Deserialize)]
pub struct HandedQueue {
    pub found_by: FoundBy,
    /// A subscription has its filters and selectors here, to tell it from another that has taken its link or its name.
    pub filters: Vec<(Name, Option<Name>)>,
    pub messages: Vec<HandedMessage>,
    /// The messages of these groups go on waiting for an operator.
    pub parked: Vec<(Name, Vec<ParkedBy>)>,
    /// So many more did not fit.
    pub left_out: u64,
    /// So many more went to the store when memory was short.
    pub stored: u64,
}

#[derive(Serialize, Deserialize)]
pub enum FoundBy {
    Kind(QueueKind),
    /// The queue belongs to this part of this link.
    Consumer(ClientKey, LinkId, u8),
}

#[derive(Serialize, Deserialize)]
pub struct HandedMessage {
    pub seq: Seq,
    /// This is its place in [`Handover::envelopes`].
    pub envelope: usize,
    pub qos: QoS,
    pub retain: bool,
    pub subscription_ids: SubscriptionIds,
    /// This is zero unless it is delayed.
    pub due_at: Time,
    pub attempts: Option<Box<Attempts>>,
    pub sent: Sent,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Sent {
    No,
    /// The delivery has this serial, and may not have arrived.
    To(ClientKey, u64),
    /// Its consumer ends with the leader.
    ToLeavingClient,
}

impl Handover {
    pub fn encode(&self) -> Bytes {
        postcard::to_stdvec(self).unwrap_or_default().into()
    }

    /// No client resumes after a leader with another version of the link, so its record is of no use.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}
