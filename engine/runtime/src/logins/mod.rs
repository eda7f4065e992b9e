//! Finds out who a client is. The core decides what it may do.

mod directory;
mod failures;
mod keys;
mod password_hash;
mod passwords;
mod service;
mod shared;
mod tokens;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lanemq_core::{Access, AccountKind, Accounts, Identity, LoginError, Name, Proof, Reach, Secret};
use lanemq_store::StoredAccounts;
use parking_lot::RwLock;
use prometheus::{IntCounterVec, Opts};
use serde::{Deserialize, Serialize};

pub use directory::Directory;
pub use keys::{KeySource, check_key_file};
pub use password_hash::{hash_password, is_password_hash};
use passwords::Passwords;
use service::Service;
use shared::Changes;
pub(crate) use shared::SharedDirectory;
pub use tokens::TokenConfig;
use tokens::Tokens;

use crate::WebAddress;
use crate::{Peer, log_limit};

#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Credentials {
    #[default]
    None,
    Password(Name, Vec<u8>),
}

impl Credentials {
    /// A token needs no name beside it.
    pub fn new(user: &str, password: &[u8]) -> Self {
        if user.is_empty() && password.is_empty() { Self::None } else { Self::Password(user.into(), password.into()) }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LoginRequest {
    pub peer: Peer,
    /// This is the id that the client has given itself, or else empty.
    pub client: Name,
    pub credentials: Credentials,
    /// The client's node must not be open to all, even if the leader is.
    pub expects_users: bool,
}

/// A gateway has no users of its own, so the leader also says what the API has to know.
#[derive(Clone, Serialize, Deserialize)]
pub struct Admitted {
    pub identity: Identity,
    pub reach: Reach,
    /// The broker has no users, so everybody may do everything.
    pub is_open: bool,
    /// These two are about the whole broker.
    pub is_admin: bool,
    pub is_monitor: bool,
    /// These two are about the whole broker or any one namespace.
    pub is_admin_somewhere: bool,
    pub is_monitor_somewhere: bool,
}

/// Says who else is asked about a login.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuthConfig {
    pub jwt: Option<TokenConfig>,
    pub http: Option<WebAddress>,
    /// This is a gateway that other machines can reach, and it lists no users.
    pub needs_leaders_users: bool,
}

#[derive(Clone, Default)]
struct Sources {
    directory: Directory,
    tokens: Option<Arc<Tokens>>,
    service: Option<Arc<Service>>,
    needs_leaders_users: bool,
    has_store: bool,
}

pub(crate) struct Logins {
    sources: RwLock<Sources>,
    passwords: Passwords,
    /// A gateway without a leader goes by this.
    was_leader_open: AtomicBool,
    pub refused: IntCounterVec,
    pub changes: Arc<Changes>,
}

impl Logins {
    pub fn new() -> prometheus::Result<Self> {
        let options = Opts::new("lanemq_failed_logins_total", "Logins that this node has refused.");
        let refused = IntCounterVec::new(options, &["cause"])?;
        for cause in LoginError::CAUSES {
            refused.with_label_values(&[cause]);
        }
        Ok(Self {
            sources: RwLock::default(),
            passwords: Passwords::new(),
            was_leader_open: AtomicBool::new(false),
            refused,
            changes: Arc::default(),
        })
    }

    /// It needs a tokio runtime. Keys and verdicts are kept as long as their source is the same.
    pub fn configure(&self, file: Arc<Access>, auth: &AuthConfig, max_failures: u32) {
        self.passwords.set_max_failures(max_failures);
        let sources = &mut *self.sources.write();
        sources.directory.file = file;
        sources.needs_leaders_users = auth.needs_leaders_users;
        if sources.tokens.as_ref().map(|tokens| tokens.config()) != auth.jwt.as_ref() {
            sources.tokens = auth.jwt.clone().map(|config| Arc::new(Tokens::start(config)));
        }
        if sources.service.as_ref().map(|service| service.address()) != auth.http.as_ref() {
            sources.service = auth.http.clone().map(|address| Arc::new(Service::new(address)));
        }
    }

    pub fn use_store(&self, stored: StoredAccounts) {
        let (changes, had_users) = (self.changes.clone(), AtomicBool::new(stored.count(AccountKind::User) > 0));
        stored.watch(Box::new(move |kind, name| {
            // The first user shuts out everybody else.
            let is_one_user = kind == AccountKind::User && had_users.swap(true, Relaxed);
            changes.add(is_one_user.then(|| name.clone()));
        }));
        let mut sources = self.sources.write();
        sources.directory.stored = stored;
        sources.has_store = true;
    }

    pub fn has_store(&self) -> bool {
        self.sources.read().has_store
    }

    pub fn directory(&self) -> Directory {
        self.sources.read().directory.clone()
    }

    pub async fn hash(&self, password: Vec<u8>) -> Option<String> {
        self.passwords.hash(password).await
    }

    pub fn expects_users(&self) -> bool {
        let sources = self.sources.read();
        sources.needs_leaders_users || !sources.directory.is_open()
    }

    pub fn note_leader_is_open(&self, is_open: bool) {
        self.was_leader_open.store(is_open, Relaxed);
    }

    pub fn was_leader_open(&self) -> bool {
        self.was_leader_open.load(Relaxed)
    }

    pub async fn admit(&self, request: LoginRequest) -> Result<Admitted, LoginError> {
        let LoginRequest { peer, client, credentials, expects_users } = request;
        if expects_users && self.directory().is_open() {
            let cause = "its node has users or can be reached from outside, and the cluster's leader has no users";
            let error = LoginError::Unavailable(cause);
            self.note_refusal(&peer, None, error);
            return Err(error);
        }
        let identity = self.check(&peer, &client, credentials).await?;
        let directory = self.directory();
        let rights = directory.rights_on_broker(&identity.principal(None));
        let (reach, principal) = (directory.reach_of(&identity), identity.principal(None));
        let namespaces = std::iter::once(&reach.home).chain(&reach.others);
        let own_rights: Vec<_> = namespaces.map(|namespace| directory.rights_in(namespace, &principal)).collect();
        Ok(Admitted {
            is_admin_somewhere: rights.is_admin() || own_rights.iter().any(|rights| rights.is_admin()),
            is_monitor_somewhere: rights.is_monitor() || own_rights.iter().any(|rights| rights.is_monitor()),
            reach,
            identity,
            is_open: directory.is_open(),
            is_admin: rights.is_admin(),
            is_monitor: rights.is_monitor(),
        })
    }

    async fn check(&self, peer: &Peer, client: &str, credentials: Credentials) -> Result<Identity, LoginError> {
        let name = if let Credentials::Password(name, _) = &credentials { Some(name.clone()) } else { None };
        let identity = self.identify(peer, client, credentials).await;
        let identity = identity.map(|identity| Identity { namespace: peer.namespace.clone(), ..identity });
        // The users may have changed while a hash was worked out.
        let result = identity.and_then(|identity| self.directory().check(&identity).map(|()| identity));
        if let Err(error) = result {
            self.note_refusal(
                peer,
                name.as_ref().filter(|name| !name.is_empty()).or(peer.external_user.as_ref()),
                error,
            );
        }
        result
    }

    pub fn note_refusal(&self, peer: &Peer, user: Option<&Name>, error: LoginError) {
        self.refused.with_label_values(&[error.cause()]).inc();
        // Browsers and TCP clients are asked for a name only after they have come without one.
        if error != LoginError::Anonymous && log_limit::LOGINS.allows() {
            let user = user.map(|name| log_limit::shortened(name));
            tracing::warn!(user, peer = %peer.address, cause = error.to_string(), "refusing a login");
        }
    }

    async fn identify(&self, peer: &Peer, client: &str, credentials: Credentials) -> Result<Identity, LoginError> {
        let sources = self.sources.read().clone();
        let directory = &sources.directory;
        let (name, password) = match credentials {
            Credentials::Password(name, password) if !directory.is_open() => (name, password),
            _ => Default::default(),
        };
        let account = directory.find(AccountKind::User, &name);
        let secret = account.as_ref().map_or(&Secret::None, |account| &account.secret);
        let tokens = sources.tokens.as_ref().filter(|_| tokens::is_token(&password));

        if let Some(common_name) = &peer.external_user {
            // A whole fleet may share one certificate, and then it names no user.
            let has_other_proof = peer.default_role.is_none() && (tokens.is_some() || !name.is_empty());
            if !has_other_proof || directory.find(AccountKind::User, common_name).is_some() {
                let roles = peer.default_role.clone().map(|role| Arc::new(vec![role]));
                return Ok(Identity {
                    user: Some(common_name.clone()),
                    roles,
                    proof: Proof::Certificate,
                    namespace: None,
                });
            }
        }
        if let Some(tokens) = tokens {
            return tokens.verify(&password, directory).await;
        }
        if name.is_empty() {
            return Ok(Identity::default());
        }
        let attempt = self.passwords.begin(peer.address.ip(), &name, &password)?;
        let verdict = match &sources.service {
            Some(service) if *secret == Secret::None => {
                let question =
                    service::Question { user: &name, password: &password, client, address: peer.address.ip() };
                service.ask(question, attempt.password, directory).await?
            }
            _ => self.passwords.matches(&attempt, secret, password, directory).await?.then(|| Identity {
                user: Some(name.clone()),
                proof: Proof::Password(secret.clone()),
                ..Identity::default()
            }),
        };
        match verdict {
            Some(identity) => Ok(identity),
            None => Err(self.passwords.fail(attempt, account.is_some()).await),
        }
    }
}
