//! The options of a binding. Most have only a QoS, and those take no allocation.

use std::ops::Deref;
use std::sync::LazyLock;

use crate::model::{QoS, SubscriptionOptions};

static PLAIN: LazyLock<[SubscriptionOptions; 3]> = LazyLock::new(|| {
    [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce].map(|qos| SubscriptionOptions { qos, ..Default::default() })
});

pub(super) enum KeptOptions {
    Plain(QoS),
    Own(Box<SubscriptionOptions>),
}

impl From<SubscriptionOptions> for KeptOptions {
    fn from(options: SubscriptionOptions) -> Self {
        if options == *Self::Plain(options.qos) { Self::Plain(options.qos) } else { Self::Own(Box::new(options)) }
    }
}

impl Deref for KeptOptions {
    type Target = SubscriptionOptions;

    fn deref(&self) -> &SubscriptionOptions {
        match self {
            Self::Plain(qos) => &PLAIN[*qos as usize],
            Self::Own(options) => options,
        }
    }
}
