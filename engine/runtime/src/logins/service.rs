//! Asking the operator's own service whether a password is right.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use blake2::{Blake2s256, Digest};
use hashbrown::HashMap;
use hyper::StatusCode;
use lanemq_core::{Identity, LoginError, Name, Proof};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;

use super::Directory;
use super::failures::Fingerprint;
use crate::web::{self, WebAddress, WebClient};
use crate::{log_limit, without_bom};

const MAX_REQUESTS: usize = 64;
/// The verdicts are all forgotten this often.
const PERIOD: Duration = Duration::from_secs(30);
const MAX_VERDICTS: usize = 100_000;
const MAX_USER_BYTES: usize = 1024;

pub(super) struct Question<'a> {
    pub user: &'a Name,
    pub password: &'a [u8],
    pub client: &'a str,
    pub address: IpAddr,
}

/// An answer that says anything else, such as `"result": "deny"`, must not be taken for a yes.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Allowed {
    roles: Vec<String>,
}

pub(super) struct Service {
    client: WebClient,
    terms: Name,
    requests: Semaphore,
    /// Only a yes is kept, so that a user who has just been added gets in.
    verdicts: Mutex<(Instant, HashMap<Fingerprint, Identity>)>,
}

impl Service {
    pub fn new(address: WebAddress) -> Self {
        Self {
            terms: address.url.to_string().into(),
            client: WebClient::new(address),
            requests: Semaphore::new(MAX_REQUESTS),
            verdicts: Mutex::new((Instant::now(), HashMap::new())),
        }
    }

    pub fn address(&self) -> &WebAddress {
        &self.client.address
    }

    /// Returns `None` if the service says no. `password` is the fingerprint of the question's.
    pub async fn ask(
        &self,
        question: Question<'_>,
        password: Fingerprint,
        directory: &Directory,
    ) -> Result<Option<Identity>, LoginError> {
        let Question { user, client, address, .. } = question;
        let Some(text) = str::from_utf8(question.password).ok().filter(|_| user.len() <= MAX_USER_BYTES) else {
            return Ok(None);
        };
        let asked = Blake2s256::new().chain_update(password).chain_update(format!("{user:?} {client:?} {address}"));
        let asked = asked.finalize().into();
        if let Some(identity) = self.with_verdicts(|verdicts| verdicts.get(&asked).cloned()) {
            return Ok(Some(identity));
        }
        let client = Some(client).filter(|client| !client.is_empty());
        let body = json!({ "user": user, "password": text, "client": client, "address": address });
        let allowed = tokio::time::timeout(web::TIMEOUT, self.request(body.to_string())).await;
        let allowed =
            allowed.unwrap_or_else(|_| Err(format!("no answer within {:?}", web::TIMEOUT))).map_err(|cause| {
                if log_limit::LOGINS.allows() {
                    tracing::warn!(
                        url = self.address().for_the_log(),
                        cause,
                        "the service of auth.http has given no verdict"
                    );
                }
                LoginError::Unavailable("the service of auth.http has given no verdict")
            })?;
        let Some(Allowed { roles }) = allowed else { return Ok(None) };
        let roles = directory.known_roles(roles.iter().map(String::as_str));
        let identity =
            Identity { user: Some(user.clone()), roles, proof: Proof::Service(self.terms.clone()), namespace: None };
        self.with_verdicts(|verdicts| {
            if verdicts.len() < MAX_VERDICTS {
                verdicts.insert(asked, identity.clone());
            }
        });
        Ok(Some(identity))
    }

    fn with_verdicts<T>(&self, work: impl FnOnce(&mut HashMap<Fingerprint, Identity>) -> T) -> T {
        let (since, verdicts) = &mut *self.verdicts.lock();
        if since.elapsed() >= PERIOD {
            (*since, *verdicts) = (Instant::now(), HashMap::new());
        }
        work(verdicts)
    }

    async fn request(&self, body: String) -> Result<Option<Allowed>, String> {
        let _permit = self.requests.acquire().await;
        let answer = self.client.ask(Some(body)).await?;
        match answer.status() {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Ok(None),
            StatusCode::OK => match without_bom(answer.body()).trim_ascii() {
                object @ [b'{', ..] if let Ok(allowed) = serde_json::from_slice(object) => Ok(Some(allowed)),
                _ => Err(r#"a yes must be {"roles": […]} and nothing else"#.into()),
            },
            status => Err(format!("it has answered {status}")),
        }
    }
}
