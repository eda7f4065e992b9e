//! Describes HTTP to the broker.

use std::sync::Arc;

use lanemq_runtime::{Descriptor, Namespaces, Process, RequestServer, Server, json};

use crate::PROTOCOL;
use crate::server::Api;

pub const DESCRIPTOR: Descriptor = Descriptor {
    default_port: Some(8161),
    mdns_service: Some("_http._tcp.local."),
    mdns_tls_service: Some("_https._tcp.local."),
    format: Some(json::READER),
    ..Descriptor::new("http", PROTOCOL, Server::Requests(start))
};

fn start(namespaces: Namespaces, process: Arc<dyn Process>) -> Box<dyn RequestServer> {
    Box::new(Api::new(namespaces, process))
}
