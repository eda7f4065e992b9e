//! The one place where the rights to send and to receive are decided, whatever the protocol.

mod answers;
mod checks;
mod filter;
mod topology;
mod users;

pub(crate) use answers::Answerers;
pub(crate) use checks::{BRIDGE_STATE_PREFIX, Permissions};
pub(crate) use filter::AccessFilter;
pub(crate) use users::{Users, account_cost};
