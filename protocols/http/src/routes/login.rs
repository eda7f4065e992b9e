//! Logging in to the console, and out again.

use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use lanemq_runtime::{Admitted, Namespaces};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Done;
use crate::error::{ApiError, ApiResult};
use crate::login_cookie::LoginCookies;
use crate::scope::RequestSource;
use crate::{auth, json_body};

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(show_login, log_in, log_out))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Password {
    /// With an empty one, the password is a token.
    user: String,
    password: String,
}

/// Who is logged in. The rights may hold in only some namespaces.
#[derive(Serialize, ToSchema)]
struct Login {
    /// A broker without users has none.
    user: Option<String>,
    admin: bool,
    monitor: bool,
}

impl From<Admitted> for Login {
    fn from(admitted: Admitted) -> Self {
        Self {
            user: admitted.identity.user.map(Into::into),
            admin: admitted.is_open || admitted.is_admin_somewhere,
            monitor: admitted.is_monitor_somewhere,
        }
    }
}

/// Says who the caller is.
#[utoipa::path(get, path = "/login", tag = "login", responses((status = OK, body = Login)))]
async fn show_login(
    Extension(namespaces): Extension<Namespaces>,
    Extension(source): Extension<RequestSource>,
    headers: HeaderMap,
) -> ApiResult<Login> {
    Ok(Json(auth::log_in(&namespaces, &source.peer, &headers).await?.into()))
}

/// Gives an admin or a monitor a cookie, which counts like HTTP Basic at this node for twelve hours.
#[utoipa::path(post, path = "/login", tag = "login", request_body = Password, responses((status = OK, body = Login)))]
async fn log_in(
    Extension(namespaces): Extension<Namespaces>,
    Extension(source): Extension<RequestSource>,
    Extension(cookies): Extension<Arc<LoginCookies>>,
    mut headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, ApiError> {
    // Anybody may ask here, so it gets little memory.
    let text = json_body::object(body, 8 << 10, "8 KiB").await?;
    let Password { user, password } = serde_json::from_slice(&text).map_err(ApiError::bad_request)?;
    let authorization = match user.is_empty() {
        true => format!("Bearer {password}"),
        false => format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))),
    };
    headers
        .insert(header::AUTHORIZATION, authorization.parse().map_err(|_| ApiError::bad_request("this is no token"))?);
    let login = Login::from(auth::log_in(&namespaces, &source.peer, &headers).await?);
    if !login.admin && !login.monitor {
        let cause = "the console needs a user with admin = true or monitor = true";
        return Err(ApiError(StatusCode::FORBIDDEN, cause.into()));
    }
    let cookie = cookies.cookie_for(&headers, &authorization);
    let cookie = cookie.ok_or_else(|| ApiError::bad_request("the password or token is too long for a cookie"))?;
    Ok(([(header::SET_COOKIE, cookie)], Json(login)))
}

/// Ends the login that the cookie stands for.
#[utoipa::path(delete, path = "/login", tag = "login", responses((status = OK, body = Done)))]
async fn log_out(Extension(cookies): Extension<Arc<LoginCookies>>, headers: HeaderMap) -> impl IntoResponse {
    ([(header::SET_COOKIE, cookies.end(&headers))], Json(Done {}))
}
