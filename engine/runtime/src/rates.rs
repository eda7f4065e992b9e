//! Slows a user's senders down to `max_rate` and `max_byte_rate`.
//!
//! A message is always taken at once, and its sender then waits until the rate has paid for it. So a message of any size
//! gets through, and the senders of one user take turns.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use hashbrown::HashMap;
use lanemq_core::{Command, Envelope, Name, Rates};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep};

/// A user that has been quiet may send this much time's worth at once.
const BURST: Duration = Duration::from_secs(1);

/// Holds the times up to which a user's messages and its bytes have used their rates.
type Usage = Arc<Mutex<[Instant; 2]>>;

/// A user's usage outlasts its connections, or connecting again would start it afresh.
#[derive(Default)]
pub(crate) struct RateUsage {
    by_user: HashMap<Option<Name>, Usage>,
    /// So many were left after those that say nothing were last forgotten.
    kept: usize,
}

impl RateUsage {
    pub fn meter(&mut self, user: Option<Name>, rates: Rates) -> Option<Meter> {
        if rates == Rates::default() {
            return None;
        }
        let now = Instant::now();
        if self.by_user.len() > 2 * self.kept {
            self.by_user.retain(|_, usage| Arc::strong_count(usage) > 1 || usage.lock().iter().any(|&at| at > now));
            self.kept = self.by_user.len();
        }
        Some(Meter { usage: self.by_user.entry(user).or_insert_with(|| Arc::new(Mutex::new([now; 2]))).clone(), rates })
    }

    /// What was owed under the old rates would hold a sender up long after they were raised.
    pub fn forgive(&mut self, user: &Option<Name>) {
        if let Some(usage) = self.by_user.get(user) {
            *usage.lock() = [Instant::now(); 2];
        }
    }
}

pub struct Meter {
    usage: Usage,
    rates: Rates,
}

impl Meter {
    /// Returns when the sender may go on.
    fn charge(&self, messages: u64, bytes: u64) -> Instant {
        let (now, mut usage) = (Instant::now(), self.usage.lock());
        let mut resume_at = now;
        for (used_until, (amount, rate)) in
            usage.iter_mut().zip([(messages, self.rates.messages), (bytes, self.rates.bytes)])
        {
            if let Some(rate) = rate {
                *used_until = now.max(*used_until) + Duration::from_secs(amount) / rate.max(1);
                resume_at = resume_at.max(now + (*used_until - now).saturating_sub(BURST));
            }
        }
        resume_at
    }

    /// This is for a sender with a request for each message. It waits for what was sent before, and returns false, having
    /// counted nothing, if that would take longer than `patience`.
    pub async fn wait_to_send(&self, envelope: &Envelope, patience: Duration) -> bool {
        let turn_at = self.charge(0, 0);
        if turn_at > Instant::now() + patience {
            return false;
        }
        self.charge(1, envelope.size().into());
        tokio::time::sleep_until(turn_at).await;
        true
    }
}

/// Tells one connection when it may read on.
pub(crate) struct Throttle {
    meter: Meter,
    resume: Pin<Box<Sleep>>,
    is_waiting: bool,
}

impl Throttle {
    pub fn new(meter: Meter) -> Self {
        let mut throttle = Self { meter, resume: Box::pin(tokio::time::sleep(Duration::ZERO)), is_waiting: false };
        throttle.wait_until(throttle.meter.charge(0, 0));
        throttle
    }

    pub fn charge(&mut self, commands: &[Command]) {
        let sizes = commands.iter().flat_map(Command::sends).map(|envelope| u64::from(envelope.size()));
        let (messages, bytes) = sizes.fold((0, 0), |(messages, bytes), size| (messages + 1, bytes + size));
        if messages > 0 {
            self.wait_until(self.meter.charge(messages, bytes));
        }
    }

    fn wait_until(&mut self, resume_at: Instant) {
        if resume_at > Instant::now() {
            self.is_waiting = true;
            self.resume.as_mut().reset(resume_at);
        }
    }

    pub fn resumes_at(&self) -> Instant {
        self.resume.deadline()
    }

    /// The task is woken when the wait is over.
    pub fn must_wait(&mut self, context: &mut Context) -> bool {
        self.is_waiting = self.is_waiting && self.resume.as_mut().poll(context).is_pending();
        self.is_waiting
    }
}
