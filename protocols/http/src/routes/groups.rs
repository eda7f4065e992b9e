//! The lanes of a queue, and what is done to one.

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use lanemq_core::SweepKind;
use lanemq_core::requests::{GetGroup, ListGroups, MoveGroup, ParkGroup, ReplayGroup, ResumeGroup};
use lanemq_core::view::{self, PageRequest};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Count, Done, queues};
use crate::auth::Caller;
use crate::error::{ApiError, ApiResult};
use crate::json_body::JsonBody;
use crate::paging::{Paging, Search};
use crate::schema::{Group, GroupOrder, Page, WaitingFor};

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_groups))
        .routes(routes!(show_group))
        .routes(routes!(park_group))
        .routes(routes!(resume_group))
        .routes(routes!(replay_group))
        .routes(routes!(move_group))
        .routes(routes!(dead_letter_group))
}

type Lane = Path<(String, String)>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct GroupQuery {
    waiting_for: Option<WaitingFor>,
    /// Gives one page: the parked lanes, and then the oldest or deepest.
    order: Option<GroupOrder>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Move {
    /// The name of a consumer. Without it, the other one that has the fewest lanes.
    to: Option<String>,
}

async fn with_ages(caller: &Caller, mut groups: Vec<view::Group>) -> Result<Vec<view::Group>, ApiError> {
    let oldest = groups.iter_mut().map(|group| group.oldest.take()).collect();
    for (group, age) in groups.iter_mut().zip(queues::ages(caller, oldest).await?) {
        group.oldest_age_ms = age;
    }
    Ok(groups)
}

/// Goes through all slices, because the core sorts only within one.
async fn first_by_rank(
    caller: &Caller,
    mut wanted: PageRequest,
    exact: Option<view::Group>,
    list: impl Fn(PageRequest) -> ListGroups,
) -> Result<view::Page<view::Group>, ApiError> {
    // Its rank is zero, and the sort is stable.
    let mut items = Vec::from_iter(exact.clone());
    loop {
        let page = caller.request(list(wanted.clone())).await?;
        items
            .extend(page.items.into_iter().filter(|lane| exact.as_ref().is_none_or(|exact| exact.group != lane.group)));
        items.sort_by_key(|group| group.rank);
        items.truncate(wanted.limit);
        let Some(next) = page.next else { return Ok(view::Page { items, next: None }) };
        wanted.cursor = Some(next);
    }
}

/// A queue's lanes, each with what it waits for. Listing changes nothing.
#[utoipa::path(get, path = "/queues/{name}/groups", tag = "groups", params(("name" = String, Path), Paging, Search, GroupQuery), responses((status = OK, body = Page<Group>)))]
async fn list_groups(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
    Query(GroupQuery { waiting_for, order }): Query<GroupQuery>,
) -> ApiResult<Page<Group>> {
    let waiting_for = waiting_for.map(Into::into);
    let exact = caller.exact_match(&search, |group| GetGroup { queue: name.clone(), group }).await;
    let exact = exact.filter(|group| waiting_for.is_none() || group.waiting_for == waiting_for);
    let page_request = paging.search_request(search)?;
    let order = order.map(Into::into);
    let list = |page| ListGroups { queue: name.clone(), page, waiting_for, order };
    let page = match order {
        Some(_) => first_by_rank(&caller, page_request, exact, list).await?,
        None => caller.page_with_exact_first(page_request, exact, |lane| &lane.group, list).await?,
    };
    Ok(Json(view::Page { items: with_ages(&caller, page.items).await?, next: page.next }.into()))
}

/// One lane.
#[utoipa::path(get, path = "/queues/{name}/groups/{group}", tag = "groups", params(("name" = String, Path), ("group" = String, Path)), responses((status = OK, body = Group)))]
async fn show_group(Extension(caller): Extension<Caller>, Path((queue, group)): Lane) -> ApiResult<Group> {
    let group = *caller.request(GetGroup { queue, group }).await?;
    Ok(Json(with_ages(&caller, vec![group]).await?.remove(0).into()))
}

/// Stops a lane's deliveries until it is resumed.
#[utoipa::path(post, path = "/queues/{name}/groups/{group}/park", tag = "groups", params(("name" = String, Path), ("group" = String, Path)), responses((status = OK, body = Done)))]
async fn park_group(Extension(caller): Extension<Caller>, Path((queue, group)): Lane) -> ApiResult<Done> {
    caller.change(ParkGroup { queue, group }).await?;
    Ok(Json(Done {}))
}

/// Lets a parked lane go on, and leaves its dead letters where they are.
#[utoipa::path(post, path = "/queues/{name}/groups/{group}/resume", tag = "groups", params(("name" = String, Path), ("group" = String, Path)), responses((status = OK, body = Done)))]
async fn resume_group(Extension(caller): Extension<Caller>, Path((queue, group)): Lane) -> ApiResult<Done> {
    caller.change(ResumeGroup { queue, group }).await?;
    Ok(Json(Done {}))
}

/// Returns the dead letters that parked a lane to their own places, and lets it go on.
#[utoipa::path(post, path = "/queues/{name}/groups/{group}/replay", tag = "groups", params(("name" = String, Path), ("group" = String, Path)), responses((status = OK, body = Count)))]
async fn replay_group(Extension(caller): Extension<Caller>, Path((queue, group)): Lane) -> ApiResult<Count> {
    Ok(Json(Count { count: caller.change(ReplayGroup { queue, group }).await? as u64 }))
}

/// Gives a lane to another consumer, once all of it that is in flight has settled.
#[utoipa::path(post, path = "/queues/{name}/groups/{group}/move", tag = "groups", params(("name" = String, Path), ("group" = String, Path)), request_body = Option<Move>, responses((status = OK, body = Move)))]
async fn move_group(
    Extension(caller): Extension<Caller>,
    Path((queue, group)): Lane,
    JsonBody(Move { to }): JsonBody<Move>,
) -> ApiResult<Move> {
    Ok(Json(Move { to: Some(caller.request(MoveGroup { queue, group, to }).await?) }))
}

/// Moves a lane's waiting messages to the dead-letter queue, and unparks it.
#[utoipa::path(post, path = "/queues/{name}/groups/{group}/dead-letter", tag = "groups", params(("name" = String, Path), ("group" = String, Path)), responses((status = OK, body = Count)))]
async fn dead_letter_group(Extension(caller): Extension<Caller>, Path((queue, group)): Lane) -> ApiResult<Count> {
    Ok(Json(Count { count: caller.sweep(&queue, SweepKind::DeadLetter(group.into())).await? }))
}
