//! What a bridge asks of the other broker, and what that broker answers.

use std::ops::RangeInclusive;
use std::time::Duration;

/// The other side is asked to say something this often.
pub const KEEP_ALIVE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct BridgeOptions {
    /// The client id is the same at each attempt, so that an MQTT session goes on.
    pub client: String,
    /// The size includes all headers. A larger message is skipped.
    pub max_message_size: usize,
    /// Each message names its own address.
    pub is_anonymous: bool,
    pub mqtt: MqttBridging,
}

/// Holds what only a bridge over MQTT can ask for.
#[derive(Clone, Default)]
pub struct MqttBridging {
    /// A receiver subscribes to these.
    pub filters: Vec<String>,
    /// Its session may still have these from an earlier configuration.
    pub stale_filters: Vec<String>,
    /// It sends as well as receives, and does not want its own messages back.
    pub also_sends: bool,
    /// Under 3.1.1 it says so with a flag that is Mosquitto's, and that some brokers refuse.
    pub uses_bridge_flag: bool,
    /// The other broker keeps a 1 there while the bridge is connected, and else a 0.
    pub state_topic: Option<String>,
}

/// Holds what the other broker has said as the connection opened.
#[derive(Clone, Copy, Default)]
pub struct RemoteInfo {
    pub is_lanemq: bool,
    /// This is `None` if the connection has not asked for a persistent session.
    pub has_kept_session: Option<bool>,
    /// This is how long it will keep the session, if that is less than was asked.
    pub shortened_session: Option<Duration>,
}

pub struct Answer {
    /// They may wrap around.
    pub ids: RangeInclusive<u32>,
    pub remote_outcome: RemoteOutcome,
}

pub enum RemoteOutcome {
    Accepted,
    /// It was acknowledged, and went to nobody.
    NoSubscriber,
    /// The message is not at fault.
    TryLater(String),
    Refused(String),
}

impl RemoteOutcome {
    /// Both protocols have one code for a lack of room and for a message that breaks a limit for good.
    /// Another lanemq starts the second kind with the limit's name.
    pub(crate) fn over_limit(cause: String) -> Self {
        if cause.starts_with("limits.") { Self::Refused(cause) } else { Self::TryLater(cause) }
    }
}
