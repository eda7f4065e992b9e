//! The configured users and their secrets.

use std::collections::{HashMap, HashSet};

use lanemq_core::Name;

use crate::password_hash::PasswordHash;

#[derive(Clone, Debug, Default)]
pub struct Users {
    pub secrets: HashMap<Name, Secret>,
    pub admins: HashSet<Name>,
    pub allow_anonymous: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Secret {
    Password(String),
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
        PasswordHash::parse(text).map(|_| Self::Hash(text.into()))
    }
}
