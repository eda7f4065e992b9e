//! A queue's figures, and the ways on for a parked group.

use axum::Json;
use axum::extract::{Path, State};
use lanemq_core::{Command, LinkId, Name};
use lanemq_runtime::{Client, Engine};
use serde_json::{Value, json};

use crate::{Caller, Problem};

type Answer = Result<Json<Value>, Problem>;

pub async fn ready(State(caller): State<Caller>) -> Result<&'static str, Problem> {
    Ok(caller.engine.call(|_| "ok\n").await?)
}

pub async fn show(State(caller): State<Caller>, Path(name): Path<String>) -> Answer {
    let queue = caller.engine.call(move |core| core.queue_report(&name)).await??;
    Ok(Json(json!({
        "name": queue.name.as_str(),
        "ready": queue.ready,
        "in_flight": queue.in_flight,
        "delayed": queue.delayed,
        "bytes": queue.bytes,
        "consumers": queue.consumers,
        "groups": queue.groups,
        "dropped": queue.dropped,
        "parked": queue.parked.iter().map(Name::as_str).collect::<Vec<_>>(),
    })))
}

pub async fn resume(State(caller): State<Caller>, Path((name, group)): Path<(String, String)>) -> Answer {
    caller.engine.call(move |core| core.resume(&name, &group)).await??;
    once_safe(&caller.engine, json!({})).await
}

pub async fn replay(State(caller): State<Caller>, Path((name, group)): Path<(String, String)>) -> Answer {
    let replayed = caller.engine.call(move |core| core.replay(&name, &group)).await??;
    once_safe(&caller.engine, json!({ "replayed": replayed })).await
}

async fn once_safe(engine: &Engine, answer: Value) -> Answer {
    let client = Client::connect(engine, 0);
    client.submit(vec![Command::Sync(LinkId::default())]);
    client.events().await?;
    Ok(Json(answer))
}
