//! What the two ends of a link tell each other.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use lanemq_core::{Command, Delivery, Ending, Envelope, Event, LinkId, LoginError, Name};
use serde::{Deserialize, Serialize};

use crate::logins::{Admitted, LoginRequest};
use crate::{ClientSetting, Terms};

/// The encoding has no names in it, so this has to rise with each change to these types, to any that they hold,
/// or to the core's `Progress` and `Handover`.
pub const VERSION: u32 = 7;

/// The follower numbers its clients and its logins, and uses no number twice.
pub(super) type Number = u64;

#[derive(Serialize, Deserialize)]
pub(super) enum ToLeader {
    /// It has the bytes of the node's connections since the last one.
    Heartbeat {
        received: u64,
        sent: u64,
    },
    LogIn(Number, Box<LoginRequest>),
    Connect {
        client: Number,
        read_ahead: u64,
    },
    Configure(Number, Box<ClientSetting>),
    /// The commands were read from so many bytes of input.
    Commands {
        client: Number,
        bytes: usize,
        commands: Vec<Command>,
    },
    Disconnect(Number, Ending),
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToFollower {
    Heartbeat(Box<Terms>),
    LoggedIn(Number, Box<Result<Admitted, LoginError>>),
    /// The core has taken so many bytes of the client's input.
    Taken(Number, usize),
    RateUsed(Option<Name>, [Duration; 2]),
    /// These add to the envelopes that deliveries name by their places.
    Envelope(Arc<Envelope>),
    Envelopes(Arc<Vec<Arc<Envelope>>>),
    ForgetEnvelopes,
    /// These three gather, until `EventsOf` says whose they are.
    Deliver(Delivery, usize),
    Broadcast(LinkId, Range<usize>),
    Event(Event),
    EventsOf(Number),
    /// The client has had its last event.
    Stopped(Number),
    /// The leader takes no new clients.
    Closing,
}
