//! The wrong passwords of the last minute, by who tried them from where.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use hashbrown::HashMap;

const PERIOD: Duration = Duration::from_secs(60);
const MAX_SOURCES: usize = 100_000;
/// An address may guess this many times as often as one of its users before it is slowed.
const USERS_PER_ADDRESS: usize = 10;

pub(crate) type Fingerprint = [u8; 32];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LoginSource {
    pub address: IpAddr,
    pub user: Fingerprint,
}

pub(crate) struct FailedLogins {
    max: usize,
    since: Instant,
    /// These are the first bytes of each password's fingerprint.
    by_source: HashMap<LoginSource, Vec<[u8; 8]>>,
    by_address: HashMap<IpAddr, usize>,
}

impl FailedLogins {
    pub fn new(max: usize) -> Self {
        Self { max, since: Instant::now(), by_source: HashMap::new(), by_address: HashMap::new() }
    }

    pub fn set_max(&mut self, max: usize) {
        self.max = max;
    }

    pub fn is_over_limit(&mut self, source: LoginSource) -> bool {
        if self.since.elapsed() >= PERIOD {
            *self = Self::new(self.max);
        }
        self.by_source.get(&source).is_some_and(|passwords| passwords.len() >= self.max)
    }

    pub fn is_guessing(&self, address: IpAddr) -> bool {
        self.by_address.get(&address).is_some_and(|&count| count >= self.max.saturating_mul(USERS_PER_ADDRESS))
    }

    /// A device that repeats a stale password is not guessing, so each password counts once.
    pub fn count(&mut self, source: LoginSource, password: Fingerprint, user_exists: bool) {
        // Made-up names must not crowd out the real ones.
        let capacity = if user_exists { MAX_SOURCES } else { MAX_SOURCES / 2 };
        if self.by_source.len() >= capacity && !self.by_source.contains_key(&source) {
            return;
        }
        let passwords = self.by_source.entry(source).or_default();
        let password = std::array::from_fn(|at| password[at]);
        if passwords.len() < self.max && !passwords.contains(&password) {
            passwords.push(password);
            *self.by_address.entry(source.address).or_default() += 1;
        }
    }
}
