//! Connecting, and subscribing.

use std::time::Duration;

use anyhow::{Result, ensure};
use lanemq_mqtt::codec::properties::{self, Value, put_number, put_user};
use lanemq_mqtt::codec::wire::{Put, Reader};
use lanemq_mqtt::codec::{Version, packet};

use super::{Mqtt, cause, topic_of, write};
use crate::endpoint::Login;
use crate::protocol::State;
use crate::{ConnectOptions, Role, bridging};

const HAS_USER_AND_PASSWORD: u8 = 0xC0;
const CLEAN_START: u8 = 0x02;
const RETAINED_WILL_AT_QOS_1: u8 = 0x2C;
const BRIDGE_FLAG: u8 = 0x80;
const NO_LOCAL: u8 = 0x04;
/// Publishes take the packet ids after these.
const SUBSCRIBE_ID: u8 = 1;
const UNSUBSCRIBE_ID: u8 = 2;
const KEEP_ALIVE: u16 = 600;
/// A bridge's session outlasts an outage of thirty days.
const SESSION_EXPIRY: u32 = 2_592_000;
/// These options of a SUBSCRIBE keep the retain flag, and send retained messages only to a new subscription.
const BRIDGE_OPTIONS: u8 = 0x18;

#[derive(Debug, thiserror::Error)]
#[error("it does not speak this version of MQTT (code 0x01)")]
pub struct UnknownVersion;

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
        let bridging = options.bridging.as_ref().map(|bridging| bridging.mqtt.clone()).unwrap_or_default();
        body.push(match (options.is_mqtt_5, bridging.uses_bridge_flag) {
            (true, _) => 5,
            (false, true) => 4 | BRIDGE_FLAG,
            (false, false) => 4,
        });
        let flags = [
            (login.is_some(), HAS_USER_AND_PASSWORD),
            (!is_persistent, CLEAN_START),
            (bridging.state_topic.is_some(), RETAINED_WILL_AT_QOS_1),
        ];
        body.push(flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum());
        body.extend(keep_alive.to_be_bytes());
        if options.is_mqtt_5 {
            let mut asked = Vec::new();
            if is_persistent {
                put_number(&mut asked, properties::SESSION_EXPIRY, SESSION_EXPIRY.to_be_bytes());
            }
            if let Role::Receive { credit, max } = options.role {
                let window = max.min(credit.into()).min(65_535) as u16;
                put_number(&mut asked, properties::RECEIVE_MAXIMUM, window.to_be_bytes());
            }
            if is_bridge {
                put_user(&mut asked, "product", "lanemq");
            }
            body.varint(asked.len());
            body.extend(asked);
        }
        body.binary(options.client_name().as_bytes());
        if let Some(topic) = &bridging.state_topic {
            body.extend(options.is_mqtt_5.then_some(0));
            body.binary(topic.as_bytes());
            body.binary(b"0");
        }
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
            last_id: if bridging.also_sends { UNSUBSCRIBE_ID.into() } else { 0 },
            bridging,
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
        if code == 1 {
            return Err(anyhow::Error::new(UnknownVersion).context("it refused the connection"));
        }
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
        self.tell_state(true, state);
        if self.is_receiver {
            state.subscribing_since = Some(tokio::time::Instant::now());
            self.subscribe(state);
        }
        Ok(())
    }

    fn subscribe(&self, state: &mut State) {
        let is_v5 = self.version == Version::V5;
        let begin = |id| if is_v5 { vec![0, id, 0] } else { vec![0, id] };
        let mut body = begin(SUBSCRIBE_ID);
        for filter in self.filters() {
            let options = match self.is_bridge && is_v5 {
                true if self.bridging.also_sends && !filter.starts_with("$share/") => BRIDGE_OPTIONS | NO_LOCAL,
                true => BRIDGE_OPTIONS,
                false => 0,
            };
            body.binary(filter.as_bytes());
            body.push(self.qos | options);
        }
        write(&mut state.output, packet::SUBSCRIBE, &body);
        if !self.bridging.stale_filters.is_empty() {
            let mut body = begin(UNSUBSCRIBE_ID);
            for filter in &self.bridging.stale_filters {
                body.binary(filter.as_bytes());
            }
            write(&mut state.output, packet::UNSUBSCRIBE, &body);
        }
    }
}
