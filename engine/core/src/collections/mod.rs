//! General containers that the parts keep their state in.

mod arena;
mod list;

pub(crate) use arena::Arena;
pub(crate) use list::{Links, List};
