//! What a follower tells the leader about a client, before it relays that client's bytes.

use std::io;
use std::net::SocketAddr;

use lanemq_core::Name;
use lanemq_runtime::{Descriptor, Peer};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::acceptor::ConnectionInfo;
use crate::origins::Origins;

/// It describes the listener too, because the leader need not have the same ones.
#[derive(Serialize, Deserialize)]
struct Preamble {
    /// This is the protocol's name with a capital, as in `"Mqtt"`, or else its options, as in `{"Udp": {"to": "q"}}`.
    protocol: Value,
    address: SocketAddr,
    user: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    default_role: Option<Name>,
    is_websocket: bool,
    is_open_by_default: bool,
    origins: Option<Vec<String>>,
    has_users: bool,
}

pub fn encode(info: &ConnectionInfo, has_users: bool) -> io::Result<Vec<u8>> {
    let protocol = match &info.protocol.listener_keys {
        Some(keys) if !info.options.is_null() => json!({ keys.relay_name: info.options }),
        _ => capitalized(info.protocol.name).into(),
    };
    Ok(serde_json::to_vec(&Preamble {
        protocol,
        address: info.peer.address,
        user: info.peer.external_user.clone(),
        default_role: info.peer.default_role.clone(),
        is_websocket: info.is_websocket,
        is_open_by_default: matches!(info.origins, Origins::Local),
        origins: if let Origins::Listed(listed) = &info.origins { Some(listed.clone()) } else { None },
        has_users,
    })?)
}

/// Also returns whether the follower has users.
pub fn decode(bytes: &[u8]) -> Option<(ConnectionInfo, bool)> {
    let preamble: Preamble = serde_json::from_slice(bytes).ok()?;
    let (protocol, options) = find_protocol(&preamble.protocol)?;
    let info = ConnectionInfo {
        protocol,
        options,
        origins: Origins::of(preamble.origins, preamble.user.is_some(), preamble.is_open_by_default),
        peer: Peer { address: preamble.address, external_user: preamble.user, default_role: preamble.default_role },
        is_websocket: preamble.is_websocket,
        accepted_at: Instant::now(),
    };
    Some((info, preamble.has_users))
}

fn find_protocol(relayed: &Value) -> Option<(&'static Descriptor, Value)> {
    for protocol in lanemq_protocols::ALL {
        if relayed.as_str().is_some_and(|name| name.eq_ignore_ascii_case(protocol.name)) {
            return Some((protocol, Value::Null));
        }
        if let Some(keys) = &protocol.listener_keys
            && let Some(options) = relayed.get(keys.relay_name)
        {
            return Some((protocol, options.clone()));
        }
    }
    None
}

fn capitalized(name: &str) -> String {
    let (first, rest) = name.split_at(1);
    first.to_uppercase() + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The nodes of a cluster are upgraded one at a time, so these bytes must not change.
    #[test]
    fn each_kind_of_listener_keeps_its_spelling() {
        let rest = r#""address":"127.0.0.1:1","user":null,"is_websocket":false,"is_open_by_default":true,"origins":null,"has_users":false"#;
        for (name, spelling) in [
            ("amqp", r#""Amqp""#),
            ("mqtt", r#""Mqtt""#),
            ("tcp", r#""Tcp""#),
            ("tcp", r#"{"Raw":{"to":"q","has_lengths":true}}"#),
            ("udp", r#"{"Udp":{"to":"topic://a"}}"#),
            ("http", r#""Http""#),
        ] {
            let text = format!(r#"{{"protocol":{spelling},{rest}}}"#);
            let (info, has_users) = decode(text.as_bytes()).unwrap();
            assert_eq!(info.protocol.name, name);
            assert_eq!(encode(&info, has_users).unwrap(), text.as_bytes());
        }
        assert!(decode(format!(r#"{{"protocol":"Unknown",{rest}}}"#).as_bytes()).is_none());
    }
}
