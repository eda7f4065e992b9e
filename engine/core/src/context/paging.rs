//! Cursors and pages for the lists that an operator reads.

use crate::model::AdminError;
use crate::model::view::{Page, PageRequest};

/// The most lanes, messages or clients that one request looks at. That takes about a millisecond.
pub const MAX_SCANNED: usize = 4096;

pub fn bad_cursor() -> AdminError {
    AdminError::Invalid("`cursor` must be the `next` of an earlier page".into())
}

/// Reads a cursor that is one number. The first page is at zero.
pub fn cursor_number(request: &PageRequest) -> Result<usize, AdminError> {
    match &request.cursor {
        Some(cursor) => cursor.parse().map_err(|_| bad_cursor()),
        None => Ok(0),
    }
}

pub fn page<T>(items: Vec<T>, next: Option<impl ToString>) -> Page<T> {
    Page { items, next: next.map(|next| next.to_string()) }
}

/// Makes a page of the first of `found`, where each has its cursor. `scan_end` is the cursor after all that were
/// looked at.
pub fn fill_page<K, T, C: ToString>(
    request: &PageRequest,
    mut found: impl Iterator<Item = (C, K)>,
    scan_end: Option<C>,
    view: impl FnMut(K) -> T,
) -> Page<T> {
    let items = found.by_ref().take(request.limit).map(|(_, key)| key).map(view).collect();
    page(items, found.next().map(|(cursor, _)| cursor).or(scan_end))
}
