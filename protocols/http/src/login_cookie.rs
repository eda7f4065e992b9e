//! The console's login. Its cookie holds the `Authorization` header, encrypted, so each request is checked against the
//! users as they are now, and the broker only has to remember the logins that were ended early.

use std::collections::HashMap;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use lanemq_runtime::wall_clock;
use parking_lot::Mutex;

const LIFETIME_SECONDS: u64 = 12 * 3600;
/// Browsers drop a longer cookie without a word.
const MAX_COOKIE_BYTES: usize = 4000;

/// Past so many, all logins end.
const MAX_ENDED: usize = 4096;

/// Its key is made at the start, so a restart ends all logins.
pub struct LoginCookies(Mutex<State>);

struct State {
    key: [u8; 32],
    /// The cookies of those who have logged out, each with the time at which it expires anyway.
    ended: HashMap<[u8; NONCE_LEN], u64>,
}

struct Cookie {
    nonce: [u8; NONCE_LEN],
    expires_at: u64,
    authorization: HeaderValue,
}

impl State {
    fn random() -> Self {
        Self { key: rand::random(), ended: HashMap::new() }
    }
}

/// A browser sends a cookie to every port of its host, so two brokers on one machine need two names.
fn cookie_name(request: &HeaderMap) -> String {
    let host = request.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    format!("lanemq{}", host.and_then(|host| host.port_u16()).unwrap_or_default())
}

fn set_cookie(request: &HeaderMap, value: &str, seconds: u64) -> String {
    let is_https = request.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let secure = if is_https { "; Secure" } else { "" };
    format!("{}={value}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}", cookie_name(request))
}

impl LoginCookies {
    pub fn random() -> Self {
        Self(Mutex::new(State::random()))
    }

    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM_SIV, &self.0.lock().key).ok().map(LessSafeKey::new)
    }

    /// Returns the value of `Set-Cookie`, or `None` if the credentials are too long for one.
    pub fn cookie_for(&self, request: &HeaderMap, authorization: &str) -> Option<String> {
        let expires_at = wall_clock().0 + LIFETIME_SECONDS * 1000;
        let mut sealed = [&expires_at.to_be_bytes(), authorization.as_bytes()].concat();
        let nonce: [u8; NONCE_LEN] = rand::random();
        self.cipher()?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed).ok()?;
        let value = BASE64_URL_SAFE_NO_PAD.encode([&nonce, &sealed[..]].concat());
        (value.len() <= MAX_COOKIE_BYTES).then(|| set_cookie(request, &value, LIFETIME_SECONDS))
    }

    /// Returns the header that a request's cookie stands for.
    pub fn authorization_in(&self, request: &HeaderMap) -> Option<HeaderValue> {
        let cookie = self.open(request).filter(|cookie| !self.0.lock().ended.contains_key(&cookie.nonce))?;
        (wall_clock().0 < cookie.expires_at).then_some(cookie.authorization)
    }

    /// Ends the request's login, also for copies of its cookie. Returns the value of `Set-Cookie`.
    pub fn end(&self, request: &HeaderMap) -> String {
        if let Some(cookie) = self.open(request) {
            let (mut state, now) = (self.0.lock(), wall_clock().0);
            state.ended.retain(|_, expires_at| now < *expires_at);
            state.ended.insert(cookie.nonce, cookie.expires_at);
            if state.ended.len() > MAX_ENDED {
                *state = State::random();
            }
        }
        set_cookie(request, "", 0)
    }

    fn open(&self, request: &HeaderMap) -> Option<Cookie> {
        let cookies = request.get(header::COOKIE)?.to_str().ok()?.split(';');
        let start = cookie_name(request) + "=";
        let value = cookies.map(str::trim).find_map(|cookie| cookie.strip_prefix(&start))?;
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(value).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut()?;
        let opened = self.cipher()?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed).ok()?;
        let (expires_at, authorization) = opened.split_first_chunk()?;
        let authorization = HeaderValue::from_bytes(authorization).ok()?;
        Some(Cookie { nonce: *nonce, expires_at: u64::from_be_bytes(*expires_at), authorization })
    }
}
