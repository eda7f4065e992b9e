//! Runs openraft's own test suite on our log and our state machine.

use lanemq_runtime::Writer;
use lanemq_store::Store;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::log::RaftLog;
use super::state_machine::StateMachine;
use super::store_writer::StoreWriter;
use crate::protocol::raft_types::Types;

struct OnDisk;

impl StoreBuilder<Types, RaftLog, StateMachine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, RaftLog, StateMachine), StorageError<Types>> {
        let directory = TempDir::new().unwrap();
        let mut store = Store::open(directory.path(), &mut ()).unwrap();
        let (log, _thread) = RaftLog::start(store.open_log(1).unwrap(), drop).unwrap();
        let writer = Writer::start(store, Default::default(), drop).unwrap();
        let state_machine = StateMachine::open(StoreWriter::new(writer), Default::default()).await.unwrap();
        Ok((directory, log, state_machine))
    }
}

#[tokio::test]
async fn the_storage_suite_of_openraft_passes() {
    Suite::test_all(OnDisk).await.unwrap();
}
