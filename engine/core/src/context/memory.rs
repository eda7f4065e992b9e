//! The one count of what clients can make grow, and the rules for sharing `limits.memory`.

use crate::model::{Category, MemoryUse, Refusal};

const MAX_CACHE: u64 = 16 << 20;

/// How short the memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pressure {
    /// More than three quarters are free.
    None,
    /// More than half is free.
    Low,
    /// More than a quarter is free.
    Medium,
    High,
    /// Messages wait. The last sixteenth is for clients that come to consume.
    Full,
}

pub(crate) struct MemoryBudget {
    limit: u64,
    used: MemoryUse,
    /// The sum of the categories that do not give way.
    fixed: u64,
    /// Clients are being given back what they had at the last leader.
    pub admits_all: bool,
}

impl MemoryBudget {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: MemoryUse::default(), fixed: 0, admits_all: false }
    }

    #[inline]
    pub fn add(&mut self, category: Category, bytes: u64) {
        self.used[category] += bytes;
        if !category.gives_way() {
            self.fixed += bytes;
        }
    }

    #[inline]
    pub fn remove(&mut self, category: Category, bytes: u64) {
        self.used[category] -= bytes;
        if !category.gives_way() {
            self.fixed -= bytes;
        }
    }

    #[inline]
    pub fn transfer(&mut self, from: Category, to: Category, bytes: u64) {
        self.remove(from, bytes);
        self.add(to, bytes);
    }

    /// This suits a category whose one owner knows its own size.
    pub fn set(&mut self, category: Category, bytes: u64) {
        self.remove(category, self.used[category]);
        self.add(category, bytes);
    }

    pub fn used(&self) -> MemoryUse {
        self.used
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub(super) fn set_limit(&mut self, limit: u64) {
        self.limit = limit;
    }

    pub fn free(&self) -> u64 {
        self.limit.saturating_sub(self.fixed)
    }

    #[inline]
    pub fn pressure(&self) -> Pressure {
        match (self.free(), self.limit) {
            (free, limit) if free > limit / 4 * 3 => Pressure::None,
            (free, limit) if free > limit / 2 => Pressure::Low,
            (free, limit) if free > limit / 4 => Pressure::Medium,
            (free, limit) if free > limit / 16 => Pressure::High,
            _ => Pressure::Full,
        }
    }

    /// Whether one holder of so many bytes has more than all others together.
    pub fn is_majority(&self, bytes: u64) -> bool {
        bytes >= self.fixed / 2
    }

    /// The rule for state that no consumer drains. A category may take three times what it leaves free, which is
    /// three quarters of the limit if it is alone.
    pub fn check_space(&self, category: Category, bytes: u64) -> Result<(), Refusal> {
        let allowed = self.floor().max(3 * self.free().saturating_sub(bytes));
        if self.used[category] + bytes <= allowed || self.admits_all {
            Ok(())
        } else {
            Err(Refusal::MemoryFor(category.name()))
        }
    }

    pub fn must_evict_from_cache(&self) -> bool {
        self.used[Category::Cache] > MAX_CACHE.min(self.limit / 8) || self.must_give_way(Category::Cache)
    }

    pub fn must_forget_idle_lanes(&self) -> bool {
        self.must_give_way(Category::IdleLanes)
    }

    fn must_give_way(&self, category: Category) -> bool {
        let kept = self.used[Category::Cache] + self.used[Category::IdleLanes];
        self.used[category] > self.floor() && kept + self.limit / 16 > self.free()
    }

    pub fn has_too_many_waiting(&self) -> bool {
        self.used[Category::WaitingPublishes] > self.limit / 4
    }

    /// What a category may have whatever the others have taken.
    fn floor(&self) -> u64 {
        self.limit / 64
    }
}
