//! The order in which the core takes its input. It is first come, first served, except that a client whose
//! commands cost much gets a line of its own. Those lines take turns after all others have been served.

use std::collections::VecDeque;
use std::sync::Arc;

use hashbrown::HashMap;

use crate::inbox::Input;
use crate::mailbox::Mailbox;

/// A mailbox's address. Its line keeps the mailbox alive, so no other can have it.
type Key = usize;

#[derive(Default)]
pub(crate) struct Inputs {
    common: VecDeque<Input>,
    busy: HashMap<Key, (Arc<Mailbox>, VecDeque<Input>)>,
    turns: VecDeque<Key>,
}

fn key(mailbox: &Arc<Mailbox>) -> Key {
    Arc::as_ptr(mailbox).addr()
}

impl Inputs {
    pub fn extend(&mut self, inputs: impl Iterator<Item = Input>) {
        self.common.extend(inputs);
    }

    pub fn has_common(&self) -> bool {
        !self.common.is_empty()
    }

    pub fn has_busy(&self) -> bool {
        !self.turns.is_empty()
    }

    pub fn next_common(&mut self) -> Option<Input> {
        loop {
            let input = self.common.pop_front()?;
            match input.mailbox().and_then(|mailbox| self.busy.get_mut(&key(mailbox))) {
                Some((_, line)) => line.push_back(input),
                None => return Some(input),
            }
        }
    }

    /// A client whose line is empty at its turn is busy no more.
    pub fn next_busy(&mut self) -> Option<Input> {
        while let Some(key) = self.turns.pop_front() {
            if let Some(input) = self.busy.get_mut(&key).and_then(|(_, line)| line.pop_front()) {
                self.turns.push_back(key);
                return Some(input);
            }
            self.busy.remove(&key);
        }
        None
    }

    /// `rest` is what is left of the input that the client was last served.
    pub fn make_busy(&mut self, mailbox: Arc<Mailbox>, rest: Option<Input>) {
        let (_, line) = self.busy.entry(key(&mailbox)).or_insert_with(|| {
            self.turns.push_back(key(&mailbox));
            (mailbox, VecDeque::new())
        });
        if let Some(rest) = rest {
            line.push_front(rest);
        }
    }

    pub fn drain_common(&mut self) -> impl Iterator<Item = Input> {
        self.common.drain(..)
    }
}
