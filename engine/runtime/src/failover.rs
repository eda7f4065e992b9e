//! The task that introduces this node to each leader, and gives its clients up when there is none for too long.

use std::time::Duration;

use lanemq_core::{Event, Name, NodeAdmission, NodeId, NodeRequest};
use tokio::time::timeout;

use crate::resumable::Resumables;
use crate::{Client, ClientSetting, Namespace, ShardHandle, Stopped};

/// Other tasks get a turn after so many clients have resumed.
const CLIENTS_PER_TURN: usize = 256;

/// It runs until it is dropped, which ends the clients that have no leader.
pub async fn resume_clients(namespace: Namespace, name: Name, failover_timeout: Duration) {
    let resumables = namespace.resumables();
    let _enabled = Enabled::new(resumables);
    let mut earlier = None;
    loop {
        let Ok((shard, own, admission)) = timeout(failover_timeout, arrive(&namespace, &name, earlier)).await else {
            resumables.give_up(Stopped::NoLeader, || namespace.shard().is_serving());
            earlier = None;
            continue;
        };
        let has_kept_id = earlier.replace(admission.id) == Some(admission.id);
        for (index, client) in resumables.begin_serving(&shard, admission.id).into_iter().enumerate() {
            client.move_to(&shard, &admission, has_kept_id);
            if index % CLIENTS_PER_TURN == CLIENTS_PER_TURN - 1 {
                tokio::task::yield_now().await;
            }
        }
        drop(admission);
        own.configure(ClientSetting::Node(NodeRequest::AllResumed));
        tokio::select! {
            () = async { while own.events().await.is_ok() {} } => {}
            _ = namespace.shard_that(|other| *other != shard) => {}
        }
        resumables.end_serving();
    }
}

/// The client that is returned stands for this node.
async fn arrive(namespace: &Namespace, name: &Name, earlier: Option<NodeId>) -> (ShardHandle, Client, NodeAdmission) {
    let mut tried = None;
    loop {
        let shard = namespace.shard_that(|shard| shard.is_serving() && Some(shard) != tried.as_ref()).await;
        let own = Client::connect(&shard, 0);
        own.configure(ClientSetting::Node(NodeRequest::Arrive {
            name: name.clone(),
            earlier,
            fresh: NodeId(rand::random()),
        }));
        let answer = tokio::select! {
            events = own.events() => events.ok().and_then(|events| events.into_iter().next()),
            _ = namespace.shard_that(|other| *other != shard) => None,
        };
        if let Some(Event::NodeAdmitted(admission)) = answer {
            return (shard, own, *admission);
        }
        tried = Some(shard);
    }
}

struct Enabled<'a>(&'a Resumables);

impl<'a> Enabled<'a> {
    fn new(resumables: &'a Resumables) -> Self {
        resumables.enable();
        Self(resumables)
    }
}

impl Drop for Enabled<'_> {
    fn drop(&mut self) {
        self.0.disable();
    }
}
