//! A doubly linked list threaded through an [`Arena`], so that any member leaves in constant time.

use super::Arena;
use crate::model::Key;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Links<K> {
    pub previous: Option<K>,
    pub next: Option<K>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct List<K> {
    pub head: Option<K>,
    pub tail: Option<K>,
}

impl<K> Default for Links<K> {
    fn default() -> Self {
        Self { previous: None, next: None }
    }
}

impl<K> Default for List<K> {
    fn default() -> Self {
        Self { head: None, tail: None }
    }
}

/// Each method takes `links` to pick the pair it uses, as a value can be in several lists.
impl<K: Key> List<K> {
    #[inline(always)]
    pub fn push_back<T>(&mut self, arena: &mut Arena<K, T>, key: K, links: impl Fn(&mut T) -> &mut Links<K>) {
        *links(&mut arena[key]) = self.links_of_last();
        self.link_last(arena, key, links);
    }

    /// A caller that has the value at hand gives it these and calls [`Self::link_last`], which saves looking it up.
    #[inline(always)]
    pub fn links_of_last(&self) -> Links<K> {
        Links { previous: self.tail, next: None }
    }

    #[inline(always)]
    pub fn link_last<T>(&mut self, arena: &mut Arena<K, T>, key: K, links: impl Fn(&mut T) -> &mut Links<K>) {
        match self.tail.replace(key) {
            Some(tail) => links(&mut arena[tail]).next = Some(key),
            None => self.head = Some(key),
        }
    }

    pub fn push_front<T>(&mut self, arena: &mut Arena<K, T>, key: K, links: impl Fn(&mut T) -> &mut Links<K>) {
        match self.head {
            Some(head) => self.insert_before(arena, head, key, links),
            None => self.push_back(arena, key, links),
        }
    }

    pub fn insert_before<T>(
        &mut self,
        arena: &mut Arena<K, T>,
        next: K,
        key: K,
        links: impl Fn(&mut T) -> &mut Links<K>,
    ) {
        let previous = links(&mut arena[next]).previous.replace(key);
        *links(&mut arena[key]) = Links { previous, next: Some(next) };
        match previous {
            Some(previous) => links(&mut arena[previous]).next = Some(key),
            None => self.head = Some(key),
        }
    }

    #[inline(always)]
    pub fn remove<T>(&mut self, arena: &mut Arena<K, T>, key: K, links: impl Fn(&mut T) -> &mut Links<K>) {
        let taken = std::mem::take(links(&mut arena[key]));
        self.unlink(arena, taken, links);
    }

    /// Closes the gap of a member whose links the caller has taken.
    #[inline(always)]
    pub fn unlink<T>(&mut self, arena: &mut Arena<K, T>, taken: Links<K>, links: impl Fn(&mut T) -> &mut Links<K>) {
        let Links { previous, next } = taken;
        match previous {
            Some(previous) => links(&mut arena[previous]).next = next,
            None => self.head = next,
        }
        match next {
            Some(next) => links(&mut arena[next]).previous = previous,
            None => self.tail = previous,
        }
    }
}
