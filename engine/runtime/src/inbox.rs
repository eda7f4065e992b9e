//! What other tasks and threads hand to the core's task.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;

use lanemq_core::requests::{AdminReply, AdminRequest};
use lanemq_core::{
    AdminError, BacklogRead, Command, Ending, Envelope, EnvelopeRequest, LoginError, Name, NodeRequest, Placement,
    fixed_text,
};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::backlogs::Peek;
use crate::cold_reads::Read;
use crate::logins::{Admitted, LoginRequest};
use crate::mailbox::Mailbox;
use crate::{Stopped, StoreError};

pub(crate) enum Input {
    /// The number is the client's read-ahead in bytes.
    Connect(Arc<Mailbox>, u64),
    /// The number is the bytes of input that the commands were read from.
    Commands(Arc<Mailbox>, std::vec::IntoIter<Command>, usize),
    Configure(Arc<Mailbox>, Box<ClientSetting>),
    Disconnect(Arc<Mailbox>, Ending),
    /// The request is boxed, because every input would otherwise be as large as the largest request.
    Admin(Box<AdminRequest>, oneshot::Sender<Result<AdminReply, AdminError>>),
    Envelopes(EnvelopeRequest, Vec<Option<Arc<Envelope>>>),
    Backlog(BacklogRead, Vec<Placement>),
    Read(Read),
    PeekBacklog(Peek),
    /// The client is being delivered a request that was only on disk, and may answer to this.
    AllowAnswer(Arc<Mailbox>, Name),
    /// The leader checks the logins of all nodes.
    LogIn(Box<LoginRequest>, oneshot::Sender<Result<Admitted, LoginError>>),
    /// The leader's lease is fresh again, so clients that waited for it may go on.
    Resume,
    Stop(Stopped),
}

impl Input {
    /// Whether it ends a client whose connection was lost.
    pub fn is_loss(&self) -> bool {
        match self {
            Self::Commands(_, commands, _) => matches!(commands.as_slice().last(), Some(Command::Leave(Ending::Lost))),
            Self::Disconnect(_, ending) => *ending == Ending::Lost,
            _ => false,
        }
    }

    pub fn commands(&self) -> &[Command] {
        if let Self::Commands(_, commands, _) = self { commands.as_slice() } else { &[] }
    }

    /// Returns the client that this input belongs to. One client's inputs must stay in order.
    pub fn mailbox(&self) -> Option<&Arc<Mailbox>> {
        match self {
            Self::Commands(mailbox, ..) | Self::Configure(mailbox, _) | Self::Disconnect(mailbox, _) => Some(mailbox),
            _ => None,
        }
    }
}

/// Only the broker decides these things about a client. They are no commands, so that no adapter can give them.
#[derive(Clone, Serialize, Deserialize)]
pub enum ClientSetting {
    /// Operators see the client in the list of connections.
    Connection {
        #[serde(with = "fixed_text")]
        protocol: fixed_text::FixedText,
        address: SocketAddr,
    },
    /// Operators see the client's consumers under this name.
    Label(Name),
    /// The client has every right, and this label.
    Trusted(Name),
    /// The client's publishes wait where others would be refused, so it has to bound them itself.
    AlwaysBlockWhenFull,
    Node(NodeRequest),
}

/// It is bounded, because a client stops reading once it has one read's worth of input in here.
#[derive(Default)]
pub(crate) struct Inbox {
    pub inputs: Vec<Input>,
    pub committed: usize,
    pub is_store_behind: bool,
    pub failure: Option<StoreError>,
    pub is_stopping: bool,
    pub stopped: Option<Stopped>,
    pub waker: Option<Waker>,
}
