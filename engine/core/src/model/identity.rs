//! Who a client is, and how it has shown that.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fixed_text::{self, FixedText};
use super::{Name, Protocol, Secret};

/// A listener, a token or a service has given these roles. Their user need not be listed anywhere.
pub type Roles = Option<Arc<Vec<Name>>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// This is `None` for a nameless client.
    pub user: Option<Name>,
    pub roles: Roles,
    pub proof: Proof,
    /// Its listener has named this one.
    pub namespace: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Proof {
    #[default]
    None,
    /// Its password has matched this.
    Password(Secret),
    /// A raw listener's `user` counts as one too.
    Certificate,
    /// The terms are those of [`Access`](super::Access) at the login. The time counts from the Unix epoch.
    Token {
        terms: Name,
        expires_at_ms: u64,
    },
    Service(Name),
}

/// Holds all that rights depend on. A session or a subscription keeps it while its client is away.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Principal {
    pub user: Option<Name>,
    pub roles: Roles,
    /// This is what `{client}` stands for.
    pub client: Option<Name>,
}

impl Identity {
    pub fn principal(&self, client: Option<Name>) -> Principal {
        Principal { user: self.user.clone(), roles: self.roles.clone(), client }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogIn {
    pub identity: Identity,
    /// A client that takes over its own earlier connection, by this id, does not count twice.
    pub client: Option<(Protocol, Name)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum LoginError {
    #[error("this broker takes no anonymous clients: give a user and a password")]
    Anonymous,
    #[error("wrong user or password")]
    WrongPassword,
    #[error("the certificate's common name is not a user of this broker")]
    UnknownCertificate,
    #[error("more than limits.failed_logins within a minute: wait, and try again")]
    TooManyFailures,
    #[error("the user is disabled")]
    Disabled,
    #[error("the token is refused: {0}")]
    Token(#[serde(with = "fixed_text")] FixedText),
    #[error("the login cannot be checked now, because {0}: try again")]
    Unavailable(#[serde(with = "fixed_text")] FixedText),
    #[error("the user's max_connections is {0}: close a connection, or raise it")]
    TooManyConnections(u32),
    #[error("what this client has sent before is still being read, at its max_rate or max_byte_rate: try again")]
    OverRate,
    #[error("the name is that of an admin, a monitor or \"anonymous\", which nobody else can vouch for")]
    ReservedName,
    #[error("there is no such namespace, or the user has no rights in it")]
    NotInNamespace,
    #[error("the namespace's limits.connections is {0}: close a connection, or raise it")]
    NamespaceFull(u32),
}

impl LoginError {
    /// The metrics count failed logins by this.
    pub fn cause(self) -> &'static str {
        match self {
            Self::Anonymous => "anonymous",
            Self::WrongPassword => "password",
            Self::UnknownCertificate => "certificate",
            Self::TooManyFailures => "guessing",
            Self::Disabled => "disabled",
            Self::Token(_) => "token",
            Self::Unavailable(_) => "unavailable",
            Self::TooManyConnections(_) | Self::OverRate | Self::NamespaceFull(_) => "quota",
            Self::NotInNamespace => "namespace",
            Self::ReservedName => "name",
        }
    }

    pub const CAUSES: [&str; 10] = [
        "anonymous",
        "password",
        "certificate",
        "guessing",
        "disabled",
        "token",
        "unavailable",
        "quota",
        "name",
        "namespace",
    ];
}
