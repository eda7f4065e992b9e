//! Describes AMQP 1.0 to the broker.

use std::io;

use lanemq_runtime::{Accepted, Descriptor, FormatReader, Server, Serving};

use crate::{Amqp, FORMAT, PROTOCOL, message};

pub const DESCRIPTOR: Descriptor = Descriptor {
    default_port: Some(5672),
    websocket_subprotocols: &["amqp", "AMQPWSB10"],
    mdns_service: Some("_amqp._tcp.local."),
    mdns_tls_service: Some("_amqps._tcp.local."),
    format: Some(FormatReader {
        id: FORMAT,
        read_content: |envelope| message::read_content(&envelope.payload.to_bytes()),
        select_in_place: Some(message::select_in_place),
    }),
    ..Descriptor::new("amqp", PROTOCOL, Server::Adapter(serve))
};

fn serve(connection: Accepted) -> io::Result<Serving> {
    let adapter = Amqp::new(connection.context(), &connection.peer);
    Ok(connection.serve(adapter))
}
