//! Feeds a store's contents to a new core, and the core's backlogs to their file.

use std::path::Path;
use std::sync::Arc;

use lanemq_core::{CompileSelector, Core, Fact, LaneNumber, Placement, Restore, SeenId, Settings};
use lanemq_store::{BacklogFile, Restorer};

use crate::StoreError;

/// Backlogs are written to their file as they are read, so that a start needs little memory.
const MESSAGES_PER_WRITE: u64 = 1024;

pub(crate) struct CoreRestorer {
    pub settings: Arc<Settings>,
    restore: Restore,
    file: BacklogFile,
    messages: u64,
    result: Result<(), StoreError>,
}

impl CoreRestorer {
    pub fn new(settings: Arc<Settings>, compile: CompileSelector, data_dir: &Path) -> Self {
        let restore = Restore::new(Settings::clone(&settings), compile, crate::wall_clock());
        Self { settings, restore, file: BacklogFile::new(data_dir.into()), messages: 0, result: Ok(()) }
    }

    pub fn finish(self, finish: fn(Restore) -> Core) -> Result<(Core, BacklogFile), StoreError> {
        self.result?;
        Ok((finish(self.restore), self.file))
    }
}

impl Restorer for CoreRestorer {
    fn fact(&mut self, fact: Fact) {
        self.restore.fact(fact);
    }

    fn message(&mut self, placement: &Placement) {
        self.restore.message(placement);
        self.messages += 1;
        if self.messages.is_multiple_of(MESSAGES_PER_WRITE)
            && let Some(work) = self.restore.poll_backlog_work()
            && self.result.is_ok()
        {
            self.result = self.file.append(&work.appends);
        }
    }

    fn number(&mut self, number: LaneNumber) {
        self.restore.number(number);
    }

    fn seen(&mut self, seen: SeenId) {
        self.restore.seen(seen);
    }
}
