//! The state that outlasts a change of leader, and so belongs to the namespace.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use lanemq_core::{Name, ReadContent};
use parking_lot::{Mutex, RwLock};
use prometheus::{Histogram, HistogramOpts};

use crate::history::History;
use crate::logins::Logins;
use crate::rates::RateUsage;
use crate::resumable::Resumables;
use crate::{Limits, Observe, Setup};

const FLUSH_BUCKETS: [f64; 10] = [0.0002, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5];

pub(crate) struct NamespaceShared {
    pub name: Name,
    pub limits: RwLock<Limits>,
    /// This is `limits.disk_free`, for the thread that owns the store.
    pub min_disk_free: Arc<AtomicU64>,
    pub read_content: ReadContent,
    pub observe: Option<Observe>,
    /// All namespaces have the same.
    pub logins: Arc<Logins>,
    pub rate_usage: Mutex<RateUsage>,
    pub resumables: Resumables,
    pub history: Mutex<History>,
    pub flushes: Histogram,
    pub bytes_received: AtomicU64,
    pub bytes_sent: AtomicU64,
    /// The core's task has been at work for so many nanoseconds.
    pub core_busy: AtomicU64,
    pub is_disk_low: AtomicBool,
}

impl NamespaceShared {
    pub fn new(setup: &Setup, logins: Arc<Logins>) -> io::Result<Self> {
        let limits = setup.limits;
        let flushes = HistogramOpts::new("lanemq_flush_seconds", "How long a batch of records took to become safe.");
        Ok(Self {
            limits: RwLock::new(limits),
            min_disk_free: Arc::new(AtomicU64::new(limits.disk_free)),
            read_content: setup.read_content,
            observe: setup.observe.clone(),
            name: setup.settings.namespace.clone(),
            logins,
            rate_usage: Mutex::default(),
            resumables: Resumables::default(),
            history: Mutex::default(),
            flushes: Histogram::with_opts(flushes.buckets(FLUSH_BUCKETS.into())).map_err(io::Error::other)?,
            bytes_received: AtomicU64::new(0),
            bytes_sent: AtomicU64::new(0),
            core_busy: AtomicU64::new(0),
            is_disk_low: AtomicBool::new(false),
        })
    }
}
