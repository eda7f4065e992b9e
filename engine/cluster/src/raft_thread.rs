//! The thread on which Raft runs.
//!
//! A commit passes through several tasks. On the clients' runtime, each would wait for a turn of all busy clients.

use std::io;
use std::thread;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// A lookup in DNS cannot be cancelled, and must not hold up the broker's stop for longer.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping it ends the thread and its tasks too, but does not wait for that.
pub struct RaftThread {
    runtime: Handle,
    /// Both channels signal by being closed.
    stop: oneshot::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl RaftThread {
    pub async fn start() -> io::Result<Self> {
        let (stop, stop_requested) = oneshot::channel();
        let (report_stopped, stopped) = oneshot::channel();
        let (send_handle, handle) = oneshot::channel();
        // The runtime is made on its own thread, because tokio forbids dropping one inside another.
        thread::Builder::new().name("lanemq-raft".into()).spawn(move || {
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = send_handle.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(stop_requested);
                    runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
                }
                Err(error) => {
                    let _ = send_handle.send(Err(error));
                }
            }
            drop(report_stopped);
        })?;
        Ok(Self { runtime: handle.await.map_err(io::Error::other)??, stop, stopped })
    }

    /// Returns once all tasks are dropped, so that none keeps a file of the data directory open.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.stopped.await;
    }

    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }
}
