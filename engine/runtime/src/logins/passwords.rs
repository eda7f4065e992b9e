//! Tests passwords, with each costly hash worked out once and away from the traffic.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use argon2::password_hash::rand_core::{OsRng, RngCore};
use blake2::{Blake2s256, Digest};
use hashbrown::HashMap;
use lanemq_core::{LoginError, Name, Secret};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::Directory;
use super::failures::{FailedLogins, Fingerprint, LoginSource};
use super::password_hash::{PasswordHash, hash_password};

/// An address that guesses across many users waits this long for each refusal.
const GUESSING_DELAY: Duration = Duration::from_secs(1);
/// Devices that share a user may each have another of its old passwords.
const WRONG_PASSWORDS_KEPT: usize = 16;
/// Verdicts are forgotten once there are this many more than twice the users, because most are then of hashes that are gone.
const SPARE_VERDICTS: usize = 1024;

/// Holds what is known of one hash, so that no password is tested against it twice.
#[derive(Default)]
struct TestedPasswords {
    right: Option<Fingerprint>,
    wrong: VecDeque<Fingerprint>,
}

pub(super) struct Attempt {
    source: LoginSource,
    pub password: Fingerprint,
}

pub(super) struct Passwords {
    /// The key is the hash. Each entry is locked while a password is tested against it.
    tested: Mutex<HashMap<Name, Arc<tokio::sync::Mutex<TestedPasswords>>>>,
    /// Makes fingerprints useless outside this process, and comparing them safe to time.
    pepper: [u8; 32],
    hashing: Arc<Semaphore>,
    failed_logins: Mutex<FailedLogins>,
}

impl Passwords {
    pub fn new() -> Self {
        let mut pepper = [0; 32];
        OsRng.fill_bytes(&mut pepper);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            tested: Mutex::default(),
            pepper,
            hashing: Arc::new(Semaphore::new((cores / 2).clamp(1, 8))),
            failed_logins: Mutex::new(FailedLogins::new(usize::MAX)),
        }
    }

    pub fn set_max_failures(&self, max: u32) {
        self.failed_logins.lock().set_max(max as usize);
    }

    pub fn begin(&self, address: IpAddr, name: &str, password: &[u8]) -> Result<Attempt, LoginError> {
        let source = LoginSource { address, user: self.fingerprint(name.as_bytes()) };
        self.check_failed_logins(source)?;
        Ok(Attempt { source, password: self.fingerprint(password) })
    }

    pub async fn fail(&self, attempt: Attempt, user_exists: bool) -> LoginError {
        self.failed_logins.lock().count(attempt.source, attempt.password, user_exists);
        if self.failed_logins.lock().is_guessing(attempt.source.address) {
            tokio::time::sleep(GUESSING_DELAY).await;
        }
        LoginError::WrongPassword
    }

    pub async fn matches(
        &self,
        attempt: &Attempt,
        secret: &Secret,
        password: Vec<u8>,
        directory: &Directory,
    ) -> Result<bool, LoginError> {
        match secret {
            Secret::None => Ok(false),
            Secret::Password(expected) => Ok(self.fingerprint(expected.as_bytes()) == attempt.password),
            Secret::Hash(hash) => match PasswordHash::parse(hash).filter(PasswordHash::is_cheap) {
                Some(hash) => Ok(hash.matches(&password)),
                None => self.matches_costly_hash(attempt, hash, password, directory.user_count()).await,
            },
        }
    }

    /// The verdict is kept even if the client has gone by then, for it will be back.
    async fn matches_costly_hash(
        &self,
        attempt: &Attempt,
        hash: &Name,
        password: Vec<u8>,
        user_count: usize,
    ) -> Result<bool, LoginError> {
        let tested = {
            let mut all = self.tested.lock();
            if all.len() > 2 * user_count + SPARE_VERDICTS {
                all.clear();
            }
            all.entry(hash.clone()).or_default().clone()
        };
        let mut tested = tested.lock_owned().await;
        self.check_failed_logins(attempt.source)?;
        let offered = attempt.password;
        if tested.right.is_some() || tested.wrong.contains(&offered) {
            return Ok(tested.right == Some(offered));
        }
        let hash = hash.clone();
        let verifying = self.in_turn(move || {
            if PasswordHash::parse(&hash).is_some_and(|hash| hash.matches(&password)) {
                tested.right = Some(offered);
            } else {
                tested.wrong.truncate(WRONG_PASSWORDS_KEPT - 1);
                tested.wrong.push_front(offered);
            }
            tested.right.is_some()
        });
        Ok(verifying.await.unwrap_or(false))
    }

    pub async fn hash(&self, password: Vec<u8>) -> Option<String> {
        self.in_turn(move || hash_password(&password).ok()).await?
    }

    async fn in_turn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let permit = self.hashing.clone().acquire_owned().await;
        let working = tokio::task::spawn_blocking(move || {
            let _held = permit;
            work()
        });
        working.await.ok()
    }

    fn check_failed_logins(&self, source: LoginSource) -> Result<(), LoginError> {
        if self.failed_logins.lock().is_over_limit(source) { Err(LoginError::TooManyFailures) } else { Ok(()) }
    }

    fn fingerprint(&self, secret: &[u8]) -> Fingerprint {
        Blake2s256::new().chain_update(self.pepper).chain_update(secret).finalize().into()
    }
}
