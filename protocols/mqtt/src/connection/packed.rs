//! What is kept of an idle connection. A part that has nothing to remember takes one empty pointer.

use lanemq_core::Time;

use super::deliveries::Deliveries;
use super::{Mqtt, Phase};

fn boxed_unless<T>(part: T, is_blank: fn(&T) -> bool) -> Option<Box<T>> {
    (!is_blank(&part)).then(|| Box::new(part))
}

/// Only an open connection is ever idle.
pub(super) fn pack(whole: Mqtt) -> impl FnOnce() -> Mqtt + Send {
    debug_assert!(matches!(whole.phase, Phase::Open));
    let Mqtt { context, capabilities, sender, keep_alive, .. } = whole;
    let Mqtt { is_bridge, is_own_bridge, has_session_expiry, .. } = whole;
    let max_aliases = whole.deliveries.max_aliases();
    let publishes = boxed_unless(whole.publishes, |publishes| publishes.is_blank());
    let deliveries = boxed_unless(whole.deliveries, Deliveries::is_blank);
    let subscriptions = boxed_unless(whole.subscriptions, |subscriptions| subscriptions.is_blank());
    move || Mqtt {
        context,
        phase: Phase::Open,
        capabilities,
        sender,
        keep_alive,
        heard_at: Time::ZERO,
        is_bridge,
        is_own_bridge,
        has_session_expiry,
        publishes: *publishes.unwrap_or_default(),
        deliveries: deliveries.map_or_else(|| Deliveries::new(max_aliases), |deliveries| *deliveries),
        subscriptions: *subscriptions.unwrap_or_default(),
    }
}
