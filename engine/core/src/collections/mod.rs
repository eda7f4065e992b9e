//! General containers that the parts keep their state in.

mod arena;
mod by_user;
mod list;
mod table;

pub(crate) use arena::Arena;
pub(crate) use by_user::ByUser;
pub(crate) use list::{Links, List};
pub(crate) use table::Table;

const STALE: &str = "a key has outlived its value";
