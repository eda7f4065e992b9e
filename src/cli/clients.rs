//! Runs the commands about clients and what they have left at the broker, such as `lanemq clients`.

use anyhow::Result;
use clap::Args;
use hyper::Method;

use super::api::encoded;
use super::lists::List;
use super::messages;

#[derive(Args)]
pub struct Clients {
    /// End the connection with this id
    #[arg(long, value_name = "ID", conflicts_with_all = ["search", "limit"])]
    disconnect: Option<u64>,
    #[command(flatten)]
    list: List,
}

#[derive(Args)]
pub struct Sessions {
    /// List what waits for this client
    #[arg(long, value_name = "CLIENT", conflicts_with_all = ["search", "delete"])]
    messages: Option<String>,
    /// End this client's session, with all that waits in it
    #[arg(long, value_name = "CLIENT", conflicts_with_all = ["search", "limit"])]
    delete: Option<String>,
    #[command(flatten)]
    list: List,
}

#[derive(Args)]
pub struct Retained {
    /// Clear this topic's retained message
    #[arg(long, value_name = "TOPIC", conflicts_with_all = ["search", "limit"])]
    delete: Option<String>,
    #[command(flatten)]
    list: List,
}

#[derive(Args)]
pub struct Transactions {
    /// Commit this branch, in place of its transaction manager
    #[arg(long, value_name = "ID", group = "action", conflicts_with_all = ["search", "limit"])]
    commit: Option<String>,
    /// Roll this branch back
    #[arg(long, value_name = "ID", group = "action", conflicts_with_all = ["search", "limit"])]
    rollback: Option<String>,
    /// Forget the decision about this branch
    #[arg(long, value_name = "ID", group = "action", conflicts_with_all = ["search", "limit"])]
    forget: Option<String>,
    #[command(flatten)]
    list: List,
}

impl Clients {
    pub async fn run(self) -> Result<()> {
        if let Some(id) = self.disconnect {
            return self.list.output.change(Method::DELETE, &format!("connections/{id}"), None, "Disconnected.").await;
        }
        let keys = ["id", "client", "protocol", "address", "user", "connected_ms", "consumers", "in_flight", "held"];
        self.list.show("connections?", &keys, "There is no such connection.").await
    }
}

impl Sessions {
    pub async fn run(self) -> Result<()> {
        let output = &self.list.output;
        if let Some(client) = &self.delete {
            return output.change(Method::DELETE, &format!("sessions/{}", encoded(client)), None, "Deleted.").await;
        }
        if let Some(client) = &self.messages {
            let route = format!("sessions/{}/messages?", encoded(client));
            let page = output.api.list(&route, self.list.limit as usize).await?;
            return output.print(&page, |page| messages::table_of(page, &["address", "age_ms", "in_flight"]));
        }
        let keys = ["client", "user", "connected", "last_seen_ms", "subscriptions", "ready", "in_flight", "dropped"];
        self.list.show("sessions?", &keys, "There is no such session.").await
    }
}

pub async fn subscriptions(list: List) -> Result<()> {
    let keys = ["filter", "subscriber", "qos", "selector", "durable"];
    list.show("subscriptions?", &keys, "There is no such subscription.").await
}

impl Retained {
    pub async fn run(self) -> Result<()> {
        if let Some(topic) = &self.delete {
            let route = format!("retained/{}", encoded(topic));
            return self.list.output.change(Method::DELETE, &route, None, "Cleared.").await;
        }
        let page = self.list.fetch("retained?").await?;
        self.list.output.print(&page, |page| messages::table_of(page, &["age_ms"]))
    }
}

impl Transactions {
    pub async fn run(self) -> Result<()> {
        let actions = [
            (&self.commit, Method::POST, "/commit", "Committed."),
            (&self.rollback, Method::POST, "/rollback", "Rolled back."),
            (&self.forget, Method::DELETE, "", "Forgotten."),
        ];
        for (id, method, step, done) in actions {
            if let Some(id) = id {
                return self
                    .list
                    .output
                    .change(method, &format!("transactions/{}{step}", encoded(id)), None, done)
                    .await;
            }
        }
        let keys = ["id", "state", "user", "age_ms", "sent", "received", "addresses"];
        self.list.show("transactions?", &keys, "There is no such branch.").await
    }
}
