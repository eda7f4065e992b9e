//! What the long changes to many messages have in common.

use lanemq_core::AdminError;
use serde::Serialize;
use utoipa::ToSchema;

/// One commit has at most so much of a long change, so that others' commits stay short.
pub const MAX_PER_COMMIT: usize = 1000;
pub const MAX_BYTES_PER_COMMIT: u64 = 1 << 20;

/// What a change to many messages has done.
#[derive(Default, Serialize, ToSchema)]
pub struct Tally {
    pub count: u64,
    /// How many stay where they are.
    skipped: u64,
    /// Why the first of those does.
    cause: Option<String>,
}

impl Tally {
    pub fn skip(&mut self, error: &AdminError) {
        self.skipped += 1;
        self.cause.get_or_insert_with(|| error.to_string());
    }
}
