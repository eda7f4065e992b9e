//! What is kept of an MQTT session's queue while it has no message.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Queue, QueuePolicy};
use crate::collections::{Encoded, Pack};
use crate::context::{CommitPoint, LaneRef};
use crate::model::view::{Counts, DeclaredBy};
use crate::model::{ConsumerRef, Name, Priority, QueueId, QueueKind, QueueSettings, Seq, Time};

#[derive(Serialize, Deserialize)]
pub(crate) struct QueueAtRest {
    id: QueueId,
    client_id: Name,
    is_durable: bool,
    lane: Option<LaneRef>,
    consumer: Option<ConsumerRef>,
    is_in_rotation: bool,
    newest: Seq,
    seen_up_to: Seq,
    backlog_in_doubt: Range<u64>,
    awaited_commit: CommitPoint,
    counts: Counts,
    drop_noticed_at: Time,
}

impl Pack for Queue {
    type Packed = (Encoded<QueueAtRest>, Arc<QueueSettings>);

    fn pack(&mut self) -> Option<Self::Packed> {
        // Every field is named, so that a new one cannot be forgotten. Those that are left open follow from the others.
        let Self {
            id,
            kind: QueueKind::Session(ref client_id),
            ref settings,
            is_durable,
            newest,
            seen_up_to,
            ref backlog_in_doubt,
            awaited_commit,
            counts,
            drop_noticed_at,
            ref lane_slots,
            ref consumers,
            ref rotation,
            ref woken,
            ref selective,
            ref browsers,
            subscribers,
            policy: QueuePolicy::Session,
            declared_by: DeclaredBy::Use,
            terms: None,
            is_transient: false,
            is_paused: false,
            deletion: None,
            dead_letter_queue: None,
            backlog: None,
            expiries: None,
            ungrouped_ready: 0,
            needs_dispatch: false,
            lookahead: None,
            dispatchable: 0,
            fewest_lanes: 0,
            has_ranks: false,
            has_priorities: false,
            leaving_consumers: 0,
            starvation: None,
            ramp: None,
            messages: 0,
            batch_noticed_at: Time::ZERO,
            lanes: _,
            ungrouped: _,
            by_age: _,
            ready: _,
            ready_by_arrival: _,
            returned: _,
            suspects_set_aside: _,
            bytes: _,
            unstored_bytes: _,
            in_flight: _,
            in_flight_bytes: _,
            delayed: _,
            by_priority: _,
        } = *self
        else {
            return None;
        };
        let (lane, consumer) = (self.fifo_lane(), consumers.first().copied());
        let has_plain_consumer = consumers.len() <= 1
            && consumers.len() == subscribers as usize
            && (rotation.is_empty() || rotation == consumers)
            && woken.len() + selective.len() + browsers.len() == 0;
        if !has_plain_consumer || lane_slots.len() != usize::from(lane.is_some()) || lane_slots.get(0) != lane.as_ref()
        {
            return None;
        }
        let kept = QueueAtRest {
            id,
            client_id: client_id.clone(),
            is_durable,
            lane,
            consumer,
            is_in_rotation: !rotation.is_empty(),
            newest,
            seen_up_to,
            backlog_in_doubt: backlog_in_doubt.clone(),
            awaited_commit,
            counts,
            drop_noticed_at,
        };
        Some((Encoded::new(&kept)?, settings.clone()))
    }

    fn unpack((kept, settings): Self::Packed) -> Self {
        let kept = kept.decode();
        let mut queue = Self {
            is_durable: kept.is_durable,
            lane_slots: kept.lane.into_iter().enumerate().collect(),
            consumers: kept.consumer.into_iter().collect(),
            rotation: kept.consumer.filter(|_| kept.is_in_rotation).into_iter().collect(),
            subscribers: kept.consumer.is_some().into(),
            newest: kept.newest,
            seen_up_to: kept.seen_up_to,
            backlog_in_doubt: kept.backlog_in_doubt,
            awaited_commit: kept.awaited_commit,
            counts: kept.counts,
            drop_noticed_at: kept.drop_noticed_at,
            ..Self::new(kept.id, QueueKind::Session(kept.client_id), QueuePolicy::Session, settings)
        };
        queue.ungrouped[Priority::LOWEST.index()] = kept.lane;
        queue
    }
}
