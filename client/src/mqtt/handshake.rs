//! Connecting, and subscribing.

use std::time::Duration;

use anyhow::{Result, ensure};
use lanemq_mqtt::codec::properties::{self, Value, put_number};
use lanemq_mqtt::codec::wire::{Put, Reader};
use lanemq_mqtt::codec::{Version, packet};

use super::{Mqtt, cause, topic_of, write};
use crate::endpoint::Login;
use crate::protocol::State;
use crate::{ConnectOptions, Role, bridging};

const HAS_USER_AND_PASSWORD: u8 = 0xC0;
const CLEAN_START: u8 = 0x02;
const KEEP_ALIVE: u16 = 600;
/// A bridge's session outlasts an outage of thirty days.
const SESSION_EXPIRY: u32 = 2_592_000;
/// These options of a SUBSCRIBE keep the retain flag, and send retained messages only to a new subscription.
const BRIDGE_OPTIONS: u8 = 0x18;

impl Mqtt {
    pub fn start(options: &ConnectOptions, login: Login, state: &mut State) -> Result<Self> {
        let topic = topic_of(&options.address);
        let is_bridge = options.bridging.is_some();
        let is_persistent = is_bridge && options.role != Role::Send;
        let keep_alive = if is_bridge { bridging::KEEP_ALIVE.as_secs() as u16 } else { KEEP_ALIVE };
        ensure!(topic.len() <= u16::MAX.into(), "the address is too long for MQTT");
        let version = if options.is_mqtt_5 { Version::V5 } else { Version::V311 };
        let mut body = Vec::new();
        body.binary(b"MQTT");
        body.push(if options.is_mqtt_5 { 5 } else { 4 });
        let login_flags = if login.is_some() { HAS_USER_AND_PASSWORD } else { 0 };
        body.push(if is_persistent { login_flags } else { login_flags | CLEAN_START });
        body.extend(keep_alive.to_be_bytes());
        match options.role {
            _ if !options.is_mqtt_5 => {}
            Role::Send => body.push(0),
            Role::Receive { credit, max } => {
                body.push(if is_persistent { 8 } else { 3 });
                if is_persistent {
                    put_number(&mut body, properties::SESSION_EXPIRY, SESSION_EXPIRY.to_be_bytes());
                }
                put_number(
                    &mut body,
                    properties::RECEIVE_MAXIMUM,
                    (max.min(credit.into()).min(65_535) as u16).to_be_bytes(),
                );
            }
        }
        body.binary(options.client_name().as_bytes());
        if let Some((user, password)) = login {
            body.binary(user.as_bytes());
            body.binary(password.as_bytes());
        }
        write(&mut state.output, packet::CONNECT, &body);
        Ok(Self {
            topic,
            version,
            qos: options.qos,
            is_receiver: options.role != Role::Send,
            quota: 65_535,
            last_id: 0,
            properties: Vec::new(),
            keep_alive,
            is_bridge,
            max_message_size: options.max_message_size(),
            peer_max_packet_size: u32::MAX,
            peer_retains: true,
            to_skip: 0,
        })
    }

    pub(super) fn connected(&mut self, body: &mut Reader, state: &mut State) -> Result<()> {
        let flags = body.u8()?;
        let code = body.u8()?;
        let announced = self.take_properties(body)?;
        ensure!(code == 0, "it refused the connection: {}", cause(code, announced));
        let is_product = |property: properties::Property| matches!(property.value, Value::Pair("product", "lanemq"));
        state.remote.is_lanemq = announced.iter().any(is_product);
        if self.is_bridge && self.is_receiver {
            let expiry = announced.number(properties::SESSION_EXPIRY).filter(|&seconds| seconds < SESSION_EXPIRY);
            state.remote.shortened_session = expiry.map(|seconds| Duration::from_secs(seconds.into()));
            state.remote.has_kept_session = Some(flags & 1 == 1);
        }
        self.quota = announced.number(properties::RECEIVE_MAXIMUM).unwrap_or(self.quota);
        ensure!(self.quota > 0, "its receive maximum is 0");
        ensure!(
            announced.number(properties::MAXIMUM_QOS) != Some(0) || !self.is_bridge,
            "it takes only QoS 0, at which messages could be lost"
        );
        self.peer_max_packet_size = announced.number(properties::MAXIMUM_PACKET).unwrap_or(u32::MAX);
        self.peer_retains = announced.number(properties::RETAIN_AVAILABLE) != Some(0);
        let keep_alive =
            announced.number(properties::SERVER_KEEP_ALIVE).filter(|&seconds| seconds > 0).unwrap_or(u32::MAX);
        state.heartbeat = Some(Duration::from_secs(keep_alive.min(self.keep_alive.into()).into()) / 2);
        // A session's messages may come before the SUBACK.
        state.is_ready = !self.is_receiver || self.is_bridge;
        if self.is_receiver {
            state.subscribing_since = Some(tokio::time::Instant::now());
            let mut body = vec![0, 1];
            if self.version == Version::V5 {
                body.push(0);
            }
            body.binary(self.topic.as_bytes());
            body.push(self.qos | if self.is_bridge && self.version == Version::V5 { BRIDGE_OPTIONS } else { 0 });
            write(&mut state.output, packet::SUBSCRIBE, &body);
        }
        Ok(())
    }
}
