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
use tokio::sync::watch;
use tokio::time::{Instant, Sleep};

/// A user that has been quiet may send this much time's worth at once.
const BURST: Duration = Duration::from_secs(1);

struct Usage {
    /// The user's messages and its bytes have used their rates up to these times.
    used_until: [Instant; 2],
    /// The rate has left input of these clients unread. A channel closes once its client's has been read.
    behind: HashMap<Name, watch::Sender<()>>,
}

/// A user's usage outlasts its connections, or connecting again would start it afresh.
#[derive(Default)]
pub(crate) struct RateUsage {
    by_user: HashMap<Option<Name>, Arc<Mutex<Usage>>>,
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
            let is_in_debt = |usage: &Usage| usage.used_until.iter().any(|&at| at > now);
            self.by_user.retain(|_, usage| Arc::strong_count(usage) > 1 || is_in_debt(&usage.lock()));
            self.kept = self.by_user.len();
        }
        let unused = || Arc::new(Mutex::new(Usage { used_until: [now; 2], behind: HashMap::new() }));
        Some(Meter { usage: self.by_user.entry(user).or_insert_with(unused).clone(), rates })
    }

    /// Returns a channel that closes once all that the client has sent so far is read.
    pub fn unread_input_of(&self, user: &Option<Name>, client: &str) -> Option<watch::Receiver<()>> {
        Some(self.by_user.get(user)?.lock().behind.get(client)?.subscribe())
    }

    /// The leader counts a user's messages from all nodes, and has found that its rates are used up for this long.
    pub fn raise(&mut self, user: &Option<Name>, used_for: [Duration; 2]) {
        let Some(usage) = self.by_user.get(user) else { return };
        for (used_until, used_for) in usage.lock().used_until.iter_mut().zip(used_for) {
            *used_until = (Instant::now() + used_for).max(*used_until);
        }
    }

    /// What was owed under the old rates would hold a sender up long after they were raised.
    pub fn forgive(&mut self, user: &Option<Name>) {
        if let Some(usage) = self.by_user.get(user) {
            usage.lock().used_until = [Instant::now(); 2];
        }
    }
}

pub struct Meter {
    usage: Arc<Mutex<Usage>>,
    rates: Rates,
}

impl Meter {
    /// Returns when the sender may go on.
    fn charge(&self, messages: u64, bytes: u64) -> Instant {
        let (now, mut usage) = (Instant::now(), self.usage.lock());
        let mut resume_at = now;
        for (used_until, (amount, rate)) in
            usage.used_until.iter_mut().zip([(messages, self.rates.messages), (bytes, self.rates.bytes)])
        {
            if let Some(rate) = rate {
                *used_until = now.max(*used_until) + Duration::from_secs(amount) / rate.max(1);
                resume_at = resume_at.max(now + (*used_until - now).saturating_sub(BURST));
            }
        }
        resume_at
    }

    /// Returns `None` if the commands send nothing.
    pub(crate) fn charge_for(&self, commands: &[Command]) -> Option<Instant> {
        let sizes = commands.iter().flat_map(Command::sends).map(|envelope| u64::from(envelope.size()));
        let (messages, bytes) = sizes.fold((0, 0), |(messages, bytes), size| (messages + 1, bytes + size));
        (messages > 0).then(|| self.charge(messages, bytes))
    }

    pub(crate) fn used_for(&self) -> [Duration; 2] {
        self.usage.lock().used_until.map(|until| until - Instant::now())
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
    resume_at: Option<Instant>,
    /// There is one from the first wait until the socket is empty again.
    lag: Option<Lag>,
}

struct Lag {
    client: Name,
    reminded_at: Instant,
}

pub(crate) enum Verdict {
    Read,
    Wait,
    /// The client is to be told that its connection lives.
    WaitAndRemind,
}

impl Throttle {
    pub fn new(meter: Meter) -> Self {
        let resume = Box::pin(tokio::time::sleep(Duration::ZERO));
        let mut throttle = Self { meter, resume, resume_at: None, lag: None };
        throttle.wait_until(throttle.meter.charge(0, 0));
        throttle
    }

    pub fn charge(&mut self, commands: &[Command]) {
        if let Some(resume_at) = self.meter.charge_for(commands) {
            self.wait_until(resume_at);
        }
    }

    fn wait_until(&mut self, resume_at: Instant) {
        if resume_at > Instant::now() {
            self.resume_at = Some(resume_at);
        }
    }

    pub fn resumes_at(&self) -> Option<Instant> {
        self.resume_at
    }

    /// The task is woken when the wait is over, or the next reminder is due.
    pub fn poll(&mut self, context: &mut Context, client: &Name, remind_every: Option<Duration>) -> Verdict {
        let now = Instant::now();
        self.resume_at.take_if(|resume_at| *resume_at <= now);
        let Some(resume_at) = self.resume_at else { return Verdict::Read };
        let lag = self.lag.get_or_insert_with(|| {
            self.meter.usage.lock().behind.insert(client.clone(), watch::Sender::new(()));
            Lag { client: client.clone(), reminded_at: now }
        });
        let must_remind = remind_every.is_some_and(|every| now >= lag.reminded_at + every);
        if must_remind {
            lag.reminded_at = now;
        }
        self.resume.as_mut().reset(remind_every.map_or(resume_at, |every| resume_at.min(lag.reminded_at + every)));
        if self.resume.as_mut().poll(context).is_ready() {
            context.waker().wake_by_ref();
        }
        if must_remind { Verdict::WaitAndRemind } else { Verdict::Wait }
    }

    pub fn note_all_read(&mut self) {
        if let Some(lag) = self.lag.take() {
            self.meter.usage.lock().behind.remove(&lag.client);
        }
    }
}

impl Drop for Throttle {
    fn drop(&mut self) {
        self.note_all_read();
    }
}
