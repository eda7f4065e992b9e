//! Decides who may use the API, and from where.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use lanemq_core::{Accounts, Command, DEFAULT_NAMESPACE, Identity, LogIn, Name, Reach, Rights, requests};
use lanemq_runtime::{Admitted, Client, Credentials, LoginError, Namespaces, Peer, ShardHandle};

use crate::error::ApiError;
use crate::namespace_state::NamespaceState;
use crate::scope::RequestSource;

const NEEDS_ADMIN: &str = "this needs a user with admin = true";
const NEEDS_NO_NAMESPACE: &str =
    "this is about the whole broker, so it needs an admin or a monitor without a namespace";

/// A caller has been let in. Only [`authenticate`] makes one.
#[derive(Clone)]
pub struct Caller {
    pub namespaces: Namespaces,
    pub shard: ShardHandle,
    pub peer: Peer,
    identity: Identity,
    pub reach: Reach,
    /// It is an admin or a monitor of all namespaces.
    pub watches_broker: bool,
    pub is_admin_of_broker: bool,
    pub has_named_namespace: bool,
    /// There are none on a broker without users, where everybody may do everything.
    pub rights: Option<Arc<Rights>>,
    pub state: Arc<NamespaceState>,
}

impl Caller {
    pub fn user(&self) -> Option<&Name> {
        self.identity.user.as_ref()
    }

    /// Its rights stay as they are, so this is for one who watches the whole broker.
    pub fn at(&self, shard: ShardHandle) -> Self {
        Self { shard, ..self.clone() }
    }

    pub fn is_admin(&self) -> bool {
        self.rights.as_ref().is_none_or(|rights| rights.is_admin())
    }

    pub fn check_is_admin(&self) -> Result<(), ApiError> {
        if self.is_admin() { Ok(()) } else { Err(forbidden(NEEDS_ADMIN)) }
    }

    pub fn may_monitor(&self) -> bool {
        self.rights.as_ref().is_none_or(|rights| rights.is_admin() || rights.is_monitor())
    }

    /// Connects a client of the core that has this user's rights.
    pub fn client(&self) -> Client {
        let client = Client::connect(&self.shard, 0);
        client.submit(vec![Command::LogIn(Box::new(LogIn { identity: self.identity.clone(), client: None }))]);
        client
    }

    /// This is for requests that store nothing. Others need [`Self::change`].
    pub async fn request<R: requests::Request>(&self, request: R) -> Result<R::Reply, ApiError> {
        Ok(self.shard.admin(request).await?)
    }

    /// Returns once the change is committed.
    pub async fn change<R: requests::Request>(&self, request: R) -> Result<R::Reply, ApiError> {
        let reply = self.request(request).await?;
        self.shard.sync().await?;
        Ok(reply)
    }
}

fn forbidden(cause: &str) -> ApiError {
    ApiError(StatusCode::FORBIDDEN, cause.into())
}

pub async fn log_in(namespaces: &Namespaces, peer: &Peer, headers: &HeaderMap) -> Result<Admitted, ApiError> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let [host, origin] = [header::HOST, header::ORIGIN].map(text);
    if origin.is_some_and(|origin| origin.split_once("://").map(|(_, from)| from) != host) {
        return Err(forbidden("a request from another origin is refused"));
    }
    let shard = namespaces.default().namespace.shard();
    match shard.log_in_to_api(peer, credentials(headers).unwrap_or_default()).await {
        Err(error @ LoginError::TooManyFailures) => Err(ApiError(StatusCode::TOO_MANY_REQUESTS, error.to_string())),
        Err(error @ LoginError::Unavailable(_)) => Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, error.to_string())),
        Err(error) => Err(ApiError(StatusCode::UNAUTHORIZED, error.to_string())),
        Ok(Admitted { identity: Identity { user: None, .. }, is_open: false, .. }) => {
            Err(ApiError(StatusCode::UNAUTHORIZED, "the API needs a user and a password".into()))
        }
        Ok(Admitted { is_open: true, .. }) if host.is_some_and(|host| !is_safe_from_dns_rebinding(host)) => {
            Err(forbidden("without users, the API is reached only as localhost or by its IP address"))
        }
        Ok(admitted) => Ok(admitted),
    }
}

pub async fn authenticate(
    Extension(source): Extension<RequestSource>,
    Extension(namespaces): Extension<Namespaces>,
    Extension(state): Extension<Arc<NamespaceState>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let RequestSource { served, peer, is_about_broker, has_named_namespace, admitted } = source;
    let Admitted { identity, reach, is_open, is_admin, is_monitor, .. } = match admitted {
        Some(admitted) => admitted,
        None => log_in(&namespaces, &peer, request.headers()).await?,
    };
    let shard = served.namespace.shard();
    // A stored user may have a namespace that has left the file, and then nothing has turned it away yet.
    if !is_about_broker && request.uri().path().starts_with(crate::PREFIX) && !reach.includes(shard.namespace_name()) {
        return Err(crate::scope::not_in_namespace(&reach.home));
    }
    // Another node answers only about itself, and may not have the leader's users.
    let rights = (!is_open).then(|| match shard.is_leading() && !is_about_broker {
        true => Arc::new(shard.directory().rights_in(shard.namespace_name(), &identity.principal(None))),
        false => Arc::new(Rights::to_manage(is_admin, is_monitor)),
    });
    let watches_broker = is_open || is_admin || is_monitor;
    let is_admin_of_broker = is_open || is_admin;
    request.extensions_mut().insert(Caller {
        namespaces,
        shard,
        peer,
        identity,
        reach,
        watches_broker,
        is_admin_of_broker,
        has_named_namespace,
        rights,
        state,
    });
    Ok(next.run(request).await)
}

pub async fn admins_only(
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    caller.check_is_admin()?;
    Ok(next.run(request).await)
}

/// Lets monitors read and admins do anything, and logs what they change.
pub async fn operators_only(
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let is_about_broker = request.extensions().get::<RequestSource>().is_some_and(|source| source.is_about_broker);
    if is_about_broker && !caller.watches_broker && caller.namespaces.has_others() {
        return Err(forbidden(NEEDS_NO_NAMESPACE));
    }
    if !request.method().is_safe() {
        caller.check_is_admin()?;
    }
    if !caller.may_monitor() {
        return Err(forbidden("this needs a user with admin = true or monitor = true"));
    }
    let method = request.method().clone();
    let uri = request.uri().clone();
    let response = next.run(request).await;
    if !method.is_safe() && response.status().is_success() {
        let user = caller.user().map(Name::as_str);
        let peer = caller.peer.address;
        let namespace = Some(caller.shard.namespace_name().as_str()).filter(|name| *name != DEFAULT_NAMESPACE);
        tracing::info!(user, %peer, %method, namespace, path = uri.path(), "an operator has made a change");
    }
    Ok(response)
}

/// A web page can point a name of its own at this machine, but not these.
fn is_safe_from_dns_rebinding(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
}

fn credentials(headers: &HeaderMap) -> Option<Credentials> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(Credentials::new("", encoded.trim().as_bytes()));
    }
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = pair.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some(Credentials::Password(user.into(), password.into()))
}
