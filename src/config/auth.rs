//! Reads `[auth]`: who else is asked about a login, and whether a client needs one.

use std::path::Path;
use std::sync::Arc;

use lanemq_client::{Endpoint, Trust, pem};
use lanemq_core::Access;
use lanemq_runtime::{AuthConfig, KeySource, TokenConfig, WebAddress, check_key_file};

use super::ListenerConfig;
use super::section::{ConfigError, Section};
use super::values::{flag, text};

const KEYS: [&str; 3] = ["anonymous", "jwt", "http"];
const JWT_KEYS: [&str; 6] = ["jwks", "issuer", "audience", "user_claim", "roles_claim", "ca"];

pub fn read(top: &Section, base: &Path, access: &mut Access) -> Result<AuthConfig, ConfigError> {
    let section = top.table("auth", &KEYS)?;
    let jwt = section.has("jwt").then(|| tokens(&section.table("jwt", &JWT_KEYS)?, base)).transpose()?;
    let http = section.has("http").then(|| web_address(&section.table("http", &["url", "ca"])?, "url", base));
    let auth = AuthConfig { jwt, http: http.transpose()?, needs_leaders_users: false };
    access.anonymous = section.get("anonymous", flag)?;
    access.tokens = auth.jwt.as_ref().map(TokenConfig::terms);
    access.service = auth.http.as_ref().map(|address| address.url.to_string().into());
    Ok(auth)
}

fn tokens(section: &Section, base: &Path) -> Result<TokenConfig, ConfigError> {
    let place = section.require("jwks", text)?;
    let keys = if place.contains("://") {
        KeySource::Url(web_address(section, "jwks", base)?)
    } else if section.has("ca") {
        return Err(section.error("ca", "needs a URL with https:// in jwks"));
    } else {
        let path = base.join(place);
        check_key_file(&path).map_err(|cause| section.error("jwks", cause))?;
        KeySource::File(path)
    };
    Ok(TokenConfig {
        keys,
        issuer: section.require("issuer", text)?,
        audience: section.require("audience", text)?,
        user_claim: section.get("user_claim", text)?.unwrap_or("sub".into()),
        roles_claim: section.get("roles_claim", text)?.unwrap_or("roles".into()),
    })
}

pub(super) fn web_address(section: &Section, key: &str, base: &Path) -> Result<WebAddress, ConfigError> {
    let trust = Trust { ca: section.get("ca", text)?.map(|path| base.join(path)), ..Trust::default() };
    let endpoint = Endpoint { url: section.require(key, text)?, trust };
    // The error must not quote it, for it may hold a password.
    let malformed = || section.error(key, "write it as https://HOST/PATH, or with http, and user:password@ if need be");
    let mut url = endpoint.url().ok().filter(|url| url.scheme().starts_with("http")).ok_or_else(malformed)?;
    if section.has("ca") && url.scheme() != "https" {
        return Err(section.error("ca", format!("needs a URL with https:// in {key}")));
    }
    let authorization = endpoint.basic_authorization().map_err(|_| malformed())?;
    url.set_username("").and(url.set_password(None)).map_err(|()| malformed())?;
    Ok(WebAddress {
        url: url.as_str().parse().map_err(|_| malformed())?,
        authorization: authorization.map(|value| value.parse()).transpose().map_err(|_| malformed())?,
        tls: Arc::new(endpoint.trust.tls().map_err(|error| section.error("ca", error))?),
        ca: endpoint.trust.ca.as_deref().map(pem::read).transpose().map_err(|error| section.error("ca", error))?,
    })
}

/// Returns true if anonymous clients are let in only because nothing speaks against it.
pub fn check_anonymous(top: &Section, listeners: &[ListenerConfig], access: &Access) -> Result<bool, ConfigError> {
    let is_undecided = access.anonymous.is_none() && access.is_open();
    if let Some(public) = listeners.iter().find(|listener| is_undecided && listener.is_public()) {
        let remedy =
            "add [[users]], or put anonymous = true under [auth] to let anyone in, or false if the users are stored";
        return Err(top.table("auth", &KEYS)?.error(
            "anonymous",
            format!("{} can be reached from other machines, and there are no users: {remedy}", public.bind),
        ));
    }
    let is_anonymous = |listener: &&ListenerConfig| {
        listener.service.options.cannot_log_in
            && listener.service.options.user.is_none()
            && !listener.may_see_certificates()
    };
    match listeners.iter().find(is_anonymous).filter(|_| !access.anonymous.unwrap_or(is_undecided)) {
        Some(raw) => Err(top.error(
            "listeners",
            format!("senders to the raw listener on {} cannot log in: give it user = \"NAME\"", raw.bind),
        )),
        None => Ok(is_undecided),
    }
}
