//! The keys that sign tokens, followed as their issuer rotates them.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hyper::header::CACHE_CONTROL;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::web::{self, WebAddress, WebClient};
use crate::without_bom;

/// However many tokens name unknown keys, the issuer is asked no more often than this.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// A key that its issuer has withdrawn is trusted no longer than this.
const MAX_INTERVAL: Duration = Duration::from_secs(30);
/// The last keys are used for this long while the issuer is out of reach.
const MAX_AGE: Duration = Duration::from_secs(3600);
const MAX_KEYS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeySource {
    File(PathBuf),
    Url(WebAddress),
}

pub(super) struct Key {
    id: Option<String>,
    /// This is the one algorithm that it is for, if it names one.
    algorithm: Option<Result<Algorithm, ()>>,
    pub key: DecodingKey,
}

impl Key {
    /// A token chooses its algorithm, so only the key can say what is acceptable.
    pub fn is_for(&self, algorithm: Algorithm) -> bool {
        self.key.family() == algorithm.family() && self.algorithm.is_none_or(|own| own == Ok(algorithm))
    }

    pub fn is_named_by(&self, header: &Header) -> bool {
        header.kid.is_none() || self.id.is_none() || self.id == header.kid
    }
}

#[derive(Clone, Default)]
pub(super) struct KeySet {
    keys: Arc<Vec<Key>>,
    read_at: Option<Instant>,
    /// The last attempt began at this time, and has ended.
    tried_at: Option<Instant>,
    pub has_failed: bool,
}

impl KeySet {
    pub fn keys(&self) -> &[Key] {
        if self.read_at.is_some_and(|at| at.elapsed() < MAX_AGE) { &self.keys } else { &[] }
    }
}

pub(super) struct Keys {
    current: watch::Receiver<KeySet>,
    wanted: Arc<Notify>,
    following: AbortHandle,
}

/// Keys of a kind that is not for signatures are passed over. A secret key must not come from a place that others can read.
fn parse(text: &[u8], may_be_secret: bool) -> Result<Vec<Key>, String> {
    #[derive(Deserialize)]
    struct Listed {
        keys: Vec<Value>,
    }
    let listed: Listed = serde_json::from_slice(without_bom(text))
        .map_err(|_| "it is no JSON Web Key Set, which is an object with a list under \"keys\"")?;
    if listed.keys.len() > MAX_KEYS {
        return Err(format!("it has more than {MAX_KEYS} keys"));
    }
    let read = |listed| {
        let jwk: Jwk = serde_json::from_value(listed).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        let signs = jwk.common.public_key_use.is_none_or(|usage| usage == PublicKeyUse::Signature);
        let algorithm = jwk.common.key_algorithm.map(|algorithm| algorithm.to_string().parse().map_err(|_| ()));
        (signs && (may_be_secret || key.family() != AlgorithmFamily::Hmac)).then_some(Key {
            id: jwk.common.key_id,
            algorithm,
            key,
        })
    };
    Ok(listed.keys.into_iter().filter_map(read).collect())
}

fn read_file(path: &Path) -> Result<Vec<Key>, String> {
    let mut text = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(web::MAX_ANSWER_BYTES as u64).read_to_end(&mut text));
    read.map_err(|error| error.to_string())
        .and_then(|_| parse(&text, true))
        .map_err(|cause| format!("{path:?}: {cause}"))
}

pub fn check_key_file(path: &Path) -> Result<(), String> {
    if read_file(path)?.is_empty() { Err(format!("{path:?} has no key for signatures")) } else { Ok(()) }
}

/// Also returns when to ask again.
async fn fetch(client: &WebClient) -> Result<(Vec<Key>, Duration), String> {
    let answer = client.ask(None).await?;
    if !answer.status().is_success() {
        return Err(format!("it has answered {}", answer.status()));
    }
    let directives = answer.headers().get(CACHE_CONTROL).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let max_age = directives.split(',').find_map(|each| each.trim().strip_prefix("max-age=")?.parse().ok());
    Ok((parse(answer.body(), false)?, max_age.map_or(MAX_INTERVAL, Duration::from_secs).min(MAX_INTERVAL)))
}

async fn follow<F: Future<Output = Result<(Vec<Key>, Duration), String>>>(
    read: impl Fn() -> F,
    current: watch::Sender<KeySet>,
    wanted: Arc<Notify>,
) {
    loop {
        let mut set = current.borrow().clone();
        let had_failed = set.has_failed;
        set.tried_at = Some(Instant::now());
        let outcome = read().await;
        set.has_failed = outcome.is_err();
        let mut interval = MIN_INTERVAL;
        match outcome {
            Ok((keys, again_in)) => {
                if had_failed {
                    tracing::info!("the keys of auth.jwt.jwks can be read again");
                }
                (set.keys, set.read_at, interval) = (Arc::new(keys), set.tried_at, again_in);
            }
            Err(cause) if !had_failed => tracing::warn!(cause, "the keys of auth.jwt.jwks cannot be read"),
            Err(_) => {}
        }
        current.send_replace(set);
        sleep(MIN_INTERVAL).await;
        let _ = timeout(interval.saturating_sub(MIN_INTERVAL), wanted.notified()).await;
    }
}

impl Keys {
    pub fn start(source: KeySource) -> Self {
        let (sender, current) = watch::channel(KeySet::default());
        let wanted = Arc::new(Notify::new());
        let following = match source {
            KeySource::File(path) => {
                let read = move || std::future::ready(read_file(&path).map(|keys| (keys, MIN_INTERVAL)));
                tokio::spawn(follow(read, sender, wanted.clone()))
            }
            KeySource::Url(address) => {
                let client = Arc::new(WebClient::new(address));
                let read = move || {
                    let client = client.clone();
                    async move { fetch(&client).await.map_err(|cause| format!("{}: {cause}", client.address.for_the_log())) }
                };
                tokio::spawn(follow(read, sender, wanted.clone()))
            }
        };
        Self { current, wanted, following: following.abort_handle() }
    }

    pub fn current(&self) -> KeySet {
        self.current.borrow().clone()
    }

    /// Waits until the issuer has been asked once more. `None` if that takes too long.
    pub async fn refreshed(&self) -> Option<KeySet> {
        let (asked_at, mut sets) = (Instant::now(), self.current.clone());
        self.wanted.notify_one();
        let later = sets.wait_for(|set| set.tried_at.is_some_and(|at| at >= asked_at));
        Some(timeout(web::TIMEOUT, later).await.ok()?.ok()?.clone())
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        self.following.abort();
    }
}
