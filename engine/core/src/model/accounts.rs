//! Users and roles, and what follows from them for one client. The core and the check of a login both ask here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ANONYMOUS, Grant, Identity, LoginError, Name, Principal, Proof, Rights};

pub const DEFAULT_NAMESPACE: &str = "default";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AccountKind {
    User,
    Role,
}

impl AccountKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Role => "role",
        }
    }
}

/// Stands for a user or a role.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// These are its keys as JSON, without its name and its secret.
    pub keys: Name,
    pub secret: Secret,
    pub roles: Vec<Name>,
    /// Its grant holds only there. A role without one goes by its user's.
    pub namespace: Option<Name>,
    pub is_disabled: bool,
    pub grant: Arc<Grant>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Secret {
    /// Only the file has these.
    Password(Name),
    Hash(Name),
    /// Somebody else vouches for the user, such as a CA.
    #[default]
    None,
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret")
    }
}

/// A user or a role from the API, as the store keeps it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredAccount {
    pub keys: Name,
    pub secret: Secret,
}

/// Reads the keys of a user or a role that came through the API.
pub type ReadAccount = fn(AccountKind, &str) -> Result<Account, String>;

/// What the configuration file says about who may come in.
#[derive(Clone, Debug)]
pub struct Access {
    pub users: BTreeMap<Name, Arc<Account>>,
    pub roles: BTreeMap<Name, Arc<Account>>,
    /// Unless it is given, nameless clients get in while the broker is open.
    pub anonymous: Option<bool>,
    /// These tell one `[auth.jwt]` or `[auth.http]` from another, so that a login ends with the trust that it rests on.
    pub tokens: Option<Name>,
    pub service: Option<Name>,
    pub has_default_roles: bool,
    /// The default namespace is not among these.
    pub namespaces: BTreeSet<Name>,
    pub read_account: ReadAccount,
}

impl Default for Access {
    fn default() -> Self {
        Self {
            users: BTreeMap::new(),
            roles: BTreeMap::new(),
            anonymous: None,
            tokens: None,
            service: None,
            has_default_roles: false,
            namespaces: BTreeSet::new(),
            read_account: |_, _| Ok(Account::default()),
        }
    }
}

impl Access {
    pub fn of_kind(&self, kind: AccountKind) -> &BTreeMap<Name, Arc<Account>> {
        match kind {
            AccountKind::User => &self.users,
            AccountKind::Role => &self.roles,
        }
    }

    pub fn check_namespace(&self, name: &str) -> Result<(), String> {
        if name == DEFAULT_NAMESPACE || self.namespaces.contains(name) {
            return Ok(());
        }
        Err(format!("there is no namespace {name:?}: add it under [[namespaces]]"))
    }

    /// Whether the file has no way to tell one client from another.
    pub fn is_open(&self) -> bool {
        self.users.is_empty() && self.tokens.is_none() && self.service.is_none() && !self.has_default_roles
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.users, &self.roles, self.anonymous) == (&other.users, &other.roles, other.anonymous)
            && (&self.tokens, &self.service) == (&other.tokens, &other.service)
            && self.has_default_roles == other.has_default_roles
    }

    /// One whose keys can no longer be read is disabled, and can still be replaced or deleted.
    pub fn read_stored(&self, kind: AccountKind, stored: &StoredAccount) -> Account {
        let read = (self.read_account)(kind, &stored.keys);
        let account = read.unwrap_or_else(|_| Account { is_disabled: true, ..Account::default() });
        Account { keys: stored.keys.clone(), secret: stored.secret.clone(), ..account }
    }
}

/// The users and roles that another namespace has stored.
pub trait SharedAccounts: std::fmt::Debug + Send + Sync {
    fn get(&self, kind: AccountKind, name: &str) -> Option<Arc<Account>>;

    fn has_users(&self) -> bool;
}

/// Says where a client may go.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reach {
    /// It lands here unless it names another.
    pub home: Name,
    pub others: Vec<Name>,
    pub is_everywhere: bool,
}

impl Reach {
    pub fn includes(&self, namespace: &str) -> bool {
        self.is_everywhere || self.home == namespace || self.others.iter().any(|other| other == namespace)
    }
}

/// The accounts of the file together with those of the store.
pub trait Accounts {
    fn file(&self) -> &Access;

    fn stored(&self, kind: AccountKind, name: &str) -> Option<Arc<Account>>;

    fn has_stored_users(&self) -> bool;

    fn find(&self, kind: AccountKind, name: &str) -> Option<Arc<Account>> {
        self.file().of_kind(kind).get(name).cloned().or_else(|| self.stored(kind, name))
    }

    /// Everyone who gets in may then do everything.
    fn is_open(&self) -> bool {
        self.file().is_open() && !self.has_stored_users()
    }

    /// Checks that a client which has proved this much may be here now.
    fn check(&self, identity: &Identity) -> Result<(), LoginError> {
        let file = self.file();
        let account = self.find(AccountKind::User, identity.user.as_deref().unwrap_or(ANONYMOUS));
        let secret = account.as_ref().map_or(&Secret::None, |account| &account.secret);
        let refusal = match &identity.proof {
            Proof::None if !file.anonymous.unwrap_or_else(|| self.is_open()) => LoginError::Anonymous,
            Proof::Password(proved) if proved != secret => LoginError::WrongPassword,
            Proof::Certificate if account.is_none() && identity.roles.is_none() && !self.is_open() => {
                LoginError::UnknownCertificate
            }
            Proof::Token { terms, .. } if file.tokens.as_ref() != Some(terms) => {
                LoginError::Token("its issuer and audience are no longer trusted")
            }
            Proof::Token { .. } if *secret != Secret::None => LoginError::Token("its user has a password of its own"),
            Proof::Service(terms) if file.service.as_ref() != Some(terms) || *secret != Secret::None => {
                LoginError::WrongPassword
            }
            // Otherwise whoever can choose a name at the issuer, or for a device, could choose an operator's.
            _ if identity.roles.is_some() && self.is_reserved(identity.user.as_ref()) => LoginError::ReservedName,
            _ if account.is_some_and(|account| account.is_disabled) => LoginError::Disabled,
            _ => return Ok(()),
        };
        Err(refusal)
    }

    fn is_reserved(&self, user: Option<&Name>) -> bool {
        let own = self.rights_where(&Principal { user: user.cloned(), ..Principal::default() }, &|_| true);
        user.is_some_and(|user| user == ANONYMOUS) || own.is_admin() || own.is_monitor()
    }

    fn reach_of(&self, identity: &Identity) -> Reach {
        let account = self.find(AccountKind::User, identity.user.as_deref().unwrap_or(ANONYMOUS));
        let roles =
            account.iter().flat_map(|account| &account.roles).chain(identity.roles.iter().flat_map(|it| it.iter()));
        let roles = roles.filter_map(|role| self.find(AccountKind::Role, role)).filter(|role| !role.is_disabled);
        let others: Vec<_> = roles.filter_map(|role| role.namespace.clone()).collect();
        let own = account.as_ref().and_then(|account| account.namespace.as_ref());
        // A client that is in no list of users has only its roles to say where it belongs.
        let home = own.or(identity.namespace.as_ref()).or(others.first().filter(|_| account.is_none()));
        let on_broker = self.rights_on_broker(&identity.principal(None));
        Reach {
            home: home.cloned().unwrap_or(Name::new_static(DEFAULT_NAMESPACE)),
            others,
            is_everywhere: self.is_open() || on_broker.is_admin() || on_broker.is_monitor(),
        }
    }

    fn rights_in(&self, namespace: &str, principal: &Principal) -> Rights {
        self.rights_where(principal, &|only| only.is_none_or(|only| only == namespace))
    }

    /// These rights are tied to no namespace, so they also reach users, the cluster and the configuration.
    fn rights_on_broker(&self, principal: &Principal) -> Rights {
        self.rights_where(principal, &|only| only.is_none())
    }

    /// `counts` gets the namespace that each grant is tied to. A role that does not exist grants nothing.
    fn rights_where(&self, principal: &Principal, counts: &dyn Fn(Option<&Name>) -> bool) -> Rights {
        let user = principal.user.clone().unwrap_or(Name::new_static(ANONYMOUS));
        let account = self.find(AccountKind::User, &user);
        let home = account.as_ref().and_then(|account| account.namespace.as_ref());
        let grant = |of: &Account| counts(of.namespace.as_ref().or(home)).then(|| of.grant.clone());
        let own_roles = account.iter().flat_map(|account| &account.roles);
        let roles = own_roles.chain(principal.roles.iter().flat_map(|roles| roles.iter()));
        let roles = roles.filter_map(|role| grant(&*self.find(AccountKind::Role, role)?)).collect();
        let own = account
            .as_deref()
            .map(|account| grant(account).unwrap_or_else(|| Arc::new(account.grant.only_restrictions())));
        Rights::new(own, roles, user, principal.client.as_ref())
    }
}
