//! Runs `lanemq exchanges` and `lanemq bindings`.

use anyhow::Result;
use clap::Args;
use hyper::Method;
use serde_json::json;

use super::api::encoded;
use super::lists::List;

#[derive(Args)]
pub struct Exchanges {
    /// Create this exchange
    #[arg(long, value_name = "NAME", conflicts_with_all = ["search", "limit", "delete"])]
    add: Option<String>,
    /// The type of the new exchange: direct, which is the default, fanout, topic or headers
    #[arg(long = "type", value_name = "TYPE", requires = "add")]
    kind: Option<String>,
    /// Delete this exchange, with its bindings
    #[arg(long, value_name = "NAME", conflicts_with_all = ["search", "limit"])]
    delete: Option<String>,
    #[command(flatten)]
    list: List,
}

#[derive(Args)]
pub struct Bindings {
    /// Bind a queue to this exchange
    #[arg(long, value_name = "EXCHANGE", requires = "queue", conflicts_with_all = ["search", "limit", "delete"])]
    add: Option<String>,
    /// The queue of the new binding
    #[arg(long, requires = "add")]
    queue: Option<String>,
    /// The routing key or pattern of the new binding
    #[arg(long, value_name = "KEY", requires = "add")]
    routing_key: Option<String>,
    /// Delete the binding with this id
    #[arg(long, value_name = "ID", conflicts_with_all = ["search", "limit"])]
    delete: Option<String>,
    #[command(flatten)]
    list: List,
}

impl Exchanges {
    pub async fn run(self) -> Result<()> {
        let (output, route) = (&self.list.output, |name| format!("exchanges/{}", encoded(name)));
        if let Some(name) = &self.add {
            return output.change(Method::PUT, &route(name), Some(json!({ "type": self.kind })), "Declared.").await;
        }
        if let Some(name) = &self.delete {
            return output.change(Method::DELETE, &route(name), None, "Deleted.").await;
        }
        let keys = ["name", "type", "durable", "internal", "alternate", "bindings"];
        self.list.show("exchanges?", &keys, "There is no such exchange.").await
    }
}

impl Bindings {
    pub async fn run(self) -> Result<()> {
        let output = &self.list.output;
        if let Some(exchange) = &self.add {
            let ends = json!({ "exchange": exchange, "queue": self.queue, "key": self.routing_key });
            return output.change(Method::POST, "bindings", Some(ends), "Bound.").await;
        }
        if let Some(id) = &self.delete {
            return output.change(Method::DELETE, &format!("bindings/{}", encoded(id)), None, "Deleted.").await;
        }
        let keys = ["id", "exchange", "key", "queue", "to_exchange", "arguments"];
        self.list.show("bindings?", &keys, "There is no such binding.").await
    }
}
