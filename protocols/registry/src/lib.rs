//! The one list of protocols. The configuration, the listeners and selectors learn of them only through it.
//!
//! This crate is internal to lanemq and has no stable API.

use lanemq_core::{CompileSelector, Content, Envelope, Format};
use lanemq_runtime::{Descriptor, FormatReader};
use lanemq_selector::Fields;

/// Default listeners and the choices in an error come in this order.
pub static ALL: &[Descriptor] = &[
    Descriptor { sibling: Some(lanemq_amqp091::SIBLING), ..lanemq_amqp::DESCRIPTOR },
    lanemq_mqtt::DESCRIPTOR,
    lanemq_stomp::DESCRIPTOR,
    lanemq_openwire::DESCRIPTOR,
    lanemq_tcp::TCP_DESCRIPTOR,
    lanemq_http::DESCRIPTOR,
    lanemq_tcp::UDP_DESCRIPTOR,
];

fn reader(format: Format) -> Option<FormatReader> {
    let formats = ALL.iter().flat_map(|protocol| [protocol.format, protocol.sibling.map(|sibling| sibling.format)]);
    formats.flatten().find(|reader| reader.id == format)
}

/// A payload in a format that no protocol reads is all body.
pub fn read_content(envelope: &Envelope) -> Content {
    match reader(envelope.format) {
        Some(reader) => (reader.read_content)(envelope),
        None => Content { body: envelope.payload.to_bytes(), ..Content::default() },
    }
}

fn select_in_place(envelope: &Envelope, test: &dyn Fn(&dyn Fields) -> bool) -> Option<bool> {
    let select = reader(envelope.format)?.select_in_place?;
    select(envelope, test)
}

pub fn selector_compiler() -> CompileSelector {
    Box::new(|text| lanemq_selector::compile(text, read_content, select_in_place))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use lanemq_core::Protocol;
    use lanemq_runtime::json;

    use super::*;

    #[test]
    fn no_two_protocols_share_a_name_or_an_id() {
        let mut names = HashSet::new();
        let mut ids = HashSet::from([Protocol::INTERNAL.0]);
        let mut formats = HashSet::from([Format::PLAIN.0]);
        for protocol in ALL {
            assert!(names.insert(protocol.name) && ids.insert(protocol.id.0), "{}", protocol.name);
            if let Some(sibling) = protocol.sibling {
                assert!(ids.insert(sibling.id.0) && formats.insert(sibling.format.id.0), "{}", protocol.name);
            }
            // JSON is the one format that protocols share.
            if let Some(format) = protocol.format {
                assert!(formats.insert(format.id.0) || format.id == json::READER.id, "{}", protocol.name);
            }
        }
    }
}
