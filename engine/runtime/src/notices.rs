//! What the core has to say, as lines of the log.

use lanemq_core::{BATCH_ADVICE, Notice};

use crate::{ShardHandle, log_limit};

pub(crate) fn log(notice: Notice) {
    match notice {
        Notice::Dropped { queue, total, reason } => {
            tracing::warn!(queue = queue.as_deref(), total, reason, "dropping messages");
        }
        Notice::MemoryShort { cause, used } => {
            let (most_in, bytes) = used.by_name().max_by_key(|(_, bytes)| *bytes).unwrap_or_default();
            tracing::warn!(most_in, bytes, "publishers wait: {cause}");
        }
        Notice::AwaitsBatch { queue, consumer } => {
            tracing::warn!(queue = &*queue, consumer, "a consumer seems to wait for a batch, but {BATCH_ADVICE}");
        }
        Notice::Forbidden { user, client, address, reason } => {
            if log_limit::RIGHTS.allows() {
                let [client, cause] = [&client, &reason].map(|text| log_limit::shortened(text));
                let peer = address.map(tracing::field::display);
                tracing::warn!(user = user.as_deref(), client, peer, cause, "refusing a request");
            }
        }
        Notice::Evicted { user, client, reason } => {
            if log_limit::RIGHTS.allows() {
                let (client, cause) = (log_limit::shortened(&client), reason.to_string());
                tracing::info!(user = user.as_deref(), client, cause, "a change of users has ended a client");
            }
        }
        Notice::UsersRemoved { user, sessions } => {
            tracing::info!(user = &*user, sessions, "the sessions of a removed user have ended");
        }
        Notice::Undeclared { queue, reason } => {
            tracing::warn!(
                queue = &*queue,
                reason,
                "a queue's settings from the API cannot be used: it has the defaults"
            );
        }
        Notice::Unbound { exchange, reason } => {
            tracing::warn!(exchange = &*exchange, %reason, "a binding of the configuration file cannot be made");
        }
        Notice::Parked { queue, group } => {
            tracing::warn!(queue = &*queue, group = &*group, "a group is parked until it is replayed or resumed");
        }
    }
}

pub(crate) async fn log_largest_backlogs(shard: ShardHandle) {
    for backlog in shard.largest_backlogs().await.unwrap_or_default() {
        let name = log_limit::shortened(&backlog.name);
        let messages = backlog.messages;
        let bytes = backlog.bytes;
        tracing::warn!(name, messages, bytes, "one of the largest backlogs on the low disk");
    }
}
