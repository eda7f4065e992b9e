//! The order in which the core takes its input. It is first come, first served, except that a client whose
//! commands cost much gets a queue of its own. Those queues take turns after all others have been served.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::task::Context;

use hashbrown::HashMap;

use crate::inbox::Input;
use crate::mailbox::Mailbox;

/// The key is a mailbox's address. Its queue keeps the mailbox alive, so no other can have that address.
type Key = usize;

#[derive(Default)]
pub(crate) struct Scheduler {
    held: Vec<Input>,
    normal: VecDeque<Input>,
    busy: HashMap<Key, (Arc<Mailbox>, VecDeque<Input>)>,
    round_robin: VecDeque<Key>,
    /// When a network fails, a whole fleet is lost at once. Those that have much to give back get a turn each.
    losses: VecDeque<Arc<Mailbox>>,
    has_had_loss: bool,
}

fn key(mailbox: &Arc<Mailbox>) -> Key {
    Arc::as_ptr(mailbox).addr()
}

/// Wakes the task again. Unlike a plain wake, this lets tokio read the sockets first.
pub(crate) fn yield_to_sockets(context: &mut Context) {
    let _ = pin!(tokio::task::yield_now()).poll(context);
}

impl Scheduler {
    pub fn extend(&mut self, inputs: impl Iterator<Item = Input>) {
        self.normal.extend(inputs);
    }

    /// The input waits until [`Self::release_held`].
    pub fn hold(&mut self, input: Input) {
        self.held.push(input);
    }

    pub fn release_held(&mut self) {
        for input in std::mem::take(&mut self.held).into_iter().rev() {
            self.normal.push_front(input);
        }
    }

    pub fn has_normal(&self) -> bool {
        !self.normal.is_empty()
    }

    pub fn has_busy(&self) -> bool {
        !self.round_robin.is_empty()
    }

    pub fn has_losses(&self) -> bool {
        !self.losses.is_empty()
    }

    /// Gives the client back if it is this turn's first costly loss, so that a single one keeps its place.
    pub fn admit_loss(&mut self, mailbox: Arc<Mailbox>) -> Option<Arc<Mailbox>> {
        self.losses.push_back(mailbox);
        if self.has_had_loss { None } else { self.next_loss() }
    }

    /// Call it at the start of each turn.
    pub fn next_loss(&mut self) -> Option<Arc<Mailbox>> {
        self.has_had_loss = self.has_losses();
        self.losses.pop_front()
    }

    pub fn next_normal(&mut self) -> Option<Input> {
        loop {
            let input = self.normal.pop_front()?;
            match input.mailbox().and_then(|mailbox| self.busy.get_mut(&key(mailbox))) {
                Some((_, queue)) => queue.push_back(input),
                None => return Some(input),
            }
        }
    }

    /// A client whose queue is empty at its turn is no longer busy.
    pub fn next_busy(&mut self) -> Option<Input> {
        while let Some(key) = self.round_robin.pop_front() {
            if let Some(input) = self.busy.get_mut(&key).and_then(|(_, queue)| queue.pop_front()) {
                self.round_robin.push_back(key);
                return Some(input);
            }
            self.busy.remove(&key);
        }
        None
    }

    /// `rest` is what is left of the input that the client was last served.
    pub fn make_busy(&mut self, mailbox: Arc<Mailbox>, rest: Option<Input>) {
        let (_, queue) = self.busy.entry(key(&mailbox)).or_insert_with(|| {
            self.round_robin.push_back(key(&mailbox));
            (mailbox, VecDeque::new())
        });
        if let Some(rest) = rest {
            queue.push_front(rest);
        }
    }

    pub fn drain_normal(&mut self) -> impl Iterator<Item = Input> {
        self.normal.drain(..)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_turn_has_one_costly_loss_and_they_keep_their_order() {
        let (mut scheduler, lost) = (Scheduler::default(), [(); 4].map(|()| Arc::<Mailbox>::default()));
        let place = |mailbox: Arc<Mailbox>| lost.iter().position(|each| Arc::ptr_eq(each, &mailbox));
        let admitted = [0, 1, 2].map(|index| scheduler.admit_loss(lost[index].clone()).and_then(place));
        assert_eq!(admitted, [Some(0), None, None]);
        assert_eq!([(); 3].map(|()| scheduler.next_loss().and_then(place)), [Some(1), Some(2), None]);
        assert_eq!(scheduler.admit_loss(lost[3].clone()).and_then(place), Some(3));
    }
}
