//! Connections, MQTT sessions and subscriptions.

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use lanemq_core::requests::{
    DeleteSession, EndConnection, GetSession, ListConnections, ListSessions, ListSubscriptions,
};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Done;
use crate::auth::Caller;
use crate::error::ApiResult;
use crate::paging::{Paging, Search};
use crate::schema::{Connection, Page, Session, Subscription};

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_connections))
        .routes(routes!(end_connection))
        .routes(routes!(list_sessions))
        .routes(routes!(show_session, delete_session))
        .routes(routes!(list_subscriptions))
}

/// Open connections but for HTTP, oldest first.
#[utoipa::path(get, path = "/connections", tag = "clients", params(Paging, Search), responses((status = OK, body = Page<Connection>)))]
async fn list_connections(
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
) -> ApiResult<Page<Connection>> {
    let page = caller.page(paging.search_request(search)?, |page| ListConnections { page }).await?;
    Ok(Json(page.into()))
}

/// Disconnects a client. It counts as lost: its will is sent, and what it held comes again.
#[utoipa::path(delete, path = "/connections/{id}", tag = "clients", params(("id" = u64, Path)), responses((status = OK, body = Done)))]
async fn end_connection(Extension(caller): Extension<Caller>, Path(id): Path<u64>) -> ApiResult<Done> {
    caller.change(EndConnection { id }).await?;
    Ok(Json(Done {}))
}

/// MQTT sessions, whether connected or not.
#[utoipa::path(get, path = "/sessions", tag = "clients", params(Paging, Search), responses((status = OK, body = Page<Session>)))]
async fn list_sessions(
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
) -> ApiResult<Page<Session>> {
    let exact = caller.exact_match(&search, |client| GetSession { client }).await;
    let (wanted, list) = (paging.search_request(search)?, |page| ListSessions { page });
    let page = caller.page_with_exact_first(wanted, exact, |session| &session.client, list).await?;
    Ok(Json(page.into()))
}

/// One MQTT session, with when its client was last seen.
#[utoipa::path(get, path = "/sessions/{client}", tag = "clients", params(("client" = String, Path)), responses((status = OK, body = Session)))]
async fn show_session(Extension(caller): Extension<Caller>, Path(client): Path<String>) -> ApiResult<Session> {
    Ok(Json((*caller.request(GetSession { client }).await?).into()))
}

/// Ends an MQTT session with all that waits in it, and disconnects its client.
#[utoipa::path(delete, path = "/sessions/{client}", tag = "clients", params(("client" = String, Path)), responses((status = OK, body = Done)))]
async fn delete_session(Extension(caller): Extension<Caller>, Path(client): Path<String>) -> ApiResult<Done> {
    caller.change(DeleteSession { client }).await?;
    Ok(Json(Done {}))
}

/// Every topic filter, and what it feeds.
#[utoipa::path(get, path = "/subscriptions", tag = "clients", params(Paging, Search), responses((status = OK, body = Page<Subscription>)))]
async fn list_subscriptions(
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
) -> ApiResult<Page<Subscription>> {
    let page = caller.page(paging.search_request(search)?, |page| ListSubscriptions { page }).await?;
    Ok(Json(page.into()))
}
