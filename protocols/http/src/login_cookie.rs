//! The console's login. Its cookie holds the `Authorization` header, encrypted, so each request is checked against the
//! users as they are now, and the broker keeps no table of sessions.

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use lanemq_runtime::wall_clock;

const LIFETIME_SECONDS: u64 = 12 * 3600;
/// Browsers drop a longer cookie without a word.
const MAX_COOKIE_BYTES: usize = 4000;

/// It is made at the start, so a restart ends all logins.
pub struct CookieKey([u8; 32]);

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

pub fn clearing_cookie(request: &HeaderMap) -> String {
    set_cookie(request, "", 0)
}

impl CookieKey {
    pub fn random() -> Self {
        Self(rand::random())
    }

    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM_SIV, &self.0).ok().map(LessSafeKey::new)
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
        let cookies = request.get(header::COOKIE)?.to_str().ok()?.split(';');
        let start = cookie_name(request) + "=";
        let value = cookies.map(str::trim).find_map(|cookie| cookie.strip_prefix(&start))?;
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(value).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut()?;
        let opened = self.cipher()?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed).ok()?;
        let (expires_at, authorization) = opened.split_first_chunk()?;
        HeaderValue::from_bytes(authorization).ok().filter(|_| wall_clock().0 < u64::from_be_bytes(*expires_at))
    }
}
