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
    losses: VecDeque<Key>,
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

    pub fn peek_normal(&self) -> impl ExactSizeIterator<Item = &Input> + Clone {
        self.normal.iter()
    }

    pub fn has_busy(&self) -> bool {
        !self.round_robin.is_empty()
    }

    pub fn has_losses(&self) -> bool {
        !self.losses.is_empty()
    }

    /// Lets the client that has waited longest with its loss go first.
    pub fn begin_turn(&mut self) {
        self.has_had_loss = false;
        if let Some((_, inputs)) = self.losses.pop_front().and_then(|key| self.busy.remove(&key)) {
            for input in inputs.into_iter().rev() {
                self.normal.push_front(input);
            }
        }
    }

    /// Gives the input back if it is this turn's first costly loss, so that a single one keeps its place.
    pub fn admit_loss(&mut self, input: Input) -> Option<Input> {
        let is_first = !std::mem::replace(&mut self.has_had_loss, true);
        let mailbox = input.mailbox().filter(|mailbox| !is_first && !self.busy.contains_key(&key(mailbox)));
        let Some(mailbox) = mailbox.cloned() else { return Some(input) };
        self.losses.push_back(key(&mailbox));
        self.busy.insert(key(&mailbox), (mailbox, [input].into()));
        None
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
    use lanemq_core::Ending;

    use super::*;

    #[test]
    fn each_turn_has_one_costly_loss_and_each_client_keeps_its_order() {
        let (mut scheduler, clients) = (Scheduler::default(), [(); 4].map(|()| Arc::<Mailbox>::default()));
        let inputs = [(0, Ending::Lost), (1, Ending::Lost), (2, Ending::Lost), (1, Ending::Seen), (3, Ending::Seen)];
        scheduler.extend(inputs.into_iter().map(|(client, ending)| Input::Disconnect(clients[client].clone(), ending)));
        let mut turn = || {
            let mut served = Vec::new();
            scheduler.begin_turn();
            while let Some(input) = scheduler.next_normal() {
                let input = if input.is_loss() { scheduler.admit_loss(input) } else { Some(input) };
                if let Some(Input::Disconnect(mailbox, ending)) = input {
                    served.push((clients.iter().position(|each| Arc::ptr_eq(each, &mailbox)).unwrap(), ending));
                }
            }
            served
        };
        assert_eq!([turn(), turn(), turn()], [&[inputs[0], inputs[4]][..], &[inputs[1], inputs[3]], &[inputs[2]]]);
        assert!(!scheduler.has_losses() && scheduler.busy.is_empty());
    }
}
