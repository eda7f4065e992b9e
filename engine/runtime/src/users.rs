//! The configured users and their secrets.

use std::collections::{HashMap, HashSet};

use argon2::password_hash::SaltString;
use argon2::password_hash::rand_core::OsRng;
use argon2::{Argon2, PasswordHash, PasswordHasher};
use lanemq_core::Name;

#[derive(Clone, Debug, Default)]
pub struct Users {
    pub secrets: HashMap<Name, Secret>,
    pub admins: HashSet<Name>,
    pub allow_anonymous: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Secret {
    Password(String),
    /// The text is an Argon2 hash in the PHC form.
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
