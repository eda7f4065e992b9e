//! Who may use the API, and from where.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use lanemq_runtime::{Credentials, Denied};

use crate::{Caller, Problem};

pub async fn admit(State(caller): State<Caller>, request: Request, next: Next) -> Result<Response, Problem> {
    let forbidden = |cause: &str| Problem(StatusCode::FORBIDDEN, cause.into());
    let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?").to_owned());
    let [host, origin] = [header::HOST, header::ORIGIN].map(text);
    if origin.is_some_and(|origin| origin.split_once("://").map(|(_, from)| from) != host.as_deref()) {
        return Err(forbidden("a request from another origin is refused"));
    }
    let users = caller.engine.users();
    if users.secrets.is_empty() && host.is_some_and(|host| !is_beyond_rebinding(&host)) {
        return Err(forbidden("without users, the API is reached only as localhost or by its IP address"));
    }
    let user = caller.engine.log_in(&caller.peer, credentials(request.headers()).unwrap_or_default()).await;
    match user {
        Err(denied @ Denied::TooManyFailures) => Err(Problem(StatusCode::TOO_MANY_REQUESTS, denied.to_string())),
        Err(denied) => Err(Problem(StatusCode::UNAUTHORIZED, denied.to_string())),
        Ok(_) if users.secrets.is_empty() => Ok(next.run(request).await),
        Ok(None) => Err(Problem(StatusCode::UNAUTHORIZED, "the API needs a user and a password".into())),
        Ok(Some(user)) if users.admins.contains(&user) => Ok(next.run(request).await),
        Ok(Some(_)) => Err(forbidden("this needs a user with admin = true")),
    }
}

/// A web page can point a name of its own at this machine, but not these.
fn is_beyond_rebinding(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
}

fn credentials(headers: &HeaderMap) -> Option<Credentials> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = pair.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some(Credentials::Password(user.into(), password.into()))
}
