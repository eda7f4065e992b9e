//! Deliveries to the client, their packet ids and their acknowledgements.
//!
//! A session's message takes its packet id from its number in the session, so it has the same id
//! after any restart without a record of the delivery. Queues and shares use the upper half.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use lanemq_core::{Command, Delivery, Envelope, LinkId, Outcome, QoS, Tag};
use lanemq_runtime::Turn;

use super::packet_ids::ByPacketId;
use super::{Mqtt, SESSION};
use crate::codec::packet::{PUBACK, PUBCOMP, PUBREC, PUBREL};
use crate::codec::properties::Properties;
use crate::codec::{Checked, ProtocolError};
use crate::inbound;
use crate::outbound::{DeliveryPath, Encoder, OutgoingPublish};

pub(super) const IDS_PER_KIND: u16 = 32_767;

#[derive(Default)]
pub(super) struct Deliveries {
    in_flight: ByPacketId<InFlight>,
    /// The first of these session deliveries waits for its packet id to be free, and the others wait behind it.
    held: VecDeque<(Delivery, Arc<Envelope>)>,
    /// These QoS 2 ids of an earlier connection have yet to be sent again. The flag says that the PUBREC has come
    /// meanwhile. Its PUBREL waits for the message's turn, so that it is recorded like any other.
    in_doubt: BTreeMap<u16, bool>,
    last_shared_id: u16,
    window_to_grant: u32,
    encoder: Encoder,
}

/// Says what a packet id waits for.
#[derive(Clone, Copy)]
enum InFlight {
    Puback(Tag, LinkId),
    Pubrec(Tag),
    /// It waits for the commit of the record that the client has the message.
    Commit,
    Pubcomp,
}

fn id_of(number: u64) -> u16 {
    (number.wrapping_sub(1) % u64::from(IDS_PER_KIND)) as u16 + 1
}

fn session_id(delivery: &Delivery) -> Option<u16> {
    (delivery.qos > QoS::AtMostOnce).then(|| id_of(delivery.number))
}

impl Deliveries {
    pub fn new(client_aliases: u16) -> Self {
        Self { encoder: Encoder::new(client_aliases), ..Self::default() }
    }

    pub fn max_aliases(&self) -> u16 {
        self.encoder.max_aliases()
    }

    pub fn is_blank(&self) -> bool {
        let Self { in_flight, held, in_doubt, last_shared_id: 0, window_to_grant: 0, encoder } = self else {
            return false;
        };
        in_flight.is_empty() && held.is_empty() && in_doubt.is_empty() && !encoder.has_aliases()
    }

    /// Gives back the credit of a delivery that is not sent.
    pub fn return_byte_credit(&mut self, delivery: &Delivery, turn: &mut Turn) {
        turn.byte_credit += delivery.byte_credit;
        self.window_to_grant += u32::from(delivery.qos > QoS::AtMostOnce);
    }

    pub fn grant_window(&mut self, turn: &mut Turn) {
        if self.window_to_grant > 0 {
            turn.commands.push(Command::Grant { byte_credit: 0, window: std::mem::take(&mut self.window_to_grant) });
        }
    }

    fn is_free(&self, delivery: &Delivery) -> bool {
        session_id(delivery).is_none_or(|id| !self.in_flight.contains(id))
    }

    pub fn expect_again(&mut self, numbers: Vec<u64>) {
        self.in_doubt = numbers.into_iter().map(|number| (id_of(number), false)).collect();
    }

    /// Returns the id, if its PUBREC has come already.
    fn received_early(&mut self, delivery: &Delivery) -> Option<u16> {
        let id = session_id(delivery).filter(|_| delivery.link == SESSION && delivery.delivery_count > 0)?;
        self.in_doubt.remove(&id)?.then_some(id)
    }

    /// The window is smaller than the range of ids, so one is free.
    fn free_shared_id(&mut self) -> u16 {
        loop {
            self.last_shared_id = self.last_shared_id.wrapping_add(1).max(IDS_PER_KIND + 1);
            if !self.in_flight.contains(self.last_shared_id) {
                return self.last_shared_id;
            }
        }
    }
}

impl Mqtt {
    #[inline(always)]
    pub(super) fn send_or_hold(&mut self, delivery: Delivery, envelope: &Arc<Envelope>, turn: &mut Turn) {
        if delivery.link != SESSION || (self.deliveries.held.is_empty() && self.deliveries.is_free(&delivery)) {
            self.send(&delivery, envelope, turn);
        } else {
            self.deliveries.held.push_back((delivery, envelope.clone()));
        }
    }

    fn send(&mut self, delivery: &Delivery, envelope: &Envelope, turn: &mut Turn) {
        let deliveries = &mut self.deliveries;
        if let Some((id, tag)) = deliveries.received_early(delivery).zip(delivery.tag) {
            turn.byte_credit += delivery.byte_credit;
            turn.commands.push(Command::ReceiveOutbound(tag, id));
            deliveries.in_flight.replace(id, InFlight::Commit);
            return;
        }
        let member = (delivery.link != SESSION).then(|| self.subscriptions.active_member(delivery.link));
        let (path, packet_id, subscription_ids) = match &member {
            None => (
                DeliveryPath::Session,
                session_id(delivery),
                delivery.subscription_ids.as_deref().map_or(&[][..], |ids| ids),
            ),
            Some(Some(member)) => {
                let id = (delivery.qos > QoS::AtMostOnce).then(|| deliveries.free_shared_id());
                (member.path(), id, member.member_options.subscription_id.as_slice())
            }
            Some(None) => {
                if let Some(tag) = delivery.tag {
                    turn.commands.push(Command::Settle(tag, Outcome::Returned));
                }
                return deliveries.return_byte_credit(delivery, turn);
            }
        };
        let retain = match &member {
            Some(Some(member)) => member.member_options.retain_as_published && envelope.retain,
            _ => delivery.retain,
        };
        let outgoing =
            OutgoingPublish { delivery, envelope, path, retain, packet_id: packet_id.unwrap_or(0), subscription_ids };
        if !deliveries.encoder.publish(turn, &outgoing, self.capabilities, &self.context) {
            turn.commands.push(
                delivery
                    .tag
                    .map_or(Command::CountDrop, |tag| Command::Settle(tag, Outcome::Undeliverable { was_seen: false })),
            );
            return deliveries.return_byte_credit(delivery, turn);
        }
        turn.byte_credit += delivery.byte_credit;
        let Some(tag) = delivery.tag else { return };
        let Some(id) = packet_id else { return turn.after_write.push(Command::Settle(tag, Outcome::Accepted)) };
        let awaited =
            if delivery.qos == QoS::ExactlyOnce { InFlight::Pubrec(tag) } else { InFlight::Puback(tag, delivery.link) };
        deliveries.in_flight.add(id, awaited);
        if let Some(Some(member)) = member {
            member.unsettled += 1;
        }
    }

    /// Handles a PUBACK, PUBREC or PUBCOMP.
    #[inline(always)]
    pub(super) fn acknowledged(
        &mut self,
        kind: u8,
        id: u16,
        failure: Option<(u8, Properties)>,
        turn: &mut Turn,
    ) -> Checked<()> {
        let awaited = self.deliveries.in_flight.remove(id);
        let has_failed = failure.is_some();
        match (kind, awaited) {
            (PUBACK, Some(InFlight::Puback(tag, link))) if link != SESSION => {
                if let Some((code, properties)) = failure {
                    turn.commands.push(Command::Remark(tag, Arc::new(inbound::remark(code, properties))));
                }
                turn.commands
                    .push(Command::Settle(tag, if has_failed { Outcome::Rejected } else { Outcome::Accepted }));
                self.subscriptions.settled(link, turn);
            }
            (PUBACK, Some(InFlight::Puback(tag, _))) => turn.add_command(|| Command::Settle(tag, Outcome::Accepted)),
            (PUBREC, Some(InFlight::Pubrec(tag))) if has_failed => {
                turn.commands.push(Command::Settle(tag, Outcome::Accepted))
            }
            (PUBCOMP, Some(InFlight::Pubcomp)) => turn.commands.push(Command::FinishOutbound(id)),
            (PUBREC, _) => return self.received(id, awaited, has_failed, turn),
            (_, None) => return Ok(()),
            (_, Some(_)) => return Err(wrong_acknowledgement()),
        }
        self.deliveries.window_to_grant += 1;
        while let Some((delivery, envelope)) = self.deliveries.held.pop_front() {
            if !self.deliveries.is_free(&delivery) {
                self.deliveries.held.push_front((delivery, envelope));
                break;
            }
            self.send(&delivery, &envelope, turn);
        }
        Ok(())
    }

    /// Handles a PUBREC that leaves its id in use.
    fn received(&mut self, id: u16, awaited: Option<InFlight>, has_failed: bool, turn: &mut Turn) -> Checked<()> {
        match awaited {
            Some(InFlight::Pubrec(tag)) => {
                turn.commands.push(Command::ReceiveOutbound(tag, id));
                self.deliveries.in_flight.replace(id, InFlight::Commit);
            }
            Some(InFlight::Commit) => {
                self.deliveries.in_flight.replace(id, InFlight::Commit);
            }
            Some(InFlight::Pubcomp) => self.release(id, turn),
            Some(InFlight::Puback(..)) => return Err(wrong_acknowledgement()),
            None if has_failed => {}
            None => match self.deliveries.in_doubt.get_mut(&id) {
                Some(has_come) => *has_come = true,
                None => self.capabilities.ack(&mut turn.output, PUBREL, id),
            },
        }
        Ok(())
    }

    pub(super) fn release(&mut self, id: u16, turn: &mut Turn) {
        self.deliveries.in_flight.replace(id, InFlight::Pubcomp);
        self.capabilities.ack(&mut turn.output, PUBREL, id);
    }
}

fn wrong_acknowledgement() -> ProtocolError {
    ProtocolError::protocol("an acknowledgement is of the wrong kind for its packet id")
}
