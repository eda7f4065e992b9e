//! The one place that knows every adapter's format.

use lanemq_core::{CompileSelector, Content, Envelope, Format};

pub fn read_content(envelope: &Envelope) -> Content {
    match envelope.format {
        Format::Plain => Content { body: envelope.payload.clone(), ..Content::default() },
        Format::Mqtt { body_at } => lanemq_mqtt::read_content(&envelope.payload, body_at),
        Format::Amqp => lanemq_amqp::read_content(&envelope.payload),
        Format::Json => lanemq_runtime::json::read_content(&envelope.payload),
    }
}

pub fn selectors() -> CompileSelector {
    Box::new(|text| lanemq_amqp::compile_selector(text, read_content))
}
