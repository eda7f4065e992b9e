//! How the kinds of queue differ. A queue's policy is fixed when it is created.

use crate::model::QueueKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QueuePolicy {
    /// Consumers share the work, lane by lane and urgent lanes first. Queues, shares and shared subscriptions do so.
    Shared,
    /// A durable subscription with one subscriber has lanes, so that a retry holds up only its own group. The lane
    /// with the oldest message goes first.
    ByArrival,
    /// A topic subscription that ends with its consumer is first in, first out.
    Fifo,
    /// An MQTT session is first in, first out too, and has QoS levels and packet ids.
    Session,
}

impl QueuePolicy {
    /// `is_shared` matters only for a subscription, whose kind does not tell.
    pub(super) fn of(kind: &QueueKind, is_shared: bool) -> Self {
        match kind {
            QueueKind::Session(_) => Self::Session,
            QueueKind::Private => Self::Fifo,
            QueueKind::Subscription(_) if !is_shared => Self::ByArrival,
            _ => Self::Shared,
        }
    }

    /// Whether groups are ignored. All messages then stand in one line, most of which can be in a backlog on disk.
    pub(super) fn ignores_groups(self) -> bool {
        matches!(self, Self::Fifo | Self::Session)
    }

    /// Whether its one subscriber gets the messages in the order of their arrival, whatever their priority.
    pub fn has_one_subscriber(self) -> bool {
        self != Self::Shared
    }

    /// Whether the subscription limits a message's QoS. A message at QoS 0 is then neither stored nor settled.
    pub(super) fn has_qos_levels(self) -> bool {
        self == Self::Session
    }

    /// Whether a delivery has a packet id. Once the client may have seen the id, the message must be sent until
    /// it is settled: it is never given up, and never expires.
    pub(super) fn has_packet_ids(self) -> bool {
        self == Self::Session
    }
}
