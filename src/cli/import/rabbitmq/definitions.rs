//! The parts of RabbitMQ's definitions file that are read.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Map, Value};

pub type Arguments = Map<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Definitions {
    vhosts: Vec<Parameter>,
    pub queues: Vec<InHost<Node>>,
    pub exchanges: Vec<InHost<Node>>,
    pub bindings: Vec<InHost<Binding>>,
    pub policies: Vec<InHost<Policy>>,
    pub users: Vec<User>,
    pub permissions: Vec<InHost<Permission>>,
    pub topic_permissions: Vec<InHost<Permission>>,
    pub parameters: Vec<Parameter>,
    pub global_parameters: Vec<Parameter>,
    #[serde(flatten)]
    pub others: Arguments,
}

/// The export of one virtual host does not name it.
#[derive(Deserialize)]
pub struct InHost<T> {
    vhost: Option<String>,
    #[serde(flatten)]
    item: T,
}

/// Stands for a virtual host, and the namespace that it becomes.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub name: &'a str,
    pub namespace: Option<&'a str>,
}

impl Host<'_> {
    pub const ROOT: Self = Self { name: "/", namespace: None };

    pub fn own<T>(self, all: &[InHost<T>]) -> impl Iterator<Item = &T> {
        all.iter().filter(move |each| each.vhost.as_deref().unwrap_or("/") == self.name).map(|each| &each.item)
    }
}

/// Stands for a queue or an exchange.
#[derive(Deserialize)]
pub struct Node {
    pub name: String,
    pub r#type: Option<String>,
    pub durable: Option<bool>,
    pub auto_delete: Option<bool>,
    pub internal: Option<bool>,
    #[serde(default)]
    pub arguments: Arguments,
}

#[derive(Deserialize)]
pub struct Binding {
    pub source: String,
    pub destination: String,
    pub destination_type: String,
    #[serde(default)]
    pub routing_key: String,
    #[serde(default)]
    pub arguments: Arguments,
}

#[derive(Deserialize)]
pub struct Policy {
    pub name: String,
    pub pattern: String,
    #[serde(rename = "apply-to")]
    pub apply_to: Option<String>,
    #[serde(default)]
    pub priority: i64,
    pub definition: Arguments,
}

#[derive(Deserialize)]
pub struct User {
    pub name: String,
    /// Only a file that was written by hand has it.
    pub password: Option<String>,
    pub password_hash: Option<String>,
    /// It is a list, or in older files one text with commas.
    #[serde(default)]
    pub tags: Value,
    #[serde(default)]
    pub limits: Arguments,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Permission {
    pub user: String,
    pub configure: String,
    pub write: String,
    pub read: String,
}

#[derive(Deserialize)]
pub struct Parameter {
    pub name: String,
    #[serde(default)]
    pub component: String,
}

impl Definitions {
    pub fn is_recognized(&self) -> bool {
        self.vhosts.len() + self.queues.len() + self.exchanges.len() + self.users.len() > 0
            || self.others.contains_key("rabbit_version")
    }

    pub fn other_virtual_hosts(&self) -> BTreeSet<&str> {
        let of_nodes = self.queues.iter().chain(&self.exchanges).filter_map(|node| node.vhost.as_deref());
        self.vhosts.iter().map(|host| host.name.as_str()).chain(of_nodes).filter(|host| *host != "/").collect()
    }
}
