//! What the apps have sent and been given, and what must hold between the two.

use std::collections::{BTreeMap, BTreeSet};

use lanemq_core::*;

/// Names a message by its queue, its group and its number there. A group has one sender.
pub type Message = (Name, Name, u64);

#[derive(Default)]
struct Fate {
    is_owed: bool,
    is_refused: bool,
    seq: Option<Seq>,
    /// This app has it, or has accepted it.
    holder: Option<u64>,
    is_accepted: bool,
    has_been_accepted: bool,
}

#[derive(Default)]
pub struct Ledger {
    pub resumptions: u64,
    /// So many leaders have gone without a handover.
    pub crashes: u64,
    /// So many messages have reached a subscriber that stores nothing, and had to be the next in their group.
    pub checked_for_gaps: u64,
    is_sticky: bool,
    last_app: u64,
    /// A leader may have given these apps up, and gone on without them.
    in_doubt: BTreeSet<u64>,
    ended: BTreeSet<u64>,
    messages: BTreeMap<Message, Fate>,
    owners: BTreeMap<(Name, Name), u64>,
}

impl Ledger {
    pub fn new(affinity: Affinity) -> Self {
        Self { is_sticky: affinity == Affinity::Sticky, ..Self::default() }
    }

    pub fn new_app(&mut self) -> u64 {
        self.last_app += 1;
        self.last_app
    }

    pub fn doubt(&mut self, app: u64) {
        self.in_doubt.insert(app);
    }

    pub fn is_in_doubt(&self, app: u64) -> bool {
        self.in_doubt.contains(&app)
    }

    pub fn end(&mut self, app: u64) {
        self.ended.insert(app);
    }

    fn is_trusted(&self, app: u64) -> bool {
        !self.is_in_doubt(app) && !self.ended.contains(&app)
    }

    pub fn owe(&mut self, message: Message) {
        self.messages.entry(message).or_default().is_owed = true;
    }

    pub fn refuse(&mut self, message: Message) {
        let fate = self.messages.entry(message.clone()).or_default();
        assert!(fate.seq.is_none(), "{message:?} was refused and delivered");
        fate.is_refused = true;
    }

    pub fn deliver(&mut self, app: u64, message: &Message, delivery: &Delivery) {
        let (queue, group, number) = message.clone();
        let is_exact = self.is_trusted(app);
        let lane = self.messages.range((queue.clone(), group.clone(), 0)..=(queue.clone(), group.clone(), u64::MAX));
        for ((.., other), fate) in lane.filter(|_| is_exact) {
            let holder = fate.holder.filter(|&holder| self.is_trusted(holder) && !fate.is_accepted);
            assert!(
                holder.is_none_or(|holder| holder == app),
                "{holder:?} and {app} both have the lane of {message:?}"
            );
            assert!(*other >= number || !fate.is_owed || fate.seq.is_some(), "{message:?} has overtaken {other}");
        }
        if is_exact && self.is_sticky {
            let owner = self.owners.insert((queue, group), app).filter(|&owner| self.is_trusted(owner));
            assert!(owner.is_none_or(|owner| owner == app), "{owner:?} has lost the lane of {message:?} to {app}");
        }
        let fate = self.messages.entry(message.clone()).or_default();
        assert!(!fate.is_refused, "{message:?} was refused and delivered");
        assert!(fate.seq.replace(delivery.seq).is_none_or(|seq| seq == delivery.seq), "{message:?} is doubled");
        if let Some(holder) = fate.holder.filter(|holder| is_exact && !self.in_doubt.contains(holder)) {
            assert!(self.ended.contains(&holder) && !fate.is_accepted, "{holder} had {message:?}, and now {app} has");
        }
        if is_exact || fate.holder.is_none() {
            (fate.holder, fate.is_accepted) = (Some(app), false);
        }
    }

    pub fn settle(&mut self, app: u64, message: &Message, is_accepted: bool) {
        let fate = self.messages.entry(message.clone()).or_default();
        fate.has_been_accepted |= is_accepted;
        if fate.holder == Some(app) {
            (fate.holder, fate.is_accepted) = (Some(app).filter(|_| is_accepted), is_accepted);
        }
    }

    /// The app has asked for a commit that may take the message for good, and may never hear of it.
    pub fn offer(&mut self, app: u64, message: &Message) {
        self.settle(app, message, false);
        self.messages.entry(message.clone()).or_default().has_been_accepted = true;
    }

    pub fn outstanding(&self) -> Option<String> {
        let (message, _) = self.messages.iter().find(|(_, fate)| fate.is_owed && !fate.has_been_accepted)?;
        Some(format!("{message:?} is confirmed and was never accepted"))
    }
}
