//! Authenticates clients. The core decides what they may do.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use argon2::password_hash::rand_core::{OsRng, RngCore};
use blake2::{Blake2s256, Digest};
use hashbrown::HashMap;
use lanemq_core::Name;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;

use crate::failed_logins::{FailedLogins, Fingerprint, LoginSource};
use crate::password_hash::PasswordHash;
use crate::{Peer, Secret, Users, log_limit};

/// An address that guesses across many users waits this long for each refusal.
const GUESSING_DELAY: Duration = Duration::from_secs(1);
/// Devices that share a user may each have another of its old passwords.
const WRONG_PASSWORDS_KEPT: usize = 16;

#[derive(Default)]
pub enum Credentials {
    #[default]
    None,
    Password(Name, Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("this broker takes no anonymous clients: give a user and a password")]
    Anonymous,
    #[error("wrong user or password")]
    WrongPassword,
    #[error("the certificate's common name is not a user of this broker")]
    UnknownCertificate,
    #[error("more than limits.failed_logins within a minute: wait, and try again")]
    TooManyFailures,
}

/// Holds what is known of one hash, so that no password is tested against it twice.
#[derive(Default)]
struct TestedPasswords {
    right: Option<Fingerprint>,
    wrong: VecDeque<Fingerprint>,
}

pub(crate) struct Logins {
    users: RwLock<Arc<Users>>,
    /// The key is the hash. Each entry is locked while a password is tested against it.
    tested: Mutex<HashMap<String, Arc<tokio::sync::Mutex<TestedPasswords>>>>,
    /// Makes fingerprints useless outside this process, and comparing them safe to time.
    pepper: [u8; 32],
    hashing: Arc<Semaphore>,
    failed_logins: Mutex<FailedLogins>,
}

impl Logins {
    pub fn new(users: Users, max_failures: u32) -> Self {
        let mut pepper = [0; 32];
        OsRng.fill_bytes(&mut pepper);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            users: RwLock::new(Arc::new(users)),
            tested: Mutex::default(),
            pepper,
            hashing: Arc::new(Semaphore::new((cores / 2).clamp(1, 8))),
            failed_logins: Mutex::new(FailedLogins::new(max_failures as usize)),
        }
    }

    pub fn users(&self) -> Arc<Users> {
        self.users.read().clone()
    }

    /// Returns the users whose clients have to log in again, where `None` stands for the anonymous ones.
    pub fn replace(&self, users: Users) -> Vec<Option<Name>> {
        let new = Arc::new(users);
        let old = std::mem::replace(&mut *self.users.write(), new.clone());
        let mut logged_out = Vec::new();
        for (name, secret) in &old.secrets {
            if new.secrets.get(name) == Some(secret) {
                continue;
            }
            if let Secret::Hash(hash) = secret {
                self.tested.lock().remove(hash);
            }
            logged_out.push(Some(name.clone()));
        }
        if !new.allow_anonymous {
            logged_out.push(None);
        }
        logged_out
    }

    pub async fn check(&self, peer: &Peer, credentials: Credentials) -> Result<Option<Name>, LoginError> {
        let name = if let Credentials::Password(name, _) = &credentials { Some(name.clone()) } else { None };
        let result = self.identify(peer, credentials).await;
        // Browsers and TCP clients are asked for a name only after they have come without one.
        if let Err(error @ (LoginError::WrongPassword | LoginError::UnknownCertificate | LoginError::TooManyFailures)) =
            result
            && log_limit::LOGINS.allows()
        {
            let user = peer.external_user.as_ref().or(name.as_ref()).map(|name| log_limit::shortened(name));
            tracing::warn!(user, peer = %peer.address, cause = error.to_string(), "refusing a login");
        }
        result
    }

    async fn identify(&self, peer: &Peer, credentials: Credentials) -> Result<Option<Name>, LoginError> {
        let users = self.users();
        match (&peer.external_user, credentials) {
            (Some(name), _) if users.secrets.is_empty() || users.secrets.contains_key(name) => Ok(Some(name.clone())),
            (Some(_), _) => Err(LoginError::UnknownCertificate),
            (None, Credentials::Password(name, password)) if !users.secrets.is_empty() => {
                self.check_password(&users, peer.address.ip(), &name, password).await?;
                // The users may have been reloaded while the hash was worked out.
                let is_current = self.users().secrets.get(&name) == users.secrets.get(&name);
                if is_current { Ok(Some(name)) } else { Err(LoginError::WrongPassword) }
            }
            (None, _) if users.allow_anonymous => Ok(None),
            (None, _) => Err(LoginError::Anonymous),
        }
    }

    async fn check_password(
        &self,
        users: &Users,
        from: IpAddr,
        name: &Name,
        password: Vec<u8>,
    ) -> Result<(), LoginError> {
        let source = LoginSource { address: from, user: self.fingerprint(name.as_bytes()) };
        self.check_failed_logins(source)?;
        let offered = self.fingerprint(&password);
        let secret = users.secrets.get(name);
        let is_right = match secret {
            Some(Secret::Password(expected)) => self.fingerprint(expected.as_bytes()) == offered,
            Some(Secret::Hash(hash)) => self.matches_hash(hash, password, offered, source).await?,
            Some(Secret::None) | None => false,
        };
        if is_right {
            return Ok(());
        }
        self.failed_logins.lock().count(source, offered, secret.is_some());
        if self.failed_logins.lock().is_guessing(from) {
            tokio::time::sleep(GUESSING_DELAY).await;
        }
        Err(LoginError::WrongPassword)
    }

    /// The verdict is kept even if the client has gone by then, for it will be back.
    async fn matches_hash(
        &self,
        hash: &str,
        password: Vec<u8>,
        offered: Fingerprint,
        source: LoginSource,
    ) -> Result<bool, LoginError> {
        let tested = self.tested.lock().entry_ref(hash).or_default().clone();
        let mut tested = tested.lock_owned().await;
        self.check_failed_logins(source)?;
        if tested.right.is_some() || tested.wrong.contains(&offered) {
            return Ok(tested.right == Some(offered));
        }
        let permit = self.hashing.clone().acquire_owned().await;
        let hash = hash.to_owned();
        let verifying = tokio::task::spawn_blocking(move || {
            let _held = permit;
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

    fn check_failed_logins(&self, source: LoginSource) -> Result<(), LoginError> {
        if self.failed_logins.lock().is_over_limit(source) { Err(LoginError::TooManyFailures) } else { Ok(()) }
    }

    fn fingerprint(&self, secret: &[u8]) -> Fingerprint {
        Blake2s256::new().chain_update(self.pepper).chain_update(secret).finalize().into()
    }
}
