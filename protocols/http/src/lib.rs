//! The HTTP listener: sending and receiving, management, metrics and the console.
//!
//! This crate is internal to lanemq and has no stable API.

mod auth;
mod descriptor;
mod error;
mod forward;
mod jobs;
mod json_body;
mod leases;
mod login_cookie;
mod message_search;
mod namespace_state;
mod openapi;
mod paging;
mod routes;
mod schema;
mod scope;
mod server;
mod strict_input;

use std::sync::Arc;

use lanemq_core::Protocol;
use lanemq_runtime::cluster::Cluster;

pub use descriptor::DESCRIPTOR;

const PROTOCOL: Protocol = Protocol(4);
const PREFIX: &str = "/api/v1";

/// This is `None` for a broker that runs alone.
type MaybeCluster = Option<Arc<dyn Cluster>>;
