//! A bridge as its operator sees it.

use serde::Serialize;
use utoipa::ToSchema;

/// The counts are since this node started.
#[derive(Clone, Default, Serialize, ToSchema)]
pub struct Bridge {
    pub name: String,
    /// `in`, `out` or `both`.
    pub direction: &'static str,
    /// Without the password.
    pub url: String,
    /// With several topics, these have commas between them.
    pub local: String,
    pub remote: String,
    pub state: State,
    /// Messages that the other side has accepted.
    pub forwarded: u64,
    /// Times that a message was not accepted.
    pub refused: u64,
    /// Messages that came in and could not be taken. They are in the queue of the bridge's name with `.dlq` after it.
    pub set_aside: u64,
    /// Times that the other broker had forgotten the bridge's session, with what waited in it.
    pub sessions_lost: u64,
    /// Times that the other broker has agreed to keep the session for less than 30 days.
    pub sessions_shortened: u64,
    /// Set if the protocol cannot keep the bridge's promise.
    pub warning: Option<&'static str>,
    /// Messages that were not sent back to where they came from.
    pub echoes: u64,
    /// Connections that have failed or were lost.
    pub failures: u64,
    /// Sent, and not yet accepted.
    pub in_flight: usize,
    pub last_error: Option<String>,
    /// Since the Unix epoch.
    pub last_error_at_ms: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = BridgeState)]
pub enum State {
    /// Another node leads the cluster, and runs it.
    #[default]
    Standby,
    Connecting,
    Connected,
    /// It pauses before the next attempt.
    Waiting,
}
