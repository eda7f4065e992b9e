//! The library's one error.

use std::fmt;
use std::path::Path;

use lanemq_runtime::StoreError;

/// Says what went wrong and what to do about it. The wording may change.
#[derive(Debug)]
pub struct Error(pub(crate) String);

impl Error {
    pub(crate) fn in_data_dir(data_dir: &Path, error: &StoreError) -> Self {
        Self(format!("cannot use the data directory {data_dir:?}: {error}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
