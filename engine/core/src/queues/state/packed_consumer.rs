//! What is kept of a plain consumer while it holds no message and no lane.

use serde::{Deserialize, Serialize};

use super::consumer::Isolation;
use super::{AckRate, Consumer};
use crate::collections::{Encoded, List, Pack};
use crate::context::QueueRef;
use crate::model::{ClientId, LinkId, Name, QoS, Rank, Time};

#[derive(Serialize, Deserialize)]
pub(crate) struct ConsumerAtRest {
    serial: u32,
    client: ClientId,
    client_name: Name,
    link: LinkId,
    queue: QueueRef,
    qos: QoS,
    can_overtake: bool,
    outlasts_leader: bool,
    is_in_rotation: bool,
    served_before_at: u64,
    delivered: u64,
    progress_at: Time,
    settled_since_check: u32,
    acks: AckRate,
}

impl Pack for Consumer {
    type Packed = Encoded<ConsumerAtRest>;

    fn pack(&mut self) -> Option<Self::Packed> {
        // Every field is named, so that a new one cannot be forgotten.
        let Self {
            serial,
            client,
            ref client_name,
            link,
            queue,
            qos,
            can_overtake,
            outlasts_leader,
            is_in_rotation,
            served_before_at,
            delivered,
            progress_at,
            settled_since_check,
            acks,
            ref unsettled,
            ref rolled_back,
            ref ready,
            part: None,
            rank: Rank { is_exclusive: false, priority: 0 },
            is_preferred: false,
            is_standby: false,
            is_subscriber: true,
            is_sole: false,
            channel: None,
            is_polling: false,
            borrows_lanes: false,
            has_left: false,
            delivery_limit: u64::MAX,
            prefetch: u32::MAX,
            guessed_prefetch: None,
            is_throttled: false,
            is_draining: false,
            is_drain_empty: false,
            enlisted: 0,
            holds_suspect: false,
            isolation: Isolation::Off,
            progress_timer: None,
            owned: List { head: None, tail: None },
            owned_count: 0,
            handover_balance: 0,
            ramp_lanes: 0,
            earned_lanes: 0,
            starvation: None,
            selection: None,
            browser: None,
            is_woken: false,
            is_blocked_by_client: false,
            is_suspended: false,
        } = *self
        else {
            return None;
        };
        if !unsettled.is_empty() || !rolled_back.is_empty() || ready.len() > 0 {
            return None;
        }
        Encoded::new(&ConsumerAtRest {
            serial,
            client,
            client_name: client_name.clone(),
            link,
            queue,
            qos,
            can_overtake,
            outlasts_leader,
            is_in_rotation,
            served_before_at,
            delivered,
            progress_at,
            settled_since_check,
            acks,
        })
    }

    fn unpack(packed: Self::Packed) -> Self {
        let kept = packed.decode();
        Self {
            qos: kept.qos,
            can_overtake: kept.can_overtake,
            outlasts_leader: kept.outlasts_leader,
            is_in_rotation: kept.is_in_rotation,
            served_before_at: kept.served_before_at,
            delivered: kept.delivered,
            progress_at: kept.progress_at,
            settled_since_check: kept.settled_since_check,
            acks: kept.acks,
            is_subscriber: true,
            delivery_limit: u64::MAX,
            ..Self::new(kept.serial, kept.client, kept.client_name, kept.link, kept.queue)
        }
    }
}
