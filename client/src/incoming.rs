//! A message as it was received, and reading its fields.

use std::sync::Arc;

use anyhow::{Result, bail};
use lanemq_amqp::codec::{Item, outcome};
use lanemq_amqp::message::{self, Sections, property};
use lanemq_core::{Address, Content, DeadReason, Death, Delivery, Envelope, Remark, Sender, Seq, WallOffset};
use lanemq_mqtt::codec::packet::Message;
use lanemq_runtime::wall_clock;

pub enum Incoming<'a> {
    /// The text is the address that the message is received from.
    Amqp(&'a [u8], &'a str),
    Mqtt(&'a Message<'a>),
    /// Only `bench` speaks its protocol, and needs no more of it.
    Body(&'a [u8]),
    /// It is too large or malformed, and can only be settled.
    Unreadable(String),
}

impl Incoming<'_> {
    /// Returns bytes that end with the body, found without decoding.
    pub fn tail(&self) -> &[u8] {
        match self {
            Self::Amqp(payload, _) | Self::Body(payload) => payload,
            Self::Mqtt(message) => message.body,
            Self::Unreadable(_) => &[],
        }
    }

    pub fn decode(&self) -> Result<(Delivery, Envelope, Content)> {
        match self {
            Self::Amqp(payload, source) => decode_amqp(payload, source),
            Self::Mqtt(message) => decode_mqtt(message),
            Self::Body(_) => bail!("only the body of the message was read"),
            Self::Unreadable(cause) => bail!("a message cannot be read: {cause}"),
        }
    }

    /// Only a cluster sends an epoch, and only over AMQP.
    pub fn epoch(&self) -> Option<u64> {
        let Self::Amqp(payload, _) = self else { return None };
        Sections::scan(payload).ok()?.annotations.get("x-opt-epoch")?.milliseconds()
    }
}

/// A receiver takes whatever its broker has accepted.
fn no_limits() -> lanemq_runtime::Limits {
    lanemq_runtime::Limits { message_size: usize::MAX, properties: usize::MAX, ..Default::default() }
}

fn decode_amqp(payload: &[u8], source: &str) -> Result<(Delivery, Envelope, Content)> {
    let sections = Sections::scan(payload)?;
    let to = sections.property_fields()?[property::TO].text()?;
    let address = to
        .and_then(|to| Address::parse(to).ok())
        .or(Address::parse(source).ok())
        .unwrap_or(Address::Queue(source.into()));
    let mut envelope = Arc::unwrap_or_clone(message::envelope(
        payload.into(),
        Some(&address.into()),
        &Arc::default(),
        &no_limits(),
        wall_clock(),
        WallOffset::default(),
    )?);
    let number = |key| sections.annotations.get(key).and_then(Item::milliseconds).unwrap_or(0);
    let text = |key| sections.annotations.get(key).and_then(|value| value.text().ok()?);
    if let Some(reason) = text("x-opt-dead-reason").and_then(DeadReason::parse) {
        let source = text("x-opt-dead-source").unwrap_or_default().into();
        let details = sections.annotations.get("x-opt-dead-details").map(outcome::details).transpose()?;
        let remark = Remark {
            condition: text("x-opt-dead-condition").map(Into::into),
            description: text("x-opt-dead-description").map(Into::into),
            details: details.unwrap_or_default(),
            annotations: Vec::new(),
        };
        envelope.extras_mut().death =
            Some(Death { reason, source, seq: Seq(0), group_seq: 0, remark: Some(Arc::new(remark)) });
    }
    let client = text("x-opt-mqtt-client-id");
    let user = text("x-opt-user").map(Into::into);
    let protocol = if client.is_some() { lanemq_mqtt::PROTOCOL } else { lanemq_amqp::PROTOCOL };
    envelope.sender = Arc::new(Sender { protocol, client: client.unwrap_or_default().into(), user });
    let delivery = Delivery {
        shown_seq: Seq(number("x-opt-seq")),
        number: number("x-opt-group-seq"),
        first_for_owner: sections.annotations.get("x-opt-group-first").is_some(),
        delivery_count: sections.header.items()?.fields::<5>()?[4].uint()?.unwrap_or(0),
        ..Delivery::default()
    };
    let mut content = message::read_content(&envelope.payload.to_bytes());
    content.properties.retain(|(name, _)| name != "JMSXGroupFirstForConsumer");
    Ok((delivery, envelope, content))
}

fn decode_mqtt(message: &Message) -> Result<(Delivery, Envelope, Content)> {
    let address = Address::parse_mqtt(message.topic)?;
    let mut envelope = Arc::unwrap_or_clone(lanemq_mqtt::envelope(
        message,
        &address,
        &Arc::default(),
        &no_limits(),
        wall_clock(),
        WallOffset::default(),
    )?);
    let mut content = lanemq_mqtt::read_content(&envelope);
    let mut take =
        |name| content.properties.extract_if(.., |(key, _)| key == name).next().map(|(_, value)| value.to_string());
    let number = take("group-seq").and_then(|number| number.parse().ok()).unwrap_or(0);
    if let Address::Queue(_) = envelope.address
        && let Some(source) = take("source")
    {
        envelope.address = Address::parse(&source)?;
    }
    Ok((Delivery { number, ..Delivery::default() }, envelope, content))
}
