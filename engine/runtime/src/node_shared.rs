//! The state that outlasts a change of leader, and so belongs to the node.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64};

use lanemq_core::ReadContent;
use prometheus::{Histogram, HistogramOpts};

use crate::logins::Logins;
use crate::{Context, Limits, Users};

const FLUSH_BUCKETS: [f64; 10] = [0.0002, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5];

pub(crate) struct NodeShared {
    pub context: Context,
    pub logins: Logins,
    pub flushes: Histogram,
    pub bytes_received: AtomicU64,
    pub bytes_sent: AtomicU64,
    pub is_disk_low: AtomicBool,
}

impl NodeShared {
    pub fn new(limits: Limits, users: Users, read_content: ReadContent) -> io::Result<Self> {
        let flushes = HistogramOpts::new("lanemq_flush_seconds", "How long a batch of records took to become safe.");
        Ok(Self {
            context: Context::new(limits, read_content),
            logins: Logins::new(users, limits.failed_logins),
            flushes: Histogram::with_opts(flushes.buckets(FLUSH_BUCKETS.into())).map_err(io::Error::other)?,
            bytes_received: AtomicU64::new(0),
            bytes_sent: AtomicU64::new(0),
            is_disk_low: AtomicBool::new(false),
        })
    }
}
