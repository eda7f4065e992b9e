//! What a client's node and the cluster's leader tell each other, so that the client can go on with the next leader.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Address, Attach, BranchWork, Departure, Envelope, Event, Identity, LinkId, Name, OpenSession, Refusal, Seq,
    SubscriptionOptions, Tag, Time,
};

/// A node keeps its id for as long as no leader has given up its clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

/// Names a client for all leaders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClientKey {
    pub node: NodeId,
    pub number: u64,
}

/// Only a node can ask for these, and no adapter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NodeRequest {
    /// The client stands for its node, which is lost when it disconnects. The core answers with `NodeAdmitted`.
    Arrive {
        name: Name,
        earlier: Option<NodeId>,
        fresh: NodeId,
    },
    /// The node has sent a `Resume` for each of its clients.
    AllResumed,
    /// The client is new, and will go on with the next leader.
    Join(ClientKey),
    Resume(Box<Resume>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeAdmission {
    /// Unless it is the earlier one, the node's clients have been given up.
    pub id: NodeId,
    /// This has the encoded [`Progress`] of its clients, by their numbers.
    pub progress: BTreeMap<u64, Bytes>,
}

/// A client's commands are numbered from 1. These are not among them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ProgressCommand {
    /// The next command follows the one with this number.
    SkipTo(u64),
    /// The client has so many replies, which the core need not keep.
    Received(u64),
    /// The core sends `Safe` once all earlier commands are committed. It does not hurry for that.
    Checkpoint,
}

/// Says which of a client's commands have been carried out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub handled: u64,
    /// The publishes of each of these links wait for space, from the one with this number on.
    pub waiting: BTreeMap<LinkId, u64>,
    /// The client has work in these XA branches, which are not prepared.
    pub open_branches: BTreeSet<Name>,
    pub failed_branches: BTreeSet<Name>,
}

/// It is in the same batch as the records of the commands that it covers.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub checkpoint: Checkpoint,
    pub replies: Replies,
    /// The client has left or was ended, and cannot resume.
    pub end: Option<Refusal>,
}

impl Progress {
    pub fn encode(&self) -> Bytes {
        postcard::to_stdvec(self).unwrap_or_default().into()
    }

    /// Only nodes that encode alike are linked, so what another release has left is of no use to anybody.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

/// Holds the replies that a client may not have yet. A `Confirmed` counts once for each of its publishes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Replies {
    before: u64,
    events: VecDeque<Event>,
}

impl Replies {
    pub fn after(before: u64) -> Self {
        Self { before, events: VecDeque::new() }
    }

    pub fn count_in(event: &Event) -> u64 {
        if let Event::Confirmed { count, .. } = event { (*count).into() } else { 1 }
    }

    pub fn push(&mut self, event: &Event) {
        match (self.events.back_mut(), event) {
            (Some(Event::Confirmed { link, count }), Event::Confirmed { link: next, count: more }) if link == next => {
                *count += more;
            }
            _ => self.events.push_back(event.clone()),
        }
    }

    pub fn has_refusal(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Refused(..)))
    }

    pub fn forget_up_to(&mut self, received: u64) {
        while self.before < received
            && let Some(first) = self.events.front_mut()
        {
            let known = Self::count_in(first).min(received - self.before);
            self.before += known;
            match first {
                Event::Confirmed { count, .. } if u64::from(*count) > known => *count -= known as u32,
                _ => {
                    self.events.pop_front();
                }
            }
        }
        self.events.shrink_to(2 * self.events.len() + 4);
    }

    pub fn into_events(self) -> impl Iterator<Item = Event> {
        self.events.into_iter()
    }
}

/// Gives a new core all that the last one had of a client in memory only.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resume {
    pub key: ClientKey,
    pub state: ClientState,
    pub held: Vec<Held>,
    pub branches: Vec<(Name, BranchWork)>,
    pub replies_received: u64,
    /// An earlier core may have seen the commands up to this one.
    pub replays_until: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClientState {
    pub since: Time,
    pub identity: Option<Identity>,
    pub container: Option<Box<ContainerClaim>>,
    pub session: Option<Box<SessionTerms>>,
    pub links: BTreeMap<LinkId, Box<LinkState>>,
    pub temporaries: BTreeMap<LinkId, Address>,
    /// Each has its deliveries so far, and its limit.
    pub pools: BTreeMap<LinkId, (u64, Option<u64>)>,
    pub failed_channels: BTreeSet<LinkId>,
    /// The last requests that it was given name these temporary queues and topics.
    pub may_answer_to: VecDeque<Name>,
    /// These are the serials of the last durable, unstored deliveries that it did not accept.
    pub given_back: VecDeque<u64>,
    pub byte_credit_used: i64,
    pub window_used: i64,
    pub reported_blocked: Option<bool>,
    /// This says whether the last refusal of a publish was a transient one.
    pub was_refused: Option<bool>,
    pub departure: Option<Departure>,
    /// No delivery or lane that it has heard of has a higher serial.
    pub last_serial: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContainerClaim {
    pub container: Name,
    pub is_sole: bool,
    pub connection: Option<Name>,
    pub is_released: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionTerms {
    /// It has the expiry that was granted, and no will, because the store has that.
    pub open: OpenSession,
    /// They are kept only for a session that ends with its connection.
    pub subscriptions: BTreeMap<Name, SubscriptionOptions>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LinkState {
    /// A session's own link has none.
    pub attach: Option<Box<Attach>>,
    pub delivered: u64,
    pub limit: u64,
    pub is_draining: bool,
    pub is_cancelled: bool,
    /// A browser goes on after this.
    pub last_seq: Seq,
    /// This is the serial of its last delivery.
    pub served_at: u64,
    /// Of its deliveries that were not stored, none had arrived later than this.
    pub latest_arrival: Time,
    /// It owns these lanes, by part and group. Each has the serial of when it got it.
    pub lanes: BTreeMap<(u8, Name), u64>,
    /// This is the number of the command that has attached it.
    pub number: u64,
    pub held_count: usize,
}

/// Stands for a delivery whose outcome is not known to be committed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Held {
    pub tag: Tag,
    pub link: LinkId,
    /// This tells the link from a later one with its id.
    pub link_number: u64,
    pub part: u8,
    pub seq: Seq,
    pub number: u64,
    pub is_enlisted: bool,
    pub is_in_branch: bool,
    /// A message that is not stored outlives its leader only here.
    pub unstored: Option<Arc<Envelope>>,
}
