//! Describes plain TCP and UDP to the broker, with the listener keys of raw mode.

use std::io;

use lanemq_core::Address;
use lanemq_runtime::{
    Accepted, Descriptor, KeyError, ListenerEntry, ListenerKeys, ListenerOptions, Server, Serving, SocketKind, json,
};
use serde_json::json;

use crate::framing::{Framing, put_datagram};
use crate::raw::Raw;
use crate::{JsonLines, TCP, UDP};

const RAW_KEYS: &[&str] = &["to", "framing", "user"];
const ONLY_IN_RAW_MODE: &str = "belongs to raw mode, which needs protocol = \"tcp\" or \"udp\", and `to`";

pub const TCP_DESCRIPTOR: Descriptor = Descriptor {
    default_port: Some(5690),
    listener_keys: Some(ListenerKeys { keys: RAW_KEYS, if_misplaced: ONLY_IN_RAW_MODE, read: tcp_options }),
    mdns_service: Some("_lanemq._tcp.local."),
    mdns_tls_service: Some("_lanemq-tls._tcp.local."),
    format: Some(json::READER),
    ..Descriptor::new("tcp", TCP, Server::Adapter(serve_tcp))
};

pub const UDP_DESCRIPTOR: Descriptor = Descriptor {
    socket: SocketKind::Udp { put_datagram },
    listener_keys: Some(ListenerKeys { keys: RAW_KEYS, if_misplaced: ONLY_IN_RAW_MODE, read: udp_options }),
    mdns_service: Some("_lanemq._udp.local."),
    ..Descriptor::new("udp", UDP, Server::Adapter(|connection| serve_raw(connection, Framing::Datagram)))
};

fn tcp_options(entry: &dyn ListenerEntry) -> Result<ListenerOptions, KeyError> {
    if !entry.has("to") {
        return match RAW_KEYS.iter().find(|key| entry.has(key)) {
            Some(key) => Err(KeyError::new(key, ONLY_IN_RAW_MODE)),
            None => Ok(ListenerOptions::default()),
        };
    }
    let user = entry.user("user")?;
    let has_lengths = entry.choice("framing", &["lines", "length"])? == Some("length");
    let values = json!({ "to": destination(entry)?, "has_lengths": has_lengths });
    Ok(ListenerOptions { values, user, cannot_log_in: true })
}

fn udp_options(entry: &dyn ListenerEntry) -> Result<ListenerOptions, KeyError> {
    if entry.has("framing") {
        return Err(KeyError::new("framing", "a datagram is one message: remove this"));
    }
    let user = entry.user("user")?;
    Ok(ListenerOptions { values: json!({ "to": destination(entry)? }), user, cannot_log_in: true })
}

fn destination(entry: &dyn ListenerEntry) -> Result<String, KeyError> {
    let text = entry.text("to")?.ok_or(KeyError::missing("to"))?;
    match Address::parse(&text) {
        Ok(address) => Ok(address.to_string()),
        Err(error) => Err(KeyError::new("to", format!("{text:?}: {error}"))),
    }
}

fn serve_tcp(connection: Accepted) -> io::Result<Serving> {
    if connection.options.is_null() {
        let adapter = JsonLines::new(connection.context(), &connection.peer);
        return Ok(connection.serve(adapter));
    }
    let framing = if connection.options["has_lengths"] == true { Framing::Length } else { Framing::Lines };
    serve_raw(connection, framing)
}

fn serve_raw(connection: Accepted, framing: Framing) -> io::Result<Serving> {
    // The options may have come from another node, so they are checked again.
    let to = Address::parse(connection.options["to"].as_str().unwrap_or_default()).map_err(io::Error::other)?;
    let adapter = Raw::new(connection.context(), &connection.peer, to, framing);
    Ok(connection.serve(adapter))
}
