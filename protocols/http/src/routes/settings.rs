//! Declaring a queue, and changing its settings without undoing what somebody else has changed.

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use lanemq_core::SweepKind;
use lanemq_core::requests::{DeclareQueue, GetDeclaration};
use lanemq_core::view::Declaration;
use serde_json::{Map, Value, json};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use xxhash_rust::xxh3::xxh3_64;

use crate::auth::Caller;
use crate::error::ApiError;
use crate::json_body::JsonBody;
use crate::schema::Settings;

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(declare_queue, change_settings)).routes(routes!(show_settings))
}

fn shown(declaration: &Declaration) -> Settings {
    Settings::new(&declaration.topics, &declaration.settings)
}

fn etag(declaration: &Declaration) -> String {
    format!("\"{:016x}\"", xxh3_64(json!(shown(declaration)).to_string().as_bytes()))
}

fn check_preconditions(headers: &HeaderMap, current: Option<&Declaration>) -> Result<(), ApiError> {
    let current = current.map(etag);
    let names_current = |name| {
        let tags = headers.get(name)?.to_str().unwrap_or_default().split(',');
        // A proxy that compresses an answer marks its tag as weak.
        let mut tags = tags.map(|tag| tag.trim().trim_start_matches("W/"));
        Some(current.as_ref().is_some_and(|current| tags.any(|tag| tag == "*" || tag == current)))
    };
    let cause = match (names_current(header::IF_MATCH), names_current(header::IF_NONE_MATCH)) {
        (Some(false), _) => "the settings have changed since they were read: read them again",
        (_, Some(true)) => "the queue exists already",
        _ => return Ok(()),
    };
    Err(ApiError(StatusCode::PRECONDITION_FAILED, cause.into()))
}

/// Refuses if the request's `If-Match` does not name the queue's settings.
pub async fn check_unchanged(caller: &Caller, name: &str, headers: &HeaderMap) -> Result<(), ApiError> {
    if !headers.contains_key(header::IF_MATCH) {
        return Ok(());
    }
    let current = caller.request(GetDeclaration { queue: name.into() }).await?;
    check_preconditions(headers, Some(&current))
}

/// `keys` makes the new declaration from the one that is there.
async fn declare(
    caller: &Caller,
    name: String,
    headers: &HeaderMap,
    keys: impl FnOnce(Result<Declaration, ApiError>) -> Result<Map<String, Value>, ApiError>,
) -> Result<Response, ApiError> {
    let changing = caller.state.changing_settings.lock().await;
    let current = caller.request(GetDeclaration { queue: name.clone() }).await.map(|current| *current);
    check_preconditions(headers, current.as_ref().ok())?;
    let json = Value::from(keys(current)?).to_string();
    let is_new = caller.request(DeclareQueue { queue: name.clone(), json }).await?;
    let settings = show_settings(Extension(caller.clone()), Path(name.clone())).await?;
    drop(changing);
    caller.sweep(&name, SweepKind::Refresh).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, settings).into_response())
}

/// The settings in force.
#[utoipa::path(get, path = "/queues/{name}/settings", tag = "queues", params(("name" = String, Path)), responses((status = OK, body = Settings, headers(("ETag" = String, description = "For `If-Match`.")))))]
async fn show_settings(Extension(caller): Extension<Caller>, Path(name): Path<String>) -> Result<Response, ApiError> {
    let declaration = caller.request(GetDeclaration { queue: name }).await?;
    Ok(([(header::ETAG, etag(&declaration))], Json(shown(&declaration))).into_response())
}

/// Creates a queue, or replaces its topics and settings. For a subscription or a share it sets the settings. A queue of the configuration file is changed only there. With `If-None-Match: *` it only creates, and with `If-Match` it is refused if the settings have changed.
#[utoipa::path(put, path = "/queues/{name}", tag = "queues", params(("name" = String, Path)), request_body = Option<Settings>, responses((status = OK, body = Settings), (status = CREATED, body = Settings)))]
async fn declare_queue(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    headers: HeaderMap,
    JsonBody(keys): JsonBody<Map<String, Value>>,
) -> Result<Response, ApiError> {
    declare(&caller, name, &headers, |_| Ok(keys)).await
}

/// Changes only the keys that are given. Null takes a key back to its default. With `If-Match` it is refused if the settings have changed.
#[utoipa::path(patch, path = "/queues/{name}", tag = "queues", params(("name" = String, Path)), request_body = Option<Settings>, responses((status = OK, body = Settings)))]
async fn change_settings(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    headers: HeaderMap,
    JsonBody(changes): JsonBody<Map<String, Value>>,
) -> Result<Response, ApiError> {
    declare(&caller, name, &headers, |current| {
        let current = current?;
        // The file's reader never sees a key that is null, and so could not refuse a misspelt one.
        let known = json!(shown(&current));
        if let Some((key, _)) = changes.iter().find(|(key, value)| value.is_null() && known.get(key).is_none()) {
            return Err(ApiError::bad_request(format!("{key}: there is no such key")));
        }
        let mut keys: Map<String, Value> = serde_json::from_str(&current.own).unwrap_or_default();
        keys.insert("topics".into(), json!(current.topics));
        keys.extend(changes);
        Ok(keys)
    })
    .await
}
