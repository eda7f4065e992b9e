//! Pools large buffers and lends them for one turn, so that an idle connection holds none.

use std::cell::RefCell;

pub const READ_BYTES: usize = 64 << 10;
pub const LARGE_READ_BYTES: usize = 256 << 10;
/// This is for all buffers of a thread together.
const MAX_POOLED_BYTES: usize = 8 << 20;
const MAX_POOLED_BUFFERS: usize = 8;

thread_local! {
    static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Gives `buffer` room for a read of about `bytes`, and keeps what it holds.
pub fn enlarge(buffer: &mut Vec<u8>, bytes: usize) {
    if buffer.capacity() < READ_BYTES {
        let mut large = POOL.with_borrow_mut(Vec::pop).unwrap_or_default();
        large.reserve(bytes + buffer.len());
        large.append(buffer);
        *buffer = large;
    }
    buffer.reserve(bytes / 2);
}

/// Takes back the room that `buffer` does not need, unless it is gathering something large.
pub fn shrink(buffer: &mut Vec<u8>) {
    if buffer.capacity() < READ_BYTES || buffer.len() > buffer.capacity() / 8 {
        return;
    }
    let mut large = std::mem::replace(buffer, buffer.to_vec());
    large.clear();
    POOL.with_borrow_mut(|pool| {
        if pool.len() < MAX_POOLED_BUFFERS
            && pool.iter().chain([&large]).map(Vec::capacity).sum::<usize>() <= MAX_POOLED_BYTES
        {
            pool.push(large);
        }
    });
}
