//! OpenTelemetry spans for the messages that carry a sampled `traceparent`.
//!
//! A core hands its observations over without waiting. One thread makes spans of them, and the SDK's own thread sends
//! those. Both queues are bounded, and drop spans when they are full.

mod collector;
mod spans;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use lanemq_core::{Name, Observation};
use lanemq_runtime::Observe;
use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, Sampler, SdkTracerProvider};
use opentelemetry_semantic_conventions::resource::{SERVICE_INSTANCE_ID, SERVICE_VERSION};
use tokio::sync::oneshot;

use crate::config::TelemetryConfig;
use collector::Collector;
use spans::Spans;

/// Observations that wait for their thread may hold so much, and one turn's more.
const MAX_WAITING_BYTES: usize = 8 << 20;
const MAX_WAITING_SPANS: usize = 16_384;
const SEND_EVERY: Duration = Duration::from_secs(1);
/// At a stop, the last spans get this long to reach the collector.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// `None` ends the thread.
type Work = Option<(Name, Vec<Observation>, usize)>;

/// Dropping it ends its threads, without waiting.
pub(crate) struct Telemetry {
    work: mpsc::Sender<Work>,
    waiting_bytes: Arc<AtomicUsize>,
    ended: oneshot::Receiver<()>,
}

fn provider(config: &TelemetryConfig, node: Option<&str>) -> Result<SdkTracerProvider> {
    let exporter = SpanExporter::builder()
        .with_http()
        .with_protocol(Protocol::HttpBinary)
        .with_http_client(Collector::new(config.collector.clone()))
        .with_endpoint(config.collector.url.to_string())
        // The exporter takes the values as percent-encoded.
        .with_headers(config.headers.iter().map(|(name, value)| (name.clone(), value.replace('%', "%25"))).collect())
        .build()?;
    let batches = BatchConfigBuilder::default().with_max_queue_size(MAX_WAITING_SPANS).with_scheduled_delay(SEND_EVERY);
    let resource = Resource::builder()
        .with_service_name(config.service_name.clone())
        .with_attribute(KeyValue::new(SERVICE_VERSION, env!("CARGO_PKG_VERSION")))
        .with_attributes(node.map(|node| KeyValue::new(SERVICE_INSTANCE_ID, node.to_owned())));
    Ok(SdkTracerProvider::builder()
        .with_span_processor(BatchSpanProcessor::builder(exporter).with_batch_config(batches.build()).build())
        // The sender has made the choice, and only what it has sampled gets this far.
        .with_sampler(Sampler::AlwaysOn)
        .with_resource(resource.build())
        .build())
}

impl Telemetry {
    pub fn start(config: &TelemetryConfig, node: Option<&str>) -> Result<Self> {
        let provider = provider(config, node)?;
        let ((work, all_work), (end, ended)) = (mpsc::channel::<Work>(), oneshot::channel());
        let waiting_bytes = Arc::new(AtomicUsize::new(0));
        let taken_bytes = waiting_bytes.clone();
        std::thread::Builder::new().name("lanemq-spans".into()).spawn(move || {
            let mut spans = Spans::new(provider.tracer("lanemq"));
            while let Ok(Some((namespace, observations, bytes))) = all_work.recv() {
                for observation in observations {
                    spans.observe(&namespace, observation);
                }
                taken_bytes.fetch_sub(bytes, Relaxed);
            }
            let _ = provider.shutdown_with_timeout(STOP_TIMEOUT);
            let _ = end.send(());
        })?;
        Ok(Self { work, waiting_bytes, ended })
    }

    pub fn observer(&self) -> Observe {
        let (work, waiting_bytes) = (self.work.clone(), self.waiting_bytes.clone());
        Arc::new(move |namespace, observations| {
            if waiting_bytes.load(Relaxed) < MAX_WAITING_BYTES {
                let bytes = observations.iter().map(Observation::size).sum();
                waiting_bytes.fetch_add(bytes, Relaxed);
                let _ = work.send(Some((namespace.clone(), observations, bytes)));
            }
        })
    }

    /// Sends the spans that are left.
    pub async fn stop(mut self) {
        let _ = self.work.send(None);
        let _ = tokio::time::timeout(STOP_TIMEOUT, &mut self.ended).await;
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        let _ = self.work.send(None);
    }
}
