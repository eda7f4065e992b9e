//! The forms of a stored password: our own, and those that users bring from other brokers.

use std::num::NonZeroU32;

use argon2::password_hash::SaltString;
use argon2::password_hash::rand_core::OsRng;
use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{self, SHA256, SHA512};
use aws_lc_rs::pbkdf2::{self, PBKDF2_HMAC_SHA512};
use base64::prelude::{BASE64_STANDARD, Engine};

const RABBITMQ_SALT_BYTES: usize = 4;
/// Mosquitto takes 101. This many cost less than a TLS handshake does.
const MAX_CHEAP_ITERATIONS: u32 = 128;

pub(crate) enum PasswordHash<'a> {
    Argon2(Box<argon2::PasswordHash<'a>>),
    Bcrypt(&'a str),
    /// This is Mosquitto's `$7$`.
    Pbkdf2 {
        iterations: NonZeroU32,
        salt: Vec<u8>,
        hash: Vec<u8>,
    },
    /// Mosquitto's `$6$` has its salt after the password, and RabbitMQ's hashes have it before.
    Salted {
        algorithm: &'static digest::Algorithm,
        before: Vec<u8>,
        after: Vec<u8>,
        hash: Vec<u8>,
    },
}

impl<'a> PasswordHash<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let decode = |text: &str| BASE64_STANDARD.decode(text).ok();
        let sha512 = |text| decode(text).filter(|hash| hash.len() == SHA512.output_len());
        match text.split('$').collect::<Vec<_>>()[..] {
            ["", "6", salt, hash] => {
                Some(Self::Salted { algorithm: &SHA512, before: Vec::new(), after: decode(salt)?, hash: sha512(hash)? })
            }
            ["", "7", iterations, salt, hash] => {
                Some(Self::Pbkdf2 { iterations: iterations.parse().ok()?, salt: decode(salt)?, hash: sha512(hash)? })
            }
            ["", "2a" | "2b" | "2y", ..] => {
                let cost = text.parse::<bcrypt::HashParts>().ok()?.get_cost();
                (4..=31).contains(&cost).then_some(Self::Bcrypt(text))
            }
            [salt_and_hash] => {
                let mut before = decode(salt_and_hash)?;
                let length = before.len().checked_sub(RABBITMQ_SALT_BYTES)?;
                let algorithm = [&SHA256, &SHA512].into_iter().find(|algorithm| algorithm.output_len() == length)?;
                let hash = before.split_off(RABBITMQ_SALT_BYTES);
                Some(Self::Salted { algorithm, before, after: Vec::new(), hash })
            }
            _ => {
                let hash = argon2::PasswordHash::new(text).ok()?;
                let is_usable =
                    argon2::Algorithm::try_from(hash.algorithm).is_ok() && argon2::Params::try_from(&hash).is_ok();
                (is_usable && hash.hash.is_some()).then(|| Self::Argon2(Box::new(hash)))
            }
        }
    }

    /// Handing such a hash to another thread would cost about as much as working it out.
    pub fn is_cheap(&self) -> bool {
        match self {
            Self::Argon2(_) | Self::Bcrypt(_) => false,
            Self::Pbkdf2 { iterations, .. } => iterations.get() <= MAX_CHEAP_ITERATIONS,
            Self::Salted { .. } => true,
        }
    }

    pub fn matches(&self, password: &[u8]) -> bool {
        match self {
            Self::Argon2(hash) => Argon2::default().verify_password(password, hash).is_ok(),
            Self::Bcrypt(hash) => bcrypt::verify(password, hash).unwrap_or(false),
            Self::Pbkdf2 { iterations, salt, hash } => {
                pbkdf2::verify(PBKDF2_HMAC_SHA512, *iterations, salt, password, hash).is_ok()
            }
            Self::Salted { algorithm, before, after, hash } => {
                let offered = digest::digest(algorithm, &[before, password, after].concat());
                verify_slices_are_equal(offered.as_ref(), hash).is_ok()
            }
        }
    }
}

pub fn is_password_hash(text: &str) -> bool {
    PasswordHash::parse(text).is_some()
}

pub fn hash_password(password: &[u8]) -> Result<String, argon2::password_hash::Error> {
    Ok(Argon2::default().hash_password(password, &SaltString::generate(OsRng))?.to_string())
}
