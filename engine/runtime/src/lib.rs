//! Drives the core on tokio, with its store, and gives adapters their one handle.
//!
//! One task owns the core. A connection hands it the commands of each read as one batch, and gets
//! events back through a mailbox. Flushes, cold reads and the backlog file have a thread each.
//!
//! This crate is internal to lanemq and has no stable API.

mod adapter;
mod backlogs;
mod bom;
pub mod bridges;
mod buffers;
mod client;
mod clock;
pub mod cluster;
mod cold_reads;
mod connection;
mod core_task;
mod descriptor;
mod engine;
mod error;
mod guesses;
mod inbox;
mod inputs;
pub mod json;
mod leader_lease;
mod leaving;
mod limits;
mod listener_options;
pub mod log_limit;
mod logins;
mod mailbox;
mod node;
mod notices;
mod restoring;
mod transport;
mod writer;

pub use adapter::{Adapter, Context, Pace, Peer, Turn};
pub use bom::without_bom;
pub use client::Client;
pub use clock::{Clock, wall_clock};
pub use descriptor::{Accepted, Descriptor, FormatReader, PutDatagram, RequestServer, Server, Serving, SocketKind};
pub use engine::{Engine, Traffic};
pub use error::{RequestError, Stopped};
pub use inbox::ClientSetting;
pub use lanemq_store::{Error as StoreError, Image, check_image, inspect as inspect_data, restore as restore_data};
pub use leaving::{BRIDGE_PREFIX, leaving};
pub use limits::Limits;
pub use listener_options::{KeyError, ListenerEntry, ListenerKeys, ListenerOptions};
pub use logins::{Credentials, Denied, Secret, Users, hash_password};
pub use node::{Node, Restored, Running, Setup};
pub use transport::{Stream, Transport};
pub use writer::{Report, Writer, or_panic};
