//! A consistent copy of the data, while the broker runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use lanemq_core::{DEFAULT_NAMESPACE, Name};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::auth::Caller;
use crate::error::ApiError;

const MAX_RUNNING_BACKUPS: usize = 4;
/// A backup keeps the space of removed messages, so a reader that stalls loses it.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// The admins of the broker have theirs under no name, so that those of a namespace cannot hold them up.
type Permits = Mutex<HashMap<Option<Name>, Arc<Semaphore>>>;

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(backup)).layer(Extension(Arc::<Permits>::default()))
}

/// All that was acknowledged before the request, for `lanemq restore`.
#[utoipa::path(get, path = "/backup", tag = "broker", responses((status = OK, content_type = "application/octet-stream")))]
async fn backup(
    Extension(caller): Extension<Caller>,
    Extension(permits): Extension<Arc<Permits>>,
) -> Result<impl IntoResponse, ApiError> {
    if caller.namespaces.has_others() && caller.watches_broker && !caller.has_named_namespace {
        return Err(ApiError::bad_request(
            "this copies one namespace: name it, or run `lanemq backup` for all of them",
        ));
    }
    if caller.shard.namespace_name() == DEFAULT_NAMESPACE && !caller.is_admin_of_broker {
        let cause = "the default namespace holds all stored users, so this needs an admin without a namespace";
        return Err(ApiError(StatusCode::FORBIDDEN, cause.into()));
    }
    let busy = |_| {
        ApiError(
            StatusCode::TOO_MANY_REQUESTS,
            format!("{MAX_RUNNING_BACKUPS} backups are running: wait for one to end"),
        )
    };
    let holder = (!caller.is_admin_of_broker).then(|| caller.shard.namespace_name().clone());
    let permits = permits.lock().entry(holder).or_insert_with(|| Arc::new(Semaphore::new(MAX_RUNNING_BACKUPS))).clone();
    let permit = permits.try_acquire_owned().map_err(busy)?;
    let mut image = caller.shard.image().await?;
    let (chunks, mut sent) = mpsc::channel(1);
    tokio::spawn(async move {
        let _held = permit;
        while let Ok((Some(chunk), rest)) = spawn_blocking(|| (image.next_chunk().transpose(), image)).await {
            let has_failed = chunk.is_err();
            if chunks.send_timeout(chunk, READ_TIMEOUT).await.is_err() || has_failed {
                break;
            }
            image = rest;
        }
    });
    let body = Body::from_stream(futures_util::stream::poll_fn(move |context| sent.poll_recv(context)));
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], body))
}
