//! What a connection is for.

use crate::{BridgeOptions, LoadProtocol};

/// This is more than any lanemq takes.
const MAX_MESSAGE_SIZE: usize = 256 << 20;

#[derive(Clone)]
pub struct ConnectOptions {
    pub address: String,
    pub role: Role,
    /// 0 is without acknowledgements; in AMQP, presettled.
    pub qos: u8,
    /// In MQTT the QoS decides this.
    pub is_durable: bool,
    pub is_mqtt_5: bool,
    /// It is spoken in place of the protocol that the URL names.
    pub load_protocol: Option<LoadProtocol>,
    pub bridging: Option<BridgeOptions>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Send,
    /// The connection ends its credit after `max` messages.
    Receive {
        credit: u32,
        max: u64,
    },
}

impl ConnectOptions {
    pub fn new(address: &str, role: Role) -> Self {
        Self {
            address: address.into(),
            role,
            qos: 1,
            is_durable: true,
            is_mqtt_5: true,
            load_protocol: None,
            bridging: None,
        }
    }

    /// MQTT brokers need not take a longer one.
    pub(crate) fn client_name(&self) -> String {
        let unique = || format!("lanemq-{:016x}", rand::random::<u64>());
        self.bridging.as_ref().map_or_else(unique, |bridging| bridging.client.clone())
    }

    pub(crate) fn max_message_size(&self) -> usize {
        self.bridging.as_ref().map_or(MAX_MESSAGE_SIZE, |bridging| bridging.max_message_size)
    }
}
