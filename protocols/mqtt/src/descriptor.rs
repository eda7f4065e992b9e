//! Describes MQTT to the broker.

use std::io;

use lanemq_runtime::{Accepted, Descriptor, FormatReader, Server, Serving};

use crate::{FORMAT, Mqtt, PROTOCOL, read_content};

pub const DESCRIPTOR: Descriptor = Descriptor {
    default_port: Some(1883),
    websocket_subprotocols: &["mqtt", "mqttv3.1"],
    mdns_service: Some("_mqtt._tcp.local."),
    mdns_tls_service: Some("_secure-mqtt._tcp.local."),
    format: Some(FormatReader { id: FORMAT, read_content, select_in_place: None }),
    ..Descriptor::new("mqtt", PROTOCOL, Server::Adapter(serve))
};

fn serve(connection: Accepted) -> io::Result<Serving> {
    let adapter = Mqtt::new(connection.context());
    Ok(connection.serve(adapter))
}
