//! The connections that one listener has accepted, so that it can end them.

use std::collections::HashMap;
use std::sync::Arc;

use lanemq_runtime::Serving;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::admission::Permit;
use super::idle::IdleConnections;
use crate::tls::CertificateId;

pub(super) struct Connections {
    state: Mutex<State>,
    idle: IdleConnections,
}

#[derive(Default)]
struct State {
    /// This counts the idle ones too.
    count: usize,
    /// It rises each time all connections are ended.
    generation: u32,
    tasks: HashMap<u64, Task>,
    last_task: u64,
}

#[derive(Default)]
struct Task {
    handle: Option<AbortHandle>,
    certificates: Box<[CertificateId]>,
}

/// A connection holds this for as long as it is open.
pub(super) struct Entry {
    connections: Arc<Connections>,
    generation: u32,
    pub permit: Permit,
}

/// A connection holds this for as long as it has a task.
pub(super) struct TaskEntry {
    connections: Arc<Connections>,
    number: u64,
}

impl Connections {
    pub fn new(idle: IdleConnections) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), idle })
    }

    pub fn add(self: &Arc<Self>, permit: Permit) -> Entry {
        let mut state = self.state.lock();
        state.count += 1;
        Entry { connections: self.clone(), generation: state.generation, permit }
    }

    /// Returns how many there were, and their tasks, which the caller aborts.
    pub fn end_all(&self) -> (usize, Vec<AbortHandle>) {
        let mut state = self.state.lock();
        state.generation += 1;
        let count = std::mem::take(&mut state.count);
        drop(state);
        self.idle.drop_ended();
        (count, self.take_tasks_if(|_| true))
    }

    /// Takes out those whose certificates pass the test. The caller aborts them.
    pub fn take_tasks_if(&self, ends: impl Fn(&[CertificateId]) -> bool) -> Vec<AbortHandle> {
        let tasks = &mut self.state.lock().tasks;
        tasks.values_mut().filter(|task| ends(&task.certificates)).filter_map(|task| task.handle.take()).collect()
    }
}

impl Entry {
    pub fn idle_connections(&self) -> &IdleConnections {
        &self.connections.idle
    }

    pub fn has_ended(&self) -> bool {
        self.connections.state.lock().generation != self.generation
    }

    /// Gives the connection a task, until it has ended or is idle. `start` does the handshake, if there is one to do.
    pub fn spawn<F>(self, start: impl FnOnce(Self, TaskEntry) -> F)
    where
        F: Future<Output = Option<(Serving, Self, TaskEntry)>> + Send + 'static,
    {
        let (connections, generation) = (self.connections.clone(), self.generation);
        let mut state = connections.state.lock();
        state.last_task += 1;
        let number = state.last_task;
        state.tasks.insert(number, Task::default());
        drop(state);
        // It has a box of its own, so that an open connection keeps none of its memory.
        let starting = Box::pin(start(self, TaskEntry { connections: connections.clone(), number }));
        let task = tokio::spawn(async move {
            let (serving, entry, task_entry) = starting.await?;
            let (idle, deadline) = serving.await?;
            task_entry.connections.idle.add(idle, deadline, entry);
            Some(())
        });
        let mut state = connections.state.lock();
        if state.generation != generation {
            drop(state);
            task.abort();
        } else if let Some(listed) = state.tasks.get_mut(&number) {
            listed.handle = Some(task.abort_handle());
        }
    }
}

impl TaskEntry {
    pub fn set_certificates(&self, certificates: Box<[CertificateId]>) {
        if let Some(task) = self.connections.state.lock().tasks.get_mut(&self.number) {
            task.certificates = certificates;
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut state = self.connections.state.lock();
        state.count -= usize::from(state.generation == self.generation);
    }
}

impl Drop for TaskEntry {
    fn drop(&mut self) {
        self.connections.state.lock().tasks.remove(&self.number);
    }
}
