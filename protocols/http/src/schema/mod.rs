//! The JSON forms of the core's views. Their comments become the API's description.

mod accounts;
mod clients;
mod exchanges;
mod groups;
mod page;
mod queues;
mod settings;
mod traces;
mod transactions;

pub use accounts::{Account, RoleKeys, UserKeys};
pub use clients::{Connection, Session, Subscription};
pub use exchanges::{Binding, BindingEnds, Exchange, ExchangeSettings};
pub use groups::{Group, GroupOrder, WaitingFor};
pub use page::Page;
pub use queues::{Backlog, Consumer, Queue};
pub use settings::Settings;
pub use traces::{TraceEvent, TraceFilter};
pub use transactions::Transaction;
