//! The connections that one listener has accepted, so that it can end them.

use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;
use tokio::task::AbortHandle;

use crate::tls::CertificateId;

#[derive(Default)]
struct Open {
    task: Option<AbortHandle>,
    certificates: Box<[CertificateId]>,
}

#[derive(Default)]
pub(super) struct Connections(Mutex<Slab<Open>>);

/// A connection is listed for as long as it holds this.
pub(super) struct Entry(Arc<Connections>, usize);

impl Connections {
    /// Only the listener's own task may call this, or the slot could have gone to another connection in between.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(self: &Arc<Self>, serve: impl FnOnce(Entry) -> F) {
        let slot = self.0.lock().insert(Open::default());
        let task = tokio::spawn(serve(Entry(self.clone(), slot)));
        if let Some(open) = self.0.lock().get_mut(slot) {
            open.task = Some(task.abort_handle());
        }
    }

    /// Takes out those whose certificates pass the test. The caller aborts them.
    pub fn take_if(&self, ends: impl Fn(&[CertificateId]) -> bool) -> Vec<AbortHandle> {
        let mut all = self.0.lock();
        all.iter_mut().filter(|(_, open)| ends(&open.certificates)).filter_map(|(_, open)| open.task.take()).collect()
    }
}

impl Entry {
    pub fn set_certificates(&self, certificates: Box<[CertificateId]>) {
        self.0.0.lock()[self.1].certificates = certificates;
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.0.lock().remove(self.1);
    }
}
