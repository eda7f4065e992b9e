//! Exchanges and their bindings.

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::{Extension, Json};
use lanemq_core::requests::{AddBinding, DeclareExchange, DeleteBinding, DeleteExchange, ListBindings, ListExchanges};
use lanemq_core::{AdminError, BindingId, view};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Done;
use crate::auth::Caller;
use crate::error::{ApiError, ApiResult};
use crate::json_body::JsonBody;
use crate::paging::{Paging, Search};
use crate::schema::{Binding, BindingEnds, Exchange, ExchangeSettings, Page};

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_exchanges))
        .routes(routes!(declare_exchange, delete_exchange))
        .routes(routes!(list_bindings, add_binding))
        .routes(routes!(delete_binding))
}

/// Exchanges, by name.
#[utoipa::path(get, path = "/exchanges", tag = "exchanges", params(Paging, Search), responses((status = OK, body = Page<Exchange>)))]
async fn list_exchanges(
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
) -> ApiResult<Page<Exchange>> {
    Ok(Json(caller.page(paging.search_request(search)?, |page| ListExchanges { page }).await?.into()))
}

/// Creates a durable exchange. One that exists must have the same settings.
#[utoipa::path(put, path = "/exchanges/{name}", tag = "exchanges", params(("name" = String, Path)), request_body = Option<ExchangeSettings>, responses((status = OK, body = Done), (status = CREATED, body = Done)))]
async fn declare_exchange(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    JsonBody(settings): JsonBody<ExchangeSettings>,
) -> Result<(StatusCode, Json<Done>), ApiError> {
    let is_new =
        caller.change(DeclareExchange { name, terms: settings.try_into().map_err(ApiError::bad_request)? }).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(Done {})))
}

/// Deletes an exchange with its bindings.
#[utoipa::path(delete, path = "/exchanges/{name}", tag = "exchanges", params(("name" = String, Path)), responses((status = OK, body = Done)))]
async fn delete_exchange(Extension(caller): Extension<Caller>, Path(name): Path<String>) -> ApiResult<Done> {
    caller.change(DeleteExchange { name }).await?;
    Ok(Json(Done {}))
}

/// Bindings. `search` looks at both ends and at the key.
#[utoipa::path(get, path = "/bindings", tag = "exchanges", params(Paging, Search), responses((status = OK, body = Page<Binding>)))]
async fn list_bindings(
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
) -> ApiResult<Page<Binding>> {
    Ok(Json(caller.page(paging.search_request(search)?, |page| ListBindings { page }).await?.into()))
}

/// Binds a queue or an exchange to an exchange. Doing so again changes nothing.
#[utoipa::path(post, path = "/bindings", tag = "exchanges", request_body = BindingEnds, responses((status = OK, body = Binding)))]
async fn add_binding(
    Extension(caller): Extension<Caller>,
    JsonBody(ends): JsonBody<BindingEnds>,
) -> ApiResult<Binding> {
    let binding = lanemq_core::Binding::try_from(ends).map_err(ApiError::bad_request)?;
    let id = caller.change(AddBinding { binding: binding.clone() }).await?;
    Ok(Json(view::Binding { id, binding, is_from_file: false }.into()))
}

/// Deletes a binding. What it has led to its queue stays there.
#[utoipa::path(delete, path = "/bindings/{id}", tag = "exchanges", params(("id" = String, Path)), responses((status = OK, body = Done)))]
async fn delete_binding(Extension(caller): Extension<Caller>, Path(id): Path<String>) -> ApiResult<Done> {
    let id = id.parse().map(BindingId).map_err(|_| AdminError::Missing("binding", id.into()))?;
    caller.change(DeleteBinding { id }).await?;
    Ok(Json(Done {}))
}
