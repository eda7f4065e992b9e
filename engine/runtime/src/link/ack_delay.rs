//! Acknowledgements that nothing waits for cross the link with its next frame, and so do not each wake the leader.
//!
//! Only the write is put off, so nothing overtakes them.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use lanemq_core::{Command, Delivery, Outcome};
use tokio::time::{Instant, Sleep, sleep};

use super::messages::ToLeader;

const MAX_DELAY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
enum Output {
    Empty,
    Delayed,
    Due,
}

pub(super) struct AckDelay {
    /// The leader waits for no outcome of a delivery with a higher serial. It may wait for any of an earlier leader.
    last_awaited: Option<u64>,
    output: Output,
    deadline: Pin<Box<Sleep>>,
}

impl AckDelay {
    pub fn new() -> Self {
        Self { last_awaited: None, output: Output::Empty, deadline: Box::pin(sleep(MAX_DELAY)) }
    }

    pub fn note_delivery(&mut self, delivery: &Delivery) {
        if let Some(tag) = delivery.tag.filter(|_| !delivery.can_settle_late || self.last_awaited.is_none()) {
            self.last_awaited = self.last_awaited.max(Some(tag.serial()));
            // Its client's window may be nearly used up, and earlier acknowledgements would open it.
            self.end();
        }
    }

    /// The message is put into the output.
    pub fn note_message(&mut self, message: &ToLeader) {
        if !self.can_delay(message) {
            self.output = Output::Due;
        } else if self.output == Output::Empty {
            self.output = Output::Delayed;
            self.deadline.as_mut().reset(Instant::now() + MAX_DELAY);
        }
    }

    /// What is in the output has to go now.
    pub fn end(&mut self) {
        if self.output == Output::Delayed {
            self.output = Output::Due;
        }
    }

    /// Tells whether to write. If the output is delayed, the task is woken when that ends.
    pub fn poll_is_due(&mut self, context: &mut Context) -> bool {
        if self.output == Output::Delayed && self.deadline.as_mut().poll(context).is_ready() {
            self.end();
        }
        self.output == Output::Due
    }

    pub fn note_written(&mut self) {
        self.output = Output::Empty;
    }

    fn can_delay(&self, message: &ToLeader) -> bool {
        let ToLeader::Commands { commands, .. } = message else { return false };
        commands.iter().any(|command| matches!(command, Command::Settle(..)))
            && commands.iter().all(|command| match command {
                Command::Settle(tag, Outcome::Accepted) => self.last_awaited.is_some_and(|last| tag.serial() > last),
                Command::Grant { byte_credit: 0, .. } | Command::Heard => true,
                _ => false,
            })
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::task::Poll;

    use lanemq_core::Tag;

    use super::*;

    fn tag(serial: u8) -> Tag {
        postcard::from_bytes(&[1, 0, serial]).expect("these are a consumer, a slot and a serial")
    }

    fn deliver(delay: &mut AckDelay, serial: u8, can_settle_late: bool) {
        delay.note_delivery(&Delivery { tag: Some(tag(serial)), can_settle_late, ..Delivery::default() });
    }

    fn accept(serial: u8) -> Command {
        Command::Settle(tag(serial), Outcome::Accepted)
    }

    fn send(delay: &mut AckDelay, commands: Vec<Command>) {
        delay.note_message(&ToLeader::Commands { client: 1, bytes: 4, commands });
    }

    async fn time_until_due(delay: &mut AckDelay) -> Duration {
        let started = Instant::now();
        poll_fn(|context| if delay.poll_is_due(context) { Poll::Ready(()) } else { Poll::Pending }).await;
        delay.note_written();
        started.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn an_acknowledgement_waits_only_while_nothing_needs_it() {
        let delay = &mut AckDelay::new();
        send(delay, vec![accept(0)]);
        assert_eq!(time_until_due(delay).await, Duration::ZERO, "it is for an earlier leader's delivery");
        (1..9).for_each(|serial| deliver(delay, serial, true));

        send(delay, vec![Command::Heard, accept(2), Command::Grant { byte_credit: 0, window: 1 }]);
        tokio::time::advance(MAX_DELAY / 2).await;
        send(delay, vec![accept(3)]);
        assert_eq!(time_until_due(delay).await, MAX_DELAY / 2, "a later one does not put off an earlier one");

        let credit = Command::Grant { byte_credit: 1, window: 0 };
        for urgent in [accept(0), credit, Command::Settle(tag(5), Outcome::Returned), Command::Finish] {
            send(delay, vec![accept(4)]);
            send(delay, vec![accept(6), urgent]);
            assert_eq!(time_until_due(delay).await, Duration::ZERO);
        }

        send(delay, vec![accept(7)]);
        deliver(delay, 9, false);
        assert_eq!(time_until_due(delay).await, Duration::ZERO);
        send(delay, vec![accept(8)]);
        assert_eq!(time_until_due(delay).await, Duration::ZERO);
    }
}
