//! The one place that knows every adapter's format.

use lanemq_core::{CompileSelector, Content, Envelope};

pub fn read_content(envelope: &Envelope) -> Content {
    match envelope.format {
        lanemq_mqtt::FORMAT => lanemq_mqtt::read_content(&envelope.payload, envelope.body_at),
        lanemq_amqp::FORMAT => lanemq_amqp::read_content(&envelope.payload),
        lanemq_runtime::json::FORMAT => lanemq_runtime::json::read_content(&envelope.payload),
        _ => Content { body: envelope.payload.clone(), ..Content::default() },
    }
}

pub fn selectors() -> CompileSelector {
    Box::new(|text| lanemq_amqp::compile_selector(text, read_content))
}
