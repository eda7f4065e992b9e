//! Limits the rate of log lines, so that a flood of clients does not flood the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const MAX_LINES: u64 = 200;
const PERIOD: Duration = Duration::from_secs(10);

/// Each kind has its own, so that one flood hides no other line.
pub static DISCONNECTS: LogLimit = LogLimit::new("ended connections");
pub static LOGINS: LogLimit = LogLimit::new("refused logins");
pub(crate) static RIGHTS: LogLimit = LogLimit::new("missing rights");

pub struct LogLimit {
    about: &'static str,
    /// This is when the period began, and how many lines were offered in it.
    period: Mutex<Option<(Instant, u64)>>,
}

impl LogLimit {
    const fn new(about: &'static str) -> Self {
        Self { about, period: Mutex::new(None) }
    }

    /// Tells whether one more line may be written.
    pub fn allows(&self) -> bool {
        let mut period = self.period.lock();
        period.take_if(|(since, _)| since.elapsed() >= PERIOD);
        let (_, count) = period.get_or_insert_with(|| (Instant::now(), 0));
        *count += 1;
        if *count == MAX_LINES + 1 {
            tracing::warn!(
                "more than {MAX_LINES} lines about {}: the rest of these {PERIOD:?} is left out",
                self.about
            );
        }
        *count <= MAX_LINES
    }
}

/// A client chooses its names, and may make them long.
pub fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(256)]
}
