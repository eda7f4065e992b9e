//! Describes AMQP 0-9-1 to the broker.

use std::io;

use lanemq_runtime::{Accepted, FormatReader, Serving, Sibling};

use crate::codec::HEADERS;
use crate::message::read_content;
use crate::{Amqp091, FORMAT, PROTOCOL};

pub const SIBLING: Sibling = Sibling {
    id: PROTOCOL,
    headers: &HEADERS,
    serve,
    format: FormatReader { id: FORMAT, read_content, select_in_place: None },
};

fn serve(connection: Accepted) -> io::Result<Serving> {
    let adapter = Amqp091::new(connection.context(), &connection.peer);
    Ok(connection.serve(adapter))
}
