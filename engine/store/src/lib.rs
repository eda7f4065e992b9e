//! Durable state on fjall. The database is the state; only a cluster's member has a [`Log`] beside it.
//!
//! `docs/storage.md` describes the format. This crate is internal to lanemq and has no stable API.

mod accounts;
mod backlog_file;
mod blocks;
mod chunks;
pub mod codec;
mod compaction_sync;
mod database;
mod directory;
mod error;
mod image;
mod journal_check;
mod keyspaces;
mod log;
mod reader;
mod reclaimer;
mod space;
mod stop_mark;
mod store;

pub use accounts::StoredAccounts;
pub use backlog_file::BacklogFile;
pub use directory::{FORMAT, IncomingImage, discard, inspect, namespace_dir, restore, stored_namespaces};
pub use error::Error;
pub use image::{Image, Images, check as check_image};
pub use log::{EntryParts, Log, LogReader};
pub use reader::{CatchUp, Reader};
pub use space::Compaction;
pub use store::{Restorer, Store};

type Result<T> = std::result::Result<T, Error>;
