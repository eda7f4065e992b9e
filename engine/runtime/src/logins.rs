//! Who a client is. What it may do is the core's business.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use argon2::password_hash::SaltString;
use argon2::password_hash::rand_core::{OsRng, RngCore};
use argon2::{Argon2, PasswordHash, PasswordHasher, PasswordVerifier};
use blake2::{Blake2s256, Digest};
use hashbrown::HashMap;
use lanemq_core::Name;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;

use crate::Peer;

const FAILURES_COUNT_FOR: Duration = Duration::from_secs(60);
const MOST_FAILURES_KEPT: usize = 100_000;

#[derive(Clone, Debug, Default)]
pub struct Users {
    pub secrets: std::collections::HashMap<Name, Secret>,
    pub admins: std::collections::HashSet<Name>,
    pub allow_anonymous: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Secret {
    Password(String),
    /// Argon2, in the PHC form.
    Hash(String),
    /// The user logs in with a certificate only.
    None,
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret")
    }
}

impl Secret {
    pub fn hash(text: &str) -> Option<Self> {
        let hash = PasswordHash::new(text).ok()?;
        let is_usable = argon2::Algorithm::try_from(hash.algorithm).is_ok() && argon2::Params::try_from(&hash).is_ok();
        (is_usable && hash.hash.is_some()).then(|| Self::Hash(text.into()))
    }
}

pub fn hash_password(password: &[u8]) -> Result<String, argon2::password_hash::Error> {
    Ok(Argon2::default().hash_password(password, &SaltString::generate(OsRng))?.to_string())
}

#[derive(Default)]
pub enum Credentials {
    #[default]
    None,
    Password(Name, Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("this broker takes no anonymous clients: give a user and a password")]
    Anonymous,
    #[error("wrong user or password")]
    Wrong,
    #[error("the certificate's common name is not a user of this broker")]
    Stranger,
    #[error("more than limits.failed_logins within a minute: wait, and try again")]
    TooManyFailures,
}

type Fingerprint = [u8; 32];
/// Without a user, the address as a whole.
type Origin = (IpAddr, Option<Fingerprint>);

pub(crate) struct Logins {
    users: RwLock<Arc<Users>>,
    /// For each hash, the password that matched it, so that a fleet pays for it once.
    verified: Mutex<HashMap<String, Fingerprint>>,
    /// Makes fingerprints useless outside this process, and comparing them safe to time.
    pepper: [u8; 32],
    hashing: Arc<Semaphore>,
    failures: Mutex<(Instant, HashMap<Origin, u32>)>,
    most_failures: u32,
}

impl Logins {
    pub fn new(users: Users, most_failures: u32) -> Self {
        let mut pepper = [0; 32];
        OsRng.fill_bytes(&mut pepper);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            users: RwLock::new(Arc::new(users)),
            verified: Mutex::default(),
            pepper,
            hashing: Arc::new(Semaphore::new((cores / 2).clamp(1, 8))),
            failures: Mutex::new((Instant::now(), HashMap::new())),
            most_failures,
        }
    }

    pub fn users(&self) -> Arc<Users> {
        self.users.read().clone()
    }

    pub fn replace(&self, users: Users) -> Vec<Option<Name>> {
        let new = Arc::new(users);
        let old = std::mem::replace(&mut *self.users.write(), new.clone());
        let changed = old.secrets.iter().filter(|(name, secret)| new.secrets.get(*name) != Some(secret));
        let forget = |(name, secret): (&Name, &Secret)| {
            if let Secret::Hash(hash) = secret {
                self.verified.lock().remove(hash);
            }
            Some(name.clone())
        };
        changed.map(forget).chain((!new.allow_anonymous).then_some(None)).collect()
    }

    pub async fn check(&self, peer: &Peer, credentials: Credentials) -> Result<Option<Name>, Denied> {
        let users = self.users();
        match (&peer.vouched_user, credentials) {
            (Some(name), _) if users.secrets.is_empty() || users.secrets.contains_key(name) => Ok(Some(name.clone())),
            (Some(_), _) => Err(Denied::Stranger),
            (None, Credentials::Password(name, password)) if !users.secrets.is_empty() => {
                self.check_password(&users, peer.address.ip(), &name, password).await?;
                // The users may have been reloaded while the hash was worked out.
                let is_current = self.users().secrets.get(&name) == users.secrets.get(&name);
                is_current.then_some(Some(name)).ok_or(Denied::Wrong)
            }
            (None, _) if users.allow_anonymous => Ok(None),
            (None, _) => Err(Denied::Anonymous),
        }
    }

    async fn check_password(&self, users: &Users, from: IpAddr, name: &Name, password: Vec<u8>) -> Result<(), Denied> {
        let origins = [(from, Some(self.fingerprint(name.as_bytes()))), (from, None)];
        self.check_failures(origins)?;
        let given = self.fingerprint(&password);
        let is_right = match users.secrets.get(name) {
            Some(Secret::Password(expected)) => self.fingerprint(expected.as_bytes()) == given,
            Some(Secret::Hash(hash)) => self.matches_hash(hash, password, given, origins).await?,
            Some(Secret::None) | None => false,
        };
        if !is_right {
            let (_, counts) = &mut *self.failures.lock();
            if counts.len() < MOST_FAILURES_KEPT {
                origins.into_iter().for_each(|origin| *counts.entry(origin).or_default() += 1);
            }
        }
        is_right.then_some(()).ok_or(Denied::Wrong)
    }

    async fn matches_hash(
        &self,
        hash: &str,
        password: Vec<u8>,
        given: Fingerprint,
        origins: [Origin; 2],
    ) -> Result<bool, Denied> {
        let remembered = || self.verified.lock().get(hash).map(|known| *known == given);
        if let Some(is_right) = remembered() {
            return Ok(is_right);
        }
        let permit = self.hashing.clone().acquire_owned().await;
        self.check_failures(origins)?;
        if let Some(is_right) = remembered() {
            return Ok(is_right);
        }
        let text = hash.to_owned();
        let verifying = tokio::task::spawn_blocking(move || {
            let _held = permit;
            PasswordHash::new(&text).is_ok_and(|hash| Argon2::default().verify_password(&password, &hash).is_ok())
        });
        let is_right = verifying.await.unwrap_or(false);
        if is_right {
            self.verified.lock().insert(hash.into(), given);
        }
        Ok(is_right)
    }

    fn check_failures(&self, [user, address]: [Origin; 2]) -> Result<(), Denied> {
        let (since, counts) = &mut *self.failures.lock();
        if since.elapsed() >= FAILURES_COUNT_FOR {
            (*since, *counts) = (Instant::now(), HashMap::new());
        }
        let count = |origin| counts.get(&origin).copied().unwrap_or(0);
        let is_over = count(user) >= self.most_failures || count(address) >= self.most_failures.saturating_mul(10);
        if is_over { Err(Denied::TooManyFailures) } else { Ok(()) }
    }

    fn fingerprint(&self, secret: &[u8]) -> Fingerprint {
        Blake2s256::new().chain_update(self.pepper).chain_update(secret).finalize().into()
    }
}
