//! The parts of a broker's process that lie outside the core, as the API sees them.

use serde::Serialize;
use utoipa::ToSchema;

use crate::bridges::Bridge;
use crate::cluster::BoxFuture;

pub trait Process: Send + Sync {
    fn bridges(&self, namespace: &str) -> Vec<Bridge>;

    fn certificates(&self) -> Vec<Certificate>;

    /// Reads the configuration file again. After an error nothing has changed.
    fn reload(&self) -> BoxFuture<Result<Reloaded, String>>;
}

/// Stands for a certificate that is in use, or for a revocation list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Certificate {
    pub file: String,
    pub subject: String,
    /// The seconds count from the Unix epoch.
    pub expires_at: i64,
}

/// What a reload has done.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Reloaded {
    /// A line for each change that is now in force.
    pub changed: Vec<String>,
    /// A line for each change that is not, with the reason.
    pub pending: Vec<String>,
    /// The clients that were using a right which is gone.
    pub disconnected: usize,
}
