//! Counting connections against their limits.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lanemq_runtime::Limits;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Notify;

/// Connections never get these descriptors, because the store stops the broker if it finds none.
const RESERVED_DESCRIPTORS: u64 = 200;
const WARNING_INTERVAL: Duration = Duration::from_secs(1);

pub struct Admission {
    max: usize,
    max_per_address: usize,
    descriptors: usize,
    open: Mutex<Open>,
    emptied: Notify,
    warned_at: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Open {
    count: usize,
    by_address: HashMap<IpAddr, usize>,
}

/// A connection holds its permit for as long as it is open.
pub struct Permit(Arc<Admission>, IpAddr);

impl Admission {
    /// A relayed client takes two descriptors.
    pub fn new(limits: &Limits, may_relay: bool) -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let usable = descriptors - RESERVED_DESCRIPTORS.min(descriptors / 2);
        let per_client = if may_relay { 2 } else { 1 };
        Self {
            max: limits.connections,
            max_per_address: limits.connections_per_address,
            descriptors: (usable / per_client) as usize,
            open: Mutex::default(),
            emptied: Notify::new(),
            warned_at: Mutex::default(),
        }
    }

    pub fn admit(self: &Arc<Self>, address: IpAddr) -> Option<Permit> {
        let mut open = self.open.lock();
        let limits = [
            (open.count, self.max, "limits.connections"),
            (open.count, self.descriptors, "what the limit on open files (ulimit -n) leaves for connections"),
            (
                open.by_address.get(&address).copied().unwrap_or(0),
                self.max_per_address,
                "limits.connections_per_address",
            ),
        ];
        if let Some((_, limit, name)) = limits.into_iter().find(|(count, limit, _)| count >= limit) {
            self.warn(format_args!("refusing a connection from {address}: {name} is {limit}"));
            return None;
        }
        open.count += 1;
        *open.by_address.entry(address).or_default() += 1;
        Some(Permit(self.clone(), address))
    }

    /// A flood of connections must not become a flood of lines.
    pub fn warn(&self, message: std::fmt::Arguments) {
        let mut warned_at = self.warned_at.lock();
        if warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            *warned_at = Some(Instant::now());
            tracing::warn!("{message}");
        }
    }

    pub async fn until_empty(&self) {
        while self.open.lock().count > 0 {
            self.emptied.notified().await;
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut open = self.0.open.lock();
        open.count -= 1;
        if let Entry::Occupied(mut count) = open.by_address.entry(self.1) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        if open.count == 0 {
            self.0.emptied.notify_one();
        }
    }
}
