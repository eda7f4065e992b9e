//! Carries the exporter's requests to the collector, and says in the log when that stops or starts to work.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use hyper::{Request, Response};
use lanemq_runtime::{WebAddress, WebClient};
use opentelemetry_http::{HttpClient, HttpError};
use tokio::runtime::Handle;

#[derive(Debug)]
pub(super) struct Collector {
    client: WebClient,
    /// The exporter's thread has no runtime of its own.
    runtime: Handle,
    is_failing: AtomicBool,
}

impl Collector {
    pub fn new(address: WebAddress) -> Self {
        Self { client: WebClient::new(address), runtime: Handle::current(), is_failing: AtomicBool::new(false) }
    }
}

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let client = self.client.clone();
        let answer = self.runtime.spawn(async move { client.send(request).await }).await?;
        let failure = match &answer {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("it answers {}", response.status())),
            Err(cause) => Some(cause.clone()),
        };
        let url = self.client.address.for_the_log();
        match (self.is_failing.swap(failure.is_some(), Relaxed), failure) {
            (false, Some(cause)) => {
                tracing::warn!(url, cause, "spans are dropped until the collector takes them, as OTLP over HTTP");
            }
            (true, None) => tracing::info!(url, "the collector takes spans again"),
            _ => {}
        }
        Ok(answer?)
    }
}
