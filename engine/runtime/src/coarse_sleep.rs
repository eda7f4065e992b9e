//! The pauses of periodic work. Waking a thread costs more than most of that work, so it shares its wake-ups.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// Pauses end only at multiples of this, counted from the first.
const STEP: Duration = Duration::from_millis(50);

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Sleeps for `duration`, give or take half a step.
pub fn coarse_sleep(duration: Duration) -> Sleep {
    sleep_until(*ORIGIN + nearest_step(ORIGIN.elapsed() + duration))
}

fn nearest_step(time: Duration) -> Duration {
    let rounded_up = time + STEP / 2;
    rounded_up - Duration::from_nanos_u128(rounded_up.as_nanos() % STEP.as_nanos())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_that_end_close_together_end_at_once() {
        let ends = [224, 225, 251, 274, 275].map(|ms| nearest_step(Duration::from_millis(ms)).as_millis());
        assert_eq!(ends, [200, 250, 250, 250, 300]);
    }
}
