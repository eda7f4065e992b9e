//! What a connection is for.

use crate::Bridging;

/// More than any lanemq takes.
const LARGEST_MESSAGE: usize = 256 << 20;

#[derive(Clone)]
pub struct Plan {
    pub address: String,
    pub role: Role,
    /// 0 is without acknowledgements; in AMQP, presettled.
    pub qos: u8,
    /// For AMQP; in MQTT the QoS decides.
    pub is_durable: bool,
    pub is_mqtt_5: bool,
    pub bridging: Option<Bridging>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Send,
    Receive { credit: u32, most: u64 },
}

impl Plan {
    pub fn new(address: &str, role: Role) -> Self {
        Self { address: address.into(), role, qos: 1, is_durable: true, is_mqtt_5: true, bridging: None }
    }

    /// MQTT brokers need not take a longer one.
    pub(crate) fn client_name(&self) -> String {
        let unique = || format!("lanemq-{:016x}", rand::random::<u64>());
        self.bridging.as_ref().map_or_else(unique, |bridging| bridging.client.clone())
    }

    pub(crate) fn largest_message(&self) -> usize {
        self.bridging.as_ref().map_or(LARGEST_MESSAGE, |bridging| bridging.largest_message)
    }
}
