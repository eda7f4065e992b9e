//! Reading a publish that comes from another node into a spare envelope, which saves it three allocations.

use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use super::{Address, Envelope, Extras, Format, Name, Priority, QoS, Sender, Time};

/// These are an [`Envelope`]'s fields in their order, but they borrow from the input.
#[derive(Deserialize)]
struct Fields<'a> {
    address: Address,
    group: Option<Name>,
    priority: Option<Priority>,
    arrived_at: Time,
    expires_at: Time,
    durable: bool,
    closes_group: bool,
    qos: Option<QoS>,
    retain: bool,
    needs_queue: bool,
    is_mandatory: bool,
    sender: Sender,
    extras: Option<Box<Extras>>,
    format: Format,
    body_at: u32,
    payload: &'a [u8],
}

impl Envelope {
    pub(super) fn deserialize_into_spare<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Self>, D::Error> {
        let fields = Fields::deserialize(deserializer)?;
        let mut shared = Self::spare(|| Arc::new(fields.sender.clone()));
        let envelope = Arc::make_mut(&mut shared);
        if *envelope.sender != fields.sender {
            envelope.sender = Arc::new(fields.sender);
        }
        envelope.reset(fields.address, fields.format, fields.arrived_at);
        (envelope.group, envelope.priority, envelope.qos) = (fields.group, fields.priority, fields.qos);
        (envelope.expires_at, envelope.extras, envelope.body_at) = (fields.expires_at, fields.extras, fields.body_at);
        (envelope.durable, envelope.closes_group, envelope.retain) =
            (fields.durable, fields.closes_group, fields.retain);
        (envelope.needs_queue, envelope.is_mandatory) = (fields.needs_queue, fields.is_mandatory);
        envelope.payload.fill(&[], fields.payload);
        Ok(shared)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Protocol, Publish};

    #[test]
    fn a_publish_arrives_as_it_was_whatever_its_envelope_held_before() {
        let changes: [fn(&mut Envelope); 17] = [
            |envelope| envelope.address = Address::Topic("t".into()),
            |envelope| envelope.group = Some("g".into()),
            |envelope| envelope.priority = Some(Priority::new(7)),
            |envelope| envelope.arrived_at = Time(5),
            |envelope| envelope.expires_at = Time(6),
            |envelope| envelope.durable = true,
            |envelope| envelope.closes_group = true,
            |envelope| envelope.qos = Some(QoS::ExactlyOnce),
            |envelope| envelope.retain = true,
            |envelope| envelope.needs_queue = true,
            |envelope| envelope.is_mandatory = true,
            |envelope| envelope.sender = Arc::new(Sender { protocol: Protocol(3), client: "c".into(), user: None }),
            |envelope| envelope.extras_mut().dedup_id = Some("d".into()),
            |envelope| envelope.format = Format(2),
            |envelope| envelope.body_at = 3,
            |envelope| envelope.payload = vec![1; 5000].into(),
            |_| {},
        ];
        for change in changes {
            let mut sent =
                Envelope::new(Address::Queue("q".into()), Arc::default(), Format::PLAIN, "m".into(), Time(1));
            change(&mut sent);
            let bytes = postcard::to_stdvec(&Publish::confirmed(sent.clone())).unwrap();
            let arrived: Publish = postcard::from_bytes(&bytes).unwrap();
            assert_eq!((&*arrived.envelope, arrived.confirm), (&sent, true));
            arrived.envelope.recycle();
        }
    }
}
