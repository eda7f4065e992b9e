//! Finds a queue's lane by the name of its group, or by the key that the store has for that name.

use hashbrown::HashMap;

use crate::context::LaneRef;
use crate::model::short_form::MAX_PLAIN_GROUP_BYTES;
use crate::model::{Name, lane_key};

#[derive(Default)]
pub(crate) struct LanesByGroup(HashMap<Name, LaneRef>);

impl LanesByGroup {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn get(&self, group: &Name) -> Option<LaneRef> {
        let name = group.as_str();
        if name.len() <= MAX_PLAIN_GROUP_BYTES { self.0.get(name) } else { self.0.get(&*lane_key(group)) }.copied()
    }

    pub fn insert(&mut self, group: &Name, lane: LaneRef) {
        self.0.insert(lane_key(group).into_owned(), lane);
    }

    pub fn remove(&mut self, group: &Name) {
        self.0.remove(&*lane_key(group));
    }
}
