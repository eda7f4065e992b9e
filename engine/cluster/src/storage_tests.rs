//! openraft's own suite, on our log and our store.

use lanemq_runtime::Writer;
use lanemq_store::Store;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use crate::log::RaftLog;
use crate::machine::Machine;
use crate::types::Types;

struct OnDisk;

impl StoreBuilder<Types, RaftLog, Machine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, RaftLog, Machine), StorageError<Types>> {
        let directory = TempDir::new().unwrap();
        let mut store = Store::open(directory.path(), &mut ()).unwrap();
        let (log, _thread) = RaftLog::start(store.open_log(1).unwrap(), drop).unwrap();
        let machine = Machine::open(Writer::start(store, 0, drop).unwrap(), Default::default()).await.unwrap();
        Ok((directory, log, machine))
    }
}

#[tokio::test]
async fn the_storage_suite_of_openraft_passes() {
    Suite::test_all(OnDisk).await.unwrap();
}
