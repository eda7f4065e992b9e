//! XA transactions that await their transaction manager.

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use lanemq_core::Decision;
use lanemq_core::requests::{DecideBranch, ForgetBranch, ListBranches};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Done;
use crate::auth::Caller;
use crate::error::ApiResult;
use crate::paging::{Paging, Search};
use crate::schema::{Page, Transaction};

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_transactions))
        .routes(routes!(commit_transaction))
        .routes(routes!(roll_back_transaction))
        .routes(routes!(forget_transaction))
}

/// The XA transactions that are prepared, and those that an operator has decided.
#[utoipa::path(get, path = "/transactions", tag = "clients", params(Paging, Search), responses((status = OK, body = Page<Transaction>)))]
async fn list_transactions(
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
) -> ApiResult<Page<Transaction>> {
    let page = caller.page(paging.search_request(search)?, |page| ListBranches { page }).await?;
    Ok(Json(page.into()))
}

/// Commits a prepared transaction in place of its transaction manager.
#[utoipa::path(post, path = "/transactions/{id}/commit", tag = "clients", params(("id" = String, Path)), responses((status = OK, body = Done)))]
async fn commit_transaction(Extension(caller): Extension<Caller>, Path(id): Path<String>) -> ApiResult<Done> {
    caller.change(DecideBranch { id, decision: Decision::Commit }).await?;
    Ok(Json(Done {}))
}

/// Rolls a prepared transaction back. A connection that still holds its messages is ended, so that they come again.
#[utoipa::path(post, path = "/transactions/{id}/rollback", tag = "clients", params(("id" = String, Path)), responses((status = OK, body = Done)))]
async fn roll_back_transaction(Extension(caller): Extension<Caller>, Path(id): Path<String>) -> ApiResult<Done> {
    caller.change(DecideBranch { id, decision: Decision::Rollback }).await?;
    Ok(Json(Done {}))
}

/// Forgets a decided transaction, whose transaction manager will never ask about it.
#[utoipa::path(delete, path = "/transactions/{id}", tag = "clients", params(("id" = String, Path)), responses((status = OK, body = Done)))]
async fn forget_transaction(Extension(caller): Extension<Caller>, Path(id): Path<String>) -> ApiResult<Done> {
    caller.change(ForgetBranch { id }).await?;
    Ok(Json(Done {}))
}
