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
/// Each further namespace has a store of its own, and in a cluster a log and connections.
const RESERVED_PER_NAMESPACE: u64 = 100;
const WARNING_INTERVAL: Duration = Duration::from_secs(1);

pub struct Admission {
    descriptors_per_client: u64,
    open: Mutex<Open>,
    emptied: Notify,
    warned_at: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Open {
    max: usize,
    max_by_descriptors: usize,
    max_per_address: usize,
    count: usize,
    by_address: HashMap<IpAddr, usize>,
}

/// A connection holds its permit for as long as it is open.
pub struct Permit(Arc<Admission>, Option<IpAddr>);

impl Admission {
    /// A client whose requests are forwarded to a cluster's leader takes two descriptors.
    pub fn new(may_relay: bool) -> Self {
        Self {
            descriptors_per_client: if may_relay { 2 } else { 1 },
            open: Mutex::default(),
            emptied: Notify::new(),
            warned_at: Mutex::default(),
        }
    }

    /// Connections beyond a lower limit stay open.
    pub fn set_limits(&self, limits: &Limits, other_namespaces: usize) {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let reserved = RESERVED_DESCRIPTORS + RESERVED_PER_NAMESPACE * other_namespaces as u64;
        let mut open = self.open.lock();
        open.max_by_descriptors =
            ((descriptors - reserved.min(descriptors / 2)) / self.descriptors_per_client) as usize;
        open.max = limits.connections;
        open.max_per_address = limits.connections_per_address;
    }

    /// The connection of a proxy counts for no address until [`Permit::count_for`].
    pub fn admit(self: &Arc<Self>, address: IpAddr, is_proxy: bool) -> Option<Permit> {
        let mut open = self.open.lock();
        let by_descriptors = "what the limit on open files (ulimit -n) leaves for connections";
        self.check(address, open.count, open.max, "limits.connections")?;
        self.check(address, open.count, open.max_by_descriptors, by_descriptors)?;
        open.count += 1;
        drop(open);
        let mut permit = Permit(self.clone(), None);
        if !is_proxy {
            permit.count_for(address)?;
        }
        Some(permit)
    }

    fn check(&self, address: IpAddr, count: usize, limit: usize, name: &str) -> Option<()> {
        if count >= limit {
            self.warn(format_args!("refusing a connection from {address}: {name} is {limit}"));
        }
        (count < limit).then_some(())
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

impl Permit {
    /// Returns `None` if the address has too many connections already.
    pub fn count_for(&mut self, address: IpAddr) -> Option<()> {
        let mut open = self.0.open.lock();
        let count = open.by_address.get(&address).copied().unwrap_or(0);
        self.0.check(address, count, open.max_per_address, "limits.connections_per_address")?;
        open.by_address.insert(address, count + 1);
        self.1 = Some(address);
        Some(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut open = self.0.open.lock();
        open.count -= 1;
        if let Some(Entry::Occupied(mut count)) = self.1.map(|address| open.by_address.entry(address)) {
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
