//! Describes OpenWire to the broker.

use std::io;

use lanemq_runtime::{Accepted, Descriptor, FormatReader, Server, Serving};

use crate::message::{read_content, select_in_place};
use crate::{FORMAT, OpenWire, PROTOCOL};

pub const DESCRIPTOR: Descriptor = Descriptor {
    default_port: Some(61616),
    format: Some(FormatReader { id: FORMAT, read_content, select_in_place: Some(select_in_place) }),
    ..Descriptor::new("openwire", PROTOCOL, Server::Adapter(serve))
};

fn serve(connection: Accepted) -> io::Result<Serving> {
    let adapter = OpenWire::new(connection.context(), &connection.peer);
    Ok(connection.serve(adapter))
}
