//! Describes HTTP to the broker.

use std::sync::Arc;

use lanemq_runtime::{Descriptor, Node, Process, RequestServer, Server, json};

use crate::server::Api;
use crate::{MaybeCluster, PROTOCOL};

pub const DESCRIPTOR: Descriptor = Descriptor {
    default_port: Some(8161),
    mdns_service: Some("_http._tcp.local."),
    mdns_tls_service: Some("_https._tcp.local."),
    format: Some(json::READER),
    ..Descriptor::new("http", PROTOCOL, Server::Requests(start))
};

fn start(node: Node, cluster: MaybeCluster, process: Arc<dyn Process>) -> Box<dyn RequestServer> {
    Box::new(Api::new(node, cluster, process))
}
