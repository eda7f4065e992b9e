//! How much may be sent without another look at who takes it.

use crate::model::credit_for;

#[derive(Clone, Copy)]
pub(crate) struct Credit {
    pub(super) messages: u64,
    /// The last message may pass this.
    pub(super) bytes: u64,
}

impl Credit {
    pub const NONE: Self = Self { messages: 0, bytes: 0 };
    pub const UNLIMITED: Self = Self { messages: u64::MAX, bytes: u64::MAX };

    #[inline]
    pub fn min(self, other: Self) -> Self {
        Self { messages: self.messages.min(other.messages), bytes: self.bytes.min(other.bytes) }
    }

    #[inline]
    pub fn at_most(self, messages: u64) -> Self {
        self.min(Self { messages, ..self })
    }

    /// Whether one more may follow so many messages, whose sizes add up to `bytes`.
    #[inline]
    pub fn lasts_after(self, messages: u64, bytes: u64) -> bool {
        messages < self.messages && credit_for(messages, bytes) < self.bytes
    }

    #[inline]
    pub fn is_spent(self) -> bool {
        !self.lasts_after(0, 0)
    }
}
