//! Why the store cannot be opened or used.

use std::io;
use std::path::{Path, PathBuf};

use crate::directory::FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another broker is using it: stop that one, or set another data_dir")]
    Locked,
    #[error("it has format {0}, and this lanemq reads up to format {FORMAT}: run a newer lanemq")]
    Newer(u32),
    #[error("it is damaged ({0}): restore it from a backup, or set another data_dir")]
    Damaged(String),
    #[error(
        "{journal} has {found} sound bytes, and had {expected} when the broker stopped: put that file back, or restore \
         a backup. To start without the messages that are lost, delete {mark}"
    )]
    Shortened { journal: PathBuf, found: u64, expected: u64, mark: PathBuf },
    #[error(
        "it is damaged ({0}): empty it, and this member gets all data from the others. If they are damaged too, \
         restore a backup"
    )]
    MemberDamaged(String),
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
    #[error("{0}: {1}")]
    File(PathBuf, io::Error),
    /// One that concerns no file of the store, as with a backup's stream.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it met a bug in lanemq, which the log shows")]
    Panicked,
}

impl Error {
    pub fn missing(seq: lanemq_core::Seq) -> Self {
        Self::Damaged(format!("message {} is missing", seq.0))
    }

    /// With the way out for a cluster's member, which must not go on with less than it has told the others.
    pub fn in_member(self) -> Self {
        match self {
            Self::Damaged(cause) => Self::MemberDamaged(cause),
            Self::Shortened { journal, found, expected, .. } => Self::MemberDamaged(format!(
                "{} has {found} sound bytes, and had {expected} when the broker stopped",
                journal.display()
            )),
            other => other,
        }
    }
}

/// Says where an error happened. fjall does not tell which table it was reading, so those get their folder.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|error| match error.into() {
            Error::Io(cause) => Error::File(path.into(), cause),
            Error::Damaged(cause) => Error::Damaged(format!("{}: {cause}", path.display())),
            other => other,
        })
    }
}

impl From<fjall::Error> for Error {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => Self::Io(error),
            fjall::Error::Locked => Self::Locked,
            fjall::Error::Poisoned => Self::Io(io::Error::other("a write has failed, for the cause in the log above")),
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
