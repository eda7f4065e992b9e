//! General containers that the parts keep their state in.

mod arena;
mod by_user;
mod chunked;
mod encoded;
mod fifo_slab;
mod list;
mod slots;
mod small_map;
mod table;

pub(crate) use arena::Arena;
pub(crate) use by_user::ByUser;
pub(crate) use chunked::Chunked;
pub(crate) use encoded::Encoded;
pub(crate) use fifo_slab::FifoSlab;
pub(crate) use list::{Links, List};
pub(crate) use slots::{Pack, Slots};
pub(crate) use small_map::SmallMap;
pub(crate) use table::Table;

const STALE: &str = "a key has outlived its value";
