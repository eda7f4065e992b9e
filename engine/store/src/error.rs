//! Why the store cannot be opened or used.

use std::io;

use crate::directory::FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another broker is using it: stop that one, or set another data_dir")]
    Locked,
    #[error("it has format {0}, and this lanemq reads up to format {FORMAT}: run a newer lanemq")]
    Newer(u32),
    #[error("it is damaged ({0}): restore it from a backup, or set another data_dir")]
    Damaged(String),
    #[error("it holds data already: move that away, or set another data_dir")]
    Occupied,
    #[error(
        "it belongs to a member of a cluster, and may lack what the others hold: add [cluster] again, or delete shard-0/raft in it to run it alone"
    )]
    Member,
    #[error("the backup {0}")]
    BadImage(&'static str),
    #[error("the store was closed")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("an earlier write to the disk failed")]
    Poisoned,
    #[error("it met a bug in lanemq, which the log shows")]
    Panicked,
}

impl Error {
    pub fn missing(seq: lanemq_core::Seq) -> Self {
        Self::Damaged(format!("message {} is missing", seq.0))
    }
}

impl From<fjall::Error> for Error {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => Self::Io(error),
            fjall::Error::Locked => Self::Locked,
            fjall::Error::Poisoned => Self::Poisoned,
            other => Self::Damaged(format!("{other:?}")),
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<crate::codec::Malformed> for io::Error {
    fn from(malformed: crate::codec::Malformed) -> Self {
        Error::from(malformed).into()
    }
}

impl From<crate::codec::Malformed> for Error {
    fn from(_: crate::codec::Malformed) -> Self {
        Self::Damaged("a stored record cannot be read".into())
    }
}
