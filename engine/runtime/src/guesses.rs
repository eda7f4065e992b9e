//! The wrong passwords of the last minute, by who tried them from where.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use hashbrown::HashMap;

const COUNT_FOR: Duration = Duration::from_secs(60);
const MAX_ORIGINS: usize = 100_000;
/// An address may guess this many times as often as one of its users before it is slowed.
const USERS_PER_ADDRESS: usize = 10;

pub(crate) type Fingerprint = [u8; 32];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    pub address: IpAddr,
    pub user: Fingerprint,
}

pub(crate) struct Guesses {
    most: usize,
    since: Instant,
    /// The first bytes of each password's fingerprint.
    by_origin: HashMap<Origin, Vec<[u8; 8]>>,
    by_address: HashMap<IpAddr, usize>,
}

impl Guesses {
    pub fn new(most: usize) -> Self {
        Self { most, since: Instant::now(), by_origin: HashMap::new(), by_address: HashMap::new() }
    }

    pub fn is_over_limit(&mut self, origin: Origin) -> bool {
        if self.since.elapsed() >= COUNT_FOR {
            *self = Self::new(self.most);
        }
        self.by_origin.get(&origin).is_some_and(|passwords| passwords.len() >= self.most)
    }

    pub fn is_guessing(&self, address: IpAddr) -> bool {
        self.by_address.get(&address).is_some_and(|&count| count >= self.most.saturating_mul(USERS_PER_ADDRESS))
    }

    /// A device that repeats a stale password is not guessing, so each password counts once.
    pub fn count(&mut self, origin: Origin, password: Fingerprint, user_exists: bool) {
        // Made-up names must not crowd out the real ones.
        let room = if user_exists { MAX_ORIGINS } else { MAX_ORIGINS / 2 };
        if self.by_origin.len() >= room && !self.by_origin.contains_key(&origin) {
            return;
        }
        let (passwords, password) = (self.by_origin.entry(origin).or_default(), std::array::from_fn(|at| password[at]));
        if passwords.len() < self.most && !passwords.contains(&password) {
            passwords.push(password);
            *self.by_address.entry(origin.address).or_default() += 1;
        }
    }
}
