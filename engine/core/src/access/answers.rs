//! Who may answer to each temporary queue or topic: its maker, and the users who have received a request that names it.

use hashbrown::{HashMap, HashSet};

use crate::context::{Context, cost};
use crate::model::{ANONYMOUS, Address, Category, MemoryUse, Name, TEMPORARY_PREFIX};

const BYTES_PER_USER: u64 = 128;

#[derive(Default)]
pub(crate) struct Answerers {
    by_temporary: HashMap<Name, HashSet<Name>>,
    /// This says in how many of those sets each user is. Only the messages of these users are read for a reply address.
    counts: HashMap<Name, usize>,
}

fn name_of(user: Option<&Name>) -> &str {
    user.map_or(ANONYMOUS, Name::as_str)
}

fn memory_cost(user: &str) -> u64 {
    BYTES_PER_USER + cost::text(user)
}

impl Answerers {
    pub fn open(&mut self, cx: &mut Context, temporary: &Name, maker: Option<&Name>) {
        self.by_temporary.entry(temporary.clone()).or_default();
        self.add(cx, temporary, name_of(maker));
    }

    /// Does nothing if the temporary queue has gone, or if there is no memory for one more.
    #[cold]
    pub fn allow(&mut self, cx: &mut Context, temporary: &str, user: Option<&Name>) {
        if cx.memory.check_space(Category::Users, BYTES_PER_USER).is_ok() {
            self.add(cx, temporary, name_of(user));
        }
    }

    fn add(&mut self, cx: &mut Context, temporary: &str, user: &str) {
        if self.by_temporary.get_mut(temporary).is_some_and(|users| users.insert(user.into())) {
            *self.counts.entry_ref(user).or_default() += 1;
            cx.memory.add(Category::Users, memory_cost(user));
        }
    }

    pub fn close(&mut self, cx: &mut Context, temporary: &str) {
        for user in self.by_temporary.remove(temporary).unwrap_or_default() {
            cx.memory.remove(Category::Users, memory_cost(&user));
            match self.counts.get_mut(&user) {
                Some(count) if *count > 1 => *count -= 1,
                _ => {
                    self.counts.remove(&user);
                }
            }
        }
    }

    #[inline]
    pub fn has_any_for(&self, user: Option<&Name>) -> bool {
        !self.counts.is_empty() && self.counts.contains_key(name_of(user))
    }

    /// An exclusive queue may have any name, also that of a topic.
    pub fn may_answer(&self, address: &Address, user: Option<&Name>) -> bool {
        (matches!(address, Address::Queue(_)) || address.name().starts_with(TEMPORARY_PREFIX))
            && self.by_temporary.get(address.name()).is_some_and(|users| users.contains(name_of(user)))
    }

    pub fn recount(&self, recount: &mut MemoryUse) {
        recount[Category::Users] += self.by_temporary.values().flatten().map(|user| memory_cost(user)).sum::<u64>();
    }
}
