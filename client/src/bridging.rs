//! What a bridge needs beyond a command: it sends whole envelopes, hears about each, and settles what
//! it has received only once that is safe.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, ensure};
use lanemq_core::Envelope;
use lanemq_runtime::Context;
use tokio::time::Instant;

use crate::Connection;

/// The other side is asked to say something this often.
pub const KEEP_ALIVE: Duration = Duration::from_secs(20);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Bridging {
    /// The same at each attempt, so that an MQTT session goes on.
    pub client: String,
    /// With all that surrounds its body. A larger one is skipped.
    pub largest_message: usize,
    /// Each message names its own address.
    pub is_anonymous: bool,
}

/// What the other broker has said as the connection opened.
#[derive(Clone, Copy, Default)]
pub struct Remote {
    pub is_lanemq: bool,
    /// `None` where the connection has asked for no session that lasts.
    pub has_kept_session: Option<bool>,
    /// How long it will keep the session, if that is less than was asked.
    pub shortened_session: Option<Duration>,
}

pub struct Answer {
    /// They may wrap around.
    pub ids: RangeInclusive<u32>,
    pub verdict: Verdict,
}

pub enum Verdict {
    Accepted,
    /// It was acknowledged, and went to nobody.
    NoSubscriber,
    /// The message is not at fault.
    NotNow(String),
    Refused(String),
}

impl Verdict {
    /// Both protocols have one code for a lack of room and for a message that breaks a limit for good.
    /// Another lanemq starts the second kind with the limit's name.
    pub(crate) fn over_limit(cause: String) -> Self {
        if cause.starts_with("limits.") { Self::Refused(cause) } else { Self::NotNow(cause) }
    }
}

impl Connection {
    /// Gives the id that its [`Answer`] will have. After an error nothing was sent, and the connection is good.
    pub fn forward(&mut self, envelope: &Envelope, context: &Context) -> Result<u32> {
        self.protocol.forward(envelope, context, &mut self.state)
    }

    pub fn answers(&mut self) -> Vec<Answer> {
        std::mem::take(&mut self.state.answers)
    }

    /// Settles the oldest message that was received and not acknowledged.
    pub fn settle(&mut self, refusal: Option<&str>) {
        if let Some(id) = self.state.unsettled.pop_front() {
            self.protocol.settle(id, refusal, &mut self.state);
        }
    }

    /// Passes over the oldest message, so that the other broker keeps it.
    pub fn leave_unsettled(&mut self) {
        self.state.unsettled.pop_front();
    }

    pub fn remote(&self) -> Remote {
        self.state.remote
    }

    /// While it is paused nothing is read, and silence is not the other side's fault.
    pub fn pause(&mut self, is_paused: bool) {
        if std::mem::replace(&mut self.is_paused, is_paused) {
            self.alive_at = Instant::now();
        }
    }

    pub fn check_alive(&self) -> Result<()> {
        ensure!(self.alive_at.elapsed() < LONGEST_SILENCE, "nothing came from the broker for {LONGEST_SILENCE:?}");
        let is_overdue = self.state.subscribing_since.is_some_and(|since| since.elapsed() > LONGEST_SILENCE);
        ensure!(!is_overdue, "the broker has not answered the subscription");
        Ok(())
    }
}
