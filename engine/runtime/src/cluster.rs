//! A cluster as listeners and the API see it, without knowing how it works.

use std::pin::Pin;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Transport;

pub type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

pub trait Cluster: Send + Sync {
    /// Returns once this node can serve a new client, or a failover has had its time.
    fn until_serving(self: Arc<Self>) -> BoxFuture<()>;

    /// Connects to the leader for a client's requests, and sends it the preamble. `None` leaves the client to this node,
    /// which serves it or tells it that there is no leader.
    fn relay(self: Arc<Self>, preamble: Vec<u8>) -> BoxFuture<Option<Relay>>;

    fn view(&self) -> View;

    /// Says what [`View::problem`] would.
    fn problem(&self) -> Option<String>;

    /// Says whether this node has its vote, has caught up, and is reached by the leader, in each namespace that it holds.
    fn is_full_member(&self) -> bool;

    /// Returns once the members in reach have stored all that this leader has committed.
    fn until_stored_by_all(self: Arc<Self>) -> BoxFuture<()>;

    /// The error says what stands in the way.
    fn change(self: Arc<Self>, change: Change) -> BoxFuture<Result<(), String>>;
}

pub struct Relay {
    pub link: Box<dyn Transport>,
    /// Ends when the other end no longer leads, which a frozen or cut-off node cannot say itself.
    pub leader_lost: BoxFuture<()>,
}

pub enum Change {
    /// It gets its vote once it has caught up, and in the same step the member that it replaces goes.
    Add {
        name: String,
        address: String,
        replaces: Option<String>,
    },
    Remove(String),
    HandOver(Option<String>),
}

/// The cluster as one node sees it. A broker that runs alone has no members.
#[derive(Default, Serialize, ToSchema)]
#[schema(as = Cluster)]
pub struct View {
    /// The node that has answered.
    pub node: Option<String>,
    /// The member that does the dispatch of the default namespace, or of the one that was named.
    pub leader: Option<String>,
    /// Rises with each new leader.
    pub epoch: Option<u64>,
    /// Why this node cannot serve.
    pub problem: Option<String>,
    pub members: Vec<Member>,
    /// Those that the leader serves now.
    pub gateways: Vec<Gateway>,
    pub namespaces: Vec<NamespacePlaces>,
}

/// Where one namespace is.
#[derive(Serialize, ToSchema)]
pub struct NamespacePlaces {
    pub name: String,
    /// The member that does its dispatch.
    pub leader: Option<String>,
    /// The members that have a copy of its data, and a vote.
    pub replicas: Vec<String>,
    /// The members that are getting a copy.
    pub learners: Vec<String>,
    /// Why this node cannot serve it.
    pub problem: Option<String>,
}

/// A node that only has clients: no vote, and no data.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Gateway {
    pub name: String,
    /// Where the leader sees it come from.
    pub address: String,
    pub version: String,
}

#[derive(Serialize, ToSchema)]
pub struct Member {
    pub name: String,
    pub address: String,
    pub role: Role,
    pub reachable: bool,
    /// It has a leader for its clients.
    pub serves: bool,
    /// Why it cannot be reached, or cannot take part.
    pub error: Option<String>,
    /// About how many batches it is behind the leader.
    pub lag: Option<u64>,
    pub disk_low: bool,
    /// Its users, rules or queue settings are not those of the node that has answered.
    pub config_differs: bool,
    pub version: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Leader,
    Follower,
    /// It is catching up, and has no vote yet.
    Learner,
}

/// Only plain characters are allowed, so that a name is safe wherever it is shown.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if name.starts_with(|first: char| first.is_ascii_alphanumeric()) && name.len() <= 64 && name.bytes().all(is_plain) {
        Ok(())
    } else {
        Err("a name is a letter or digit, and then up to 63 more of those, or - _ .")
    }
}
