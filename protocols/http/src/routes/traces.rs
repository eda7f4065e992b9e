//! Following messages from arrival to settlement.

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use lanemq_core::requests::{EndTrace, ReadTrace, StartTrace};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Done;
use crate::auth::Caller;
use crate::error::ApiResult;
use crate::json_body::JsonBody;
use crate::paging::Paging;
use crate::schema::{Page, TraceEvent, TraceFilter};

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(start_trace)).routes(routes!(read_trace, end_trace))
}

#[derive(Serialize, ToSchema)]
struct Trace {
    id: u64,
}

/// Starts a trace. It keeps its last 10,000 events, and ends when nobody has read it for a minute.
#[utoipa::path(post, path = "/traces", tag = "traces", request_body = Option<TraceFilter>, responses((status = OK, body = Trace)))]
async fn start_trace(
    Extension(caller): Extension<Caller>,
    JsonBody(filter): JsonBody<TraceFilter>,
) -> ApiResult<Trace> {
    Ok(Json(Trace { id: caller.request(StartTrace { filter: filter.into() }).await? }))
}

/// A trace's events, oldest first. There is always a next page.
#[utoipa::path(get, path = "/traces/{id}", tag = "traces", params(("id" = u64, Path), Paging), responses((status = OK, body = Page<TraceEvent>)))]
async fn read_trace(
    Extension(caller): Extension<Caller>,
    Path(id): Path<u64>,
    Query(paging): Query<Paging>,
) -> ApiResult<Page<TraceEvent>> {
    let page = caller.request(ReadTrace { id, page: paging.page_request()? }).await?;
    Ok(Json(page.into()))
}

/// Ends a trace.
#[utoipa::path(delete, path = "/traces/{id}", tag = "traces", params(("id" = u64, Path)), responses((status = OK, body = Done)))]
async fn end_trace(Extension(caller): Extension<Caller>, Path(id): Path<u64>) -> ApiResult<Done> {
    caller.request(EndTrace { id }).await?;
    Ok(Json(Done {}))
}
