//! Messages that were received over HTTP, and are held for their receiver until a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use lanemq_core::requests::SettleTags;
use lanemq_core::{Ending, Event, Name, Outcome, Remark, Tag};
use lanemq_runtime::{Client, ShardHandle};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::auth::Caller;
use crate::error::ApiError;

const MAX_LEASES: usize = 100_000;

#[derive(Default)]
pub struct Leases(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// The key is the number of a lease's first message.
    leases: BTreeMap<u64, Lease>,
    next_number: u64,
}

struct Lease {
    /// Tags mean something only to the core that gave them.
    shard: ShardHandle,
    queue: String,
    user: Option<Name>,
    tags: Vec<Option<Tag>>,
    unsettled: usize,
    /// Dropping it ends the lease's consumer.
    _held: oneshot::Sender<()>,
}

impl Leases {
    /// Keeps `client` until its messages are settled or the time is up, and tells the number of the first.
    pub fn grant(
        self: Arc<Self>,
        caller: &Caller,
        queue: &str,
        mut client: Client,
        tags: Vec<Tag>,
        time: Duration,
    ) -> Result<u64, ApiError> {
        let mut table = self.0.lock();
        if table.leases.len() >= MAX_LEASES {
            return Err(ApiError(StatusCode::TOO_MANY_REQUESTS, format!("{MAX_LEASES} leases are open: settle some")));
        }
        // Numbers follow the clock, so that a number from before a restart names nothing. JavaScript can hold it.
        let first = table.next_number.max(lanemq_runtime::wall_clock().0 * 1000);
        table.next_number = first + tags.len() as u64;
        let (_held, settled) = oneshot::channel();
        let shard = caller.shard.clone();
        let user = caller.user().cloned();
        let unsettled = tags.len();
        let tags = tags.into_iter().map(Some).collect();
        table.leases.insert(first, Lease { shard, queue: queue.into(), user, tags, unsettled, _held });
        drop(table);
        client.ending = Ending::Lost;
        tokio::spawn(async move {
            let is_last = |event: &Event| matches!(event, Event::Detached(..) | Event::Evicted(_));
            let ended = async { while client.events().await.is_ok_and(|events| !events.iter().any(is_last)) {} };
            tokio::select! {
                _ = tokio::time::timeout(time, settled) => {}
                () = ended => {}
            }
            self.0.lock().leases.remove(&first);
        });
        Ok(first)
    }

    /// Settles those that it can, and tells the numbers that name no unsettled message of this user.
    pub async fn settle(
        &self,
        caller: &Caller,
        queue: &str,
        numbers: Vec<u64>,
        outcome: Outcome,
        remark: Option<Arc<Remark>>,
    ) -> Result<Vec<u64>, ApiError> {
        // A lease that is used up must outlive the outcomes, or its end would give the messages back.
        let mut finished = Vec::new();
        let taken: Vec<_> = numbers.iter().map(|&number| self.take(caller, queue, number, &mut finished)).collect();
        let tags = taken.iter().flatten().copied().collect();
        let mut was_settled = caller.request(SettleTags { tags, outcome, remark }).await?.into_iter();
        drop(finished);
        caller.shard.sync().await?;
        let mut stale = Vec::new();
        for (number, tag) in numbers.into_iter().zip(taken) {
            if tag.is_none() || was_settled.next() != Some(true) {
                stale.push(number);
            }
        }
        Ok(stale)
    }

    fn take(&self, caller: &Caller, queue: &str, number: u64, finished: &mut Vec<Lease>) -> Option<Tag> {
        let leases = &mut self.0.lock().leases;
        let is_own =
            |lease: &Lease| lease.queue == queue && lease.user.as_ref() == caller.user() && lease.shard == caller.shard;
        let (&first, lease) = leases.range_mut(..=number).next_back().filter(|(_, lease)| is_own(lease))?;
        let tag = lease.tags.get_mut(usize::try_from(number - first).ok()?)?.take()?;
        lease.unsettled -= 1;
        if lease.unsettled == 0 {
            finished.extend(leases.remove(&first));
        }
        Some(tag)
    }
}
