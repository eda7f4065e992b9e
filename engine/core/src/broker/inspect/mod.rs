//! Looking at the core without changing it, a slice at a time.

mod clients;
mod groups;
mod messages;
mod queues;

use super::{AdminError, Core};
use crate::state::EntryRef;
use crate::view::{EnvelopeRef, Page, PageRequest};

/// The most lanes, messages or clients that one call goes through, which takes about a millisecond.
pub(super) const SLICE: usize = 4096;

fn bad_cursor() -> AdminError {
    AdminError::Invalid("`cursor` must be the `next` of an earlier page".into())
}

/// A cursor of numbers between dots. Without a cursor there are none.
fn numbers_in(window: &PageRequest) -> Result<Vec<usize>, AdminError> {
    let parts = window.cursor.iter().flat_map(|cursor| cursor.split('.'));
    parts.map(|part| part.parse().map_err(|_| bad_cursor())).collect()
}

pub(super) fn number_in(window: &PageRequest) -> Result<usize, AdminError> {
    window.cursor.as_ref().map_or(Ok(0), |cursor| cursor.parse().map_err(|_| bad_cursor()))
}

pub(super) fn page<T>(items: Vec<T>, next: Option<impl ToString>) -> Page<T> {
    Page { items, next: next.map(|next| next.to_string()) }
}

/// Takes as many of `found`, each with its cursor, as the window has room for. `next` is where the
/// slice that they came from ends.
fn fill<K, T, C: ToString>(
    window: &PageRequest,
    mut found: impl Iterator<Item = (C, K)>,
    next: Option<C>,
    view: impl FnMut(K) -> T,
) -> Page<T> {
    let items = found.by_ref().take(window.limit).map(|(_, key)| key).map(view).collect();
    page(items, found.next().map(|(cursor, _)| cursor).or(next))
}

impl Core {
    fn handle_of(&self, entry: EntryRef) -> EnvelopeRef {
        EnvelopeRef { seq: self.entries[entry].seq, envelope: self.entries[entry].envelope.clone() }
    }
}
