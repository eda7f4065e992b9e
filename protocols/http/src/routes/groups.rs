//! The lanes of a queue, and what is done to one.

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use lanemq_core::SweepKind;
use lanemq_core::view::{self, PageRequest};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Count, Done, queues};
use crate::given::Given;
use crate::guard::Caller;
use crate::paging::{Paging, Search, Slice};
use crate::problem::{Answer, Problem};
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
struct Choice {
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

async fn with_ages(caller: &Caller, mut groups: Vec<view::Group>) -> Result<Vec<view::Group>, Problem> {
    let ages = queues::ages(caller, groups.iter_mut().map(|group| group.oldest.take()).collect()).await?;
    Ok(groups.into_iter().zip(ages).map(|(group, oldest_age_ms)| view::Group { oldest_age_ms, ..group }).collect())
}

async fn foremost(
    caller: &Caller,
    mut window: PageRequest,
    slice: impl Slice<view::Group>,
) -> Result<view::Page<view::Group>, Problem> {
    let mut items = Vec::new();
    loop {
        let page = caller.slice(&window, &slice).await?;
        items.extend(page.items);
        items.sort_by_key(|group| group.rank);
        items.truncate(window.limit);
        let Some(next) = page.next else { return Ok(view::Page { items, next: None }) };
        window.cursor = Some(next);
    }
}

/// A queue's lanes, each with what it waits for. Listing changes nothing.
#[utoipa::path(get, path = "/queues/{name}/groups", tag = "groups", params(("name" = String, Path), Paging, Search, Choice), responses((status = OK, body = Page<Group>)))]
async fn list_groups(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
    Query(Choice { waiting_for, order }): Query<Choice>,
) -> Answer<Page<Group>> {
    let window = paging.searching(search)?;
    let (waiting_for, order) = (waiting_for.map(Into::into), order.map(Into::into));
    let slice =
        move |core: &mut lanemq_core::Core, window: &PageRequest| core.groups(&name, window, waiting_for, order);
    let page =
        if order.is_some() { foremost(&caller, window, slice).await? } else { caller.page(window, slice).await? };
    Ok(Json(view::Page { items: with_ages(&caller, page.items).await?, next: page.next }.into()))
}

/// One lane.
#[utoipa::path(get, path = "/queues/{name}/groups/{group}", tag = "groups", params(("name" = String, Path), ("group" = String, Path)), responses((status = OK, body = Group)))]
async fn show_group(Extension(caller): Extension<Caller>, Path((name, group)): Lane) -> Answer<Group> {
    let group = caller.look(move |core| core.group(&name, &group)).await?;
    Ok(Json(with_ages(&caller, vec![group]).await?.remove(0).into()))
}

/// Stops a lane's deliveries until it is resumed.
#[utoipa::path(post, path = "/queues/{name}/groups/{group}/park", tag = "groups", params(("name" = String, Path), ("group" = String, Path)), responses((status = OK, body = Done)))]
async fn park_group(Extension(caller): Extension<Caller>, Path((name, group)): Lane) -> Answer<Done> {
    caller.change(move |core| core.park(&name, &group)).await.map(|()| Json(Done {}))
}

/// Lets a parked lane go on, and leaves its dead letters where they are.
#[utoipa::path(post, path = "/queues/{name}/groups/{group}/resume", tag = "groups", params(("name" = String, Path), ("group" = String, Path)), responses((status = OK, body = Done)))]
async fn resume_group(Extension(caller): Extension<Caller>, Path((name, group)): Lane) -> Answer<Done> {
    caller.change(move |core| core.resume(&name, &group)).await.map(|()| Json(Done {}))
}

/// Returns the dead letters that parked a lane to their own places, and lets it go on.
#[utoipa::path(post, path = "/queues/{name}/groups/{group}/replay", tag = "groups", params(("name" = String, Path), ("group" = String, Path)), responses((status = OK, body = Count)))]
async fn replay_group(Extension(caller): Extension<Caller>, Path((name, group)): Lane) -> Answer<Count> {
    Ok(Json(Count { count: caller.change(move |core| core.replay(&name, &group)).await? as u64 }))
}

/// Gives a lane to another consumer, once all of it that is in flight has settled.
#[utoipa::path(post, path = "/queues/{name}/groups/{group}/move", tag = "groups", params(("name" = String, Path), ("group" = String, Path)), request_body = Option<Move>, responses((status = OK, body = Move)))]
async fn move_group(
    Extension(caller): Extension<Caller>,
    Path((name, group)): Lane,
    Given(Move { to }): Given<Move>,
) -> Answer<Move> {
    Ok(Json(Move { to: Some(caller.look(move |core| core.move_group(&name, &group, to.as_deref())).await?) }))
}

/// Moves a lane's waiting messages to the dead-letter queue, and unparks it.
#[utoipa::path(post, path = "/queues/{name}/groups/{group}/dead-letter", tag = "groups", params(("name" = String, Path), ("group" = String, Path)), responses((status = OK, body = Count)))]
async fn dead_letter_group(Extension(caller): Extension<Caller>, Path((name, group)): Lane) -> Answer<Count> {
    Ok(Json(Count { count: caller.sweep(&name, SweepKind::DeadLetter(group.into())).await? }))
}
