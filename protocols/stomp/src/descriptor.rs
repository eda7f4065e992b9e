//! Describes STOMP to the broker.

use std::io;

use lanemq_runtime::{Accepted, Descriptor, FormatReader, Server, Serving};

use crate::message::{read_content, select_in_place};
use crate::{FORMAT, PROTOCOL, Stomp};

pub const DESCRIPTOR: Descriptor = Descriptor {
    default_port: Some(61613),
    websocket_subprotocols: &["v12.stomp", "v11.stomp", "v10.stomp", "stomp"],
    websocket_has_text: true,
    format: Some(FormatReader { id: FORMAT, read_content, select_in_place: Some(select_in_place) }),
    ..Descriptor::new("stomp", PROTOCOL, Server::Adapter(serve))
};

fn serve(connection: Accepted) -> io::Result<Serving> {
    let adapter = Stomp::new(connection.context(), &connection.peer);
    Ok(connection.serve(adapter))
}
