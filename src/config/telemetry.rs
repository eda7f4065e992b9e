//! Reads `[telemetry]`: where spans go.

use std::collections::HashMap;
use std::path::Path;

use hyper::header::{HeaderName, HeaderValue};
use lanemq_runtime::WebAddress;

use super::auth::web_address;
use super::document::Value;
use super::section::{ConfigError, Section};
use super::values::{Read, text};

#[derive(Clone, PartialEq)]
pub(crate) struct TelemetryConfig {
    pub collector: WebAddress,
    pub service_name: String,
    pub headers: HashMap<String, String>,
}

/// The headers often hold a key.
impl std::fmt::Debug for TelemetryConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("TelemetryConfig")
    }
}

fn headers(value: &Value) -> Read<HashMap<String, String>> {
    let Value::Table(entries) = value else { return Err("must be a table, such as { x-api-key = \"…\" }".into()) };
    let mut headers = HashMap::new();
    for (name, node) in entries {
        let value = text(&node.value)?;
        if name.parse::<HeaderName>().is_err() || value.parse::<HeaderValue>().is_err() {
            return Err(format!("{name:?} or its value has a character that an HTTP header cannot have"));
        }
        headers.insert(name.clone(), value);
    }
    Ok(headers)
}

pub fn read(top: &Section, base: &Path) -> Result<TelemetryConfig, ConfigError> {
    let section = top.table("telemetry", &["otlp", "service_name", "headers", "ca"])?;
    let mut collector = web_address(&section, "otlp", base)?;
    // As with OTEL_EXPORTER_OTLP_ENDPOINT, the URL is that of the collector, and spans have a path below it.
    let url = collector.url.to_string();
    let (place, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    let place = place.trim_end_matches('/').trim_end_matches("/v1/traces");
    collector.url = format!("{place}/v1/traces{query}").parse().map_err(|error| section.error("otlp", error))?;
    Ok(TelemetryConfig {
        collector,
        service_name: section.get("service_name", text)?.unwrap_or("lanemq".into()),
        headers: section.get("headers", headers)?.unwrap_or_default(),
    })
}
