//! Users and roles.

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::{Extension, Json};
use lanemq_core::requests::{DeleteAccount, GetAccount, ListAccounts, PutAccount, Request};
use lanemq_core::{AccountKind, Review, Secret};
use lanemq_runtime::{Stopped, is_password_hash};
use serde_json::{Map, Value};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Done;
use crate::auth::Caller;
use crate::error::{ApiError, ApiResult};
use crate::json_body::JsonBody;
use crate::paging::{Paging, Search};
use crate::schema::{Account, Page, RoleKeys, UserKeys};

type Keys = Map<String, Value>;
type Stored = Result<(StatusCode, Json<Account>), ApiError>;

const MAX_PASSWORD_BYTES: usize = 1024;

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_users))
        .routes(routes!(show_user, put_user, delete_user))
        .routes(routes!(list_roles))
        .routes(routes!(show_role, put_role, delete_role))
}

async fn list(caller: Caller, kind: AccountKind, paging: Paging, search: Search) -> ApiResult<Page<Account>> {
    Ok(Json(caller.page(paging.search_request(search)?, |page| ListAccounts { kind, page }).await?.into()))
}

async fn show(caller: &Caller, kind: AccountKind, name: String) -> ApiResult<Account> {
    Ok(Json(caller.request(GetAccount { kind, name }).await?.into()))
}

/// It runs in a task of its own, so that the change reaches every client even if the caller hangs up.
async fn change<R: Request + Send + 'static, T: Send + 'static>(
    caller: &Caller,
    request: R,
    split: fn(R::Reply) -> (Box<Review>, T),
) -> Result<T, ApiError> {
    let (shard, namespaces) = (caller.shard.clone(), caller.namespaces.clone());
    let changing = tokio::spawn(async move {
        let (review, outcome) = split(shard.admin(request).await?);
        shard.finish_review(review).await?;
        namespaces.review_accounts().await;
        if let Some(cluster) = namespaces.default().cluster.clone().filter(|_| namespaces.has_others()) {
            cluster.until_stored_by_all().await;
        }
        Ok(outcome)
    });
    changing.await.map_err(|_| Stopped::Shutdown)?
}

/// Returns `None` if the user is to keep what it has.
async fn take_secret(caller: &Caller, keys: &mut Keys) -> Result<Option<Secret>, ApiError> {
    let refuse = |cause: &str| Err(ApiError::bad_request(cause));
    match (keys.shift_remove("password"), keys.shift_remove("password_hash")) {
        (None, None) => Ok(None),
        (None | Some(Value::Null), None | Some(Value::Null)) => Ok(Some(Secret::None)),
        (Some(Value::String(password)), None | Some(Value::Null))
            if (1..=MAX_PASSWORD_BYTES).contains(&password.len()) =>
        {
            Ok(Some(Secret::Hash(caller.shard.hash_password(password.into()).await.ok_or(Stopped::Shutdown)?.into())))
        }
        (None | Some(Value::Null), Some(Value::String(hash))) if is_password_hash(&hash) => {
            Ok(Some(Secret::Hash(hash.into())))
        }
        (None | Some(Value::Null), _) => refuse(
            "password_hash: is no hash of Argon2, bcrypt, Mosquitto, or RabbitMQ's SHA-256 or SHA-512: make one with `lanemq passwd`",
        ),
        (_, None | Some(Value::Null)) => refuse("password: must be text of 1 to 1,024 bytes"),
        _ => refuse("password: stands beside password_hash: keep one of the two"),
    }
}

async fn put(caller: Caller, kind: AccountKind, name: String, mut keys: Keys) -> Stored {
    if keys.shift_remove("name").is_some_and(|given| given != name.as_str()) {
        return Err(ApiError::bad_request("name: is not the one in the path, and nothing can be renamed"));
    }
    // What GET has given can be sent back as it is.
    keys.retain(|key, _| !Account::FIGURES.contains(&key.as_str()));
    let secret = if kind == AccountKind::User { take_secret(&caller, &mut keys).await? } else { None };
    keys.retain(|_, value| !value.is_null());
    let request = PutAccount { kind, name: name.clone(), keys: Value::from(keys).to_string(), secret };
    let is_new = change(&caller, request, |reply| reply).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, show(&caller, kind, name).await?))
}

async fn delete(caller: Caller, kind: AccountKind, name: String) -> ApiResult<Done> {
    change(&caller, DeleteAccount { kind, name }, |review| (review, Json(Done {}))).await
}

/// The users of the file and of the store, by name.
#[utoipa::path(get, path = "/users", tag = "users", params(Paging, Search), responses((status = OK, body = Page<Account>)))]
async fn list_users(
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
) -> ApiResult<Page<Account>> {
    list(caller, AccountKind::User, paging, search).await
}

/// One user, without its secret.
#[utoipa::path(get, path = "/users/{name}", tag = "users", params(("name" = String, Path)), responses((status = OK, body = Account)))]
async fn show_user(Extension(caller): Extension<Caller>, Path(name): Path<String>) -> ApiResult<Account> {
    show(&caller, AccountKind::User, name).await
}

/// Creates a user, or replaces all its keys but its password. It disconnects the clients that were using what the user loses.
#[utoipa::path(put, path = "/users/{name}", tag = "users", params(("name" = String, Path)), request_body = Option<UserKeys>, responses((status = OK, body = Account), (status = CREATED, body = Account)))]
async fn put_user(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    JsonBody(keys): JsonBody<Keys>,
) -> Stored {
    put(caller, AccountKind::User, name, keys).await
}

/// Deletes a user, disconnects its clients and ends its MQTT sessions.
#[utoipa::path(delete, path = "/users/{name}", tag = "users", params(("name" = String, Path)), responses((status = OK, body = Done)))]
async fn delete_user(Extension(caller): Extension<Caller>, Path(name): Path<String>) -> ApiResult<Done> {
    delete(caller, AccountKind::User, name).await
}

/// The roles of the file and of the store, by name.
#[utoipa::path(get, path = "/roles", tag = "users", params(Paging, Search), responses((status = OK, body = Page<Account>)))]
async fn list_roles(
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
) -> ApiResult<Page<Account>> {
    list(caller, AccountKind::Role, paging, search).await
}

/// One role.
#[utoipa::path(get, path = "/roles/{name}", tag = "users", params(("name" = String, Path)), responses((status = OK, body = Account)))]
async fn show_role(Extension(caller): Extension<Caller>, Path(name): Path<String>) -> ApiResult<Account> {
    show(&caller, AccountKind::Role, name).await
}

/// Creates a role, or replaces all its keys. It disconnects the clients that were using what the role loses.
#[utoipa::path(put, path = "/roles/{name}", tag = "users", params(("name" = String, Path)), request_body = Option<RoleKeys>, responses((status = OK, body = Account), (status = CREATED, body = Account)))]
async fn put_role(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    JsonBody(keys): JsonBody<Keys>,
) -> Stored {
    put(caller, AccountKind::Role, name, keys).await
}

/// Deletes a role. Its users keep its name, which then stands for nothing.
#[utoipa::path(delete, path = "/roles/{name}", tag = "users", params(("name" = String, Path)), responses((status = OK, body = Done)))]
async fn delete_role(Extension(caller): Extension<Caller>, Path(name): Path<String>) -> ApiResult<Done> {
    delete(caller, AccountKind::Role, name).await
}
