//! Drives the core on tokio, with its store, and gives adapters their one handle.
//!
//! One task owns the core. A connection hands it the commands of each read as one batch, and gets
//! events back through a mailbox. Flushes, cold reads and the backlog file have a thread each.
//!
//! This crate is internal to lanemq and has no stable API.

mod adapter;
mod backlogs;
mod bom;
mod bridge_export;
pub mod bridges;
mod buffers;
mod channel;
mod client;
mod client_login;
mod clock;
pub mod cluster;
mod coarse_sleep;
mod cold_reads;
mod connection;
mod core_task;
mod descriptor;
mod error;
mod failover;
mod history;
mod inbox;
pub mod json;
mod leader_lease;
mod limits;
pub mod link;
mod listener_options;
pub mod log_limit;
mod logins;
mod mailbox;
mod namespace;
mod namespace_shared;
mod namespaces;
mod notices;
mod numbered;
mod output;
mod peer;
mod process;
mod publish_window;
mod rates;
mod restoring;
mod resumable;
mod schedule;
mod scheduler;
mod shard_handle;
mod terms;
mod transactions;
mod transport;
mod web;
mod writer;

pub use adapter::{Adapter, Context, NamedNamespace, Timeouts, Turn};
pub use bom::without_bom;
pub use bridge_export::{BRIDGE_PREFIX, export_copy};
pub use client::Client;
pub use clock::{Clock, wall_clock};
pub use coarse_sleep::coarse_sleep;
pub use connection::{IdleConnection, Serving};
pub use descriptor::{Accepted, Descriptor, FormatReader, PutDatagram, RequestServer, Server, Sibling, SocketKind};
pub use error::{RequestError, Stopped};
pub use failover::resume_clients;
pub use history::Sample;
pub use inbox::ClientSetting;
pub use lanemq_core::LoginError;
pub use lanemq_store::{
    Error as StoreError, Image, check_image, inspect as inspect_data, namespace_dir, restore as restore_data,
    stored_namespaces,
};
pub use limits::Limits;
pub use listener_options::{KeyError, ListenerEntry, ListenerKeys, ListenerOptions};
pub use logins::{
    Admitted, AuthConfig, Credentials, Directory, KeySource, TokenConfig, check_key_file, hash_password,
    is_password_hash,
};
pub use namespace::{Namespace, Observe, Restored, Running, Setup};
pub use namespaces::{Namespaces, Served};
pub use numbered::Numbered;
pub use peer::Peer;
pub use process::{Certificate, Process, Reloaded};
pub use publish_window::PublishWindow;
pub use rates::Meter;
pub use schedule::ScheduleProperty;
pub use shard_handle::{ShardHandle, Traffic};
pub use terms::Terms;
pub use transactions::{OpenTransaction, OpenTransactions, Settlement, TransactionError, transaction_for_core};
pub use transport::{Stream, Transport};
pub use web::{WebAddress, WebClient};
pub use writer::{Writer, WriterEvent, catch_panic};
