//! A publish has two phases. Planning finds the queues and may fail. Applying changes them and cannot fail.

use std::sync::Arc;

use super::Publisher;
use crate::context::{AdmitError, WaitReason};
use crate::model::view::Step;
use crate::model::{Address, Envelope, Refusal};
use crate::queues::Target;
use crate::routing::Routed;

/// What to do when there is no space for a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnFull {
    Wait,
    Refuse,
}

/// When the targets get a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Spread {
    OverTurnsIfWide,
    InThisBatch,
}

impl Publisher<'_> {
    /// Fills `targets` with the queues that will get the message.
    pub(super) fn plan(
        &mut self,
        envelope: &Envelope,
        all_or_nothing: bool,
        on_full: OnFull,
        targets: &mut Vec<Target>,
    ) -> Result<(), AdmitError> {
        self.cx.check_envelope(envelope)?;
        if envelope.retain {
            self.retained.admit(self.cx, envelope)?;
        }
        if let Address::Exchange(route) = &envelope.address {
            self.router.exchanges.check_takes_messages(route.exchange())?;
        }
        while self.router.route(self.cx, self.queues, envelope, targets)? == Routed::BehindFanOut {
            self.cx.slice.spend(targets.len() as u64);
            if on_full == OnFull::Wait {
                return Err(AdmitError::Blocked(WaitReason::FanOut, Refusal::Full(envelope.address.name().clone())));
            }
            self.router.finish_fan_out(self.cx, self.clients, self.queues);
            targets.clear();
        }
        self.queues.prefetch_subscribers(self.clients, targets, self.cx.now);
        // Handing a message straight to a client takes less than a step. An entry is counted where it is made.
        self.cx.slice.spend(targets.len() as u64 / 8);
        let mut left_out = Vec::new();
        for (index, target) in targets.iter().enumerate() {
            match self.queues.admit(self.cx, target, envelope) {
                Ok(()) => {}
                Err(error @ AdmitError::Blocked(..)) if on_full == OnFull::Wait => return Err(error),
                Err(error) if all_or_nothing => return Err(error),
                Err(_) => left_out.push(index),
            }
        }
        for index in left_out.into_iter().rev() {
            self.queues.count_left_out(self.cx, targets.swap_remove(index).queue);
        }
        Ok(())
    }

    /// Finds the queues of a message that none may refuse.
    pub(super) fn route_now(&mut self, envelope: &Envelope) -> Result<Vec<Target>, Refusal> {
        let mut targets = Vec::new();
        while self.router.route(self.cx, self.queues, envelope, &mut targets)? == Routed::BehindFanOut {
            self.router.finish_fan_out(self.cx, self.clients, self.queues);
            targets.clear();
        }
        Ok(targets)
    }

    /// Leaves `targets` empty.
    pub(super) fn apply(&mut self, envelope: &Arc<Envelope>, targets: &mut Vec<Target>, spread: Spread) {
        self.cx.stats.published += 1;
        self.cx.note_arrival(envelope);
        if envelope.retain {
            self.retained.retain(self.cx, envelope);
        } else if targets.is_empty() {
            self.cx.stats.unrouted += 1;
            self.cx.trace_unqueued(envelope, Step::Unrouted, None);
        }
        if self.is_replay {
            targets.retain(|target| !self.queues.may_have_delivered(self.cx, target, envelope));
        }
        if spread == Spread::OverTurnsIfWide && self.router.needs_fan_out_job(targets) {
            return self.router.begin_fan_out(self.cx, self.queues, envelope, targets);
        }
        for target in targets.drain(..) {
            self.router.place(self.cx, self.clients, self.queues, target, envelope);
        }
    }
}
