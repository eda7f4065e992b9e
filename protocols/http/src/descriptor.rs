//! Describes HTTP to the broker.

use lanemq_runtime::bridges::Bridges;
use lanemq_runtime::{Descriptor, Node, RequestServer, Server, json};

use crate::server::Api;
use crate::{MaybeCluster, PROTOCOL};

pub const DESCRIPTOR: Descriptor = Descriptor {
    default_port: Some(8161),
    mdns_service: Some("_http._tcp.local."),
    mdns_tls_service: Some("_https._tcp.local."),
    format: Some(json::READER),
    ..Descriptor::new("http", PROTOCOL, Server::Requests(start))
};

fn start(node: Node, cluster: MaybeCluster, bridges: Bridges) -> Box<dyn RequestServer> {
    Box::new(Api::new(node, cluster, bridges))
}
