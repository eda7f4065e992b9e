//! SUBSCRIBE and UNSUBSCRIBE, and the consumers behind subscriptions to queues and shares.

use std::collections::{BTreeMap, VecDeque};

use lanemq_core::{Attach, Command, Ending, LinkId, Name, QoS, Refusal, Source, SubscriptionOptions};
use lanemq_runtime::Turn;

use super::Mqtt;
use crate::codec::packet::{FilterOptions, SUBACK, UNSUBACK};
use crate::codec::{Checked, ProtocolError, code, require};
use crate::outbound::DeliveryPath;

/// Before MQTT 5 a client cannot say how much credit it gives. It starts with this, and gets more if it
/// acknowledges in larger batches.
const V3_PREFETCH: u32 = 100;

#[derive(Default)]
pub(super) struct Subscriptions {
    /// The core has yet to answer these filters, and does so in order.
    requested: VecDeque<PendingFilter>,
    /// These are the results so far of the oldest packet, and the first cause of a failure in it.
    results: Vec<u8>,
    cause: Option<Box<str>>,
    members: BTreeMap<LinkId, Member>,
    links: BTreeMap<Name, LinkId>,
    last_link: u32,
}

struct PendingFilter {
    filter: Name,
    member_options: MemberOptions,
    /// Only the last filter of a packet has the id, so that the packet is answered once.
    packet_id: Option<u16>,
}

/// These options differ from member to member, so a share cannot apply them itself.
#[derive(Clone, Copy, Default)]
pub(super) struct MemberOptions {
    qos: QoS,
    pub subscription_id: Option<u32>,
    pub retain_as_published: bool,
}

impl MemberOptions {
    pub fn of(options: &SubscriptionOptions) -> Self {
        Self { qos: options.qos, subscription_id: options.id, retain_as_published: options.retain_as_published }
    }
}

/// Stands for the client as a consumer of one queue or share.
pub(super) struct Member {
    filter: Name,
    pub member_options: MemberOptions,
    pub unsettled: u32,
    /// It keeps its lanes until it has settled what it was sent.
    is_unsubscribed: bool,
}

impl Member {
    pub fn path(&self) -> DeliveryPath<'_> {
        if self.filter.starts_with("$queue/") { DeliveryPath::Queue(&self.filter) } else { DeliveryPath::Share }
    }
}

impl Subscriptions {
    pub fn is_blank(&self) -> bool {
        let Self { requested, results, cause: None, members, links, last_link: 0 } = self else { return false };
        requested.is_empty() && results.is_empty() && members.is_empty() && links.is_empty()
    }

    pub fn active_member(&mut self, link: LinkId) -> Option<&mut Member> {
        self.members.get_mut(&link).filter(|member| !member.is_unsubscribed)
    }

    pub fn forget(&mut self, link: LinkId) {
        if let Some(member) = self.members.remove(&link).filter(|member| !member.is_unsubscribed) {
            self.links.remove(&member.filter);
        }
    }

    pub fn settled(&mut self, link: LinkId, turn: &mut Turn) {
        if let Some(member) = self.members.get_mut(&link) {
            member.unsettled -= 1;
            self.detach_if_done(link, turn);
        }
    }

    fn leave(&mut self, filter: &Name, turn: &mut Turn) {
        let Some(link) = self.links.remove(filter) else { return };
        if let Some(member) = self.members.get_mut(&link) {
            member.is_unsubscribed = true;
        }
        turn.commands.push(Command::Credit { link, limit: 0, drain: false });
        self.detach_if_done(link, turn);
    }

    fn detach_if_done(&mut self, link: LinkId, turn: &mut Turn) {
        if self.members.get(&link).is_some_and(|member| member.is_unsubscribed && member.unsettled == 0) {
            self.members.remove(&link);
            // Deliveries at QoS 0 that are on their way into the socket settle first.
            turn.after_write.push(Command::Detach(link, Ending::Unseen));
        }
    }
}

fn source(filter: &str) -> Checked<Source> {
    Source::parse_mqtt(filter)
        .map_err(|error| ProtocolError::new(code::BAD_FILTER, format!("bad topic filter: {error}")))
}

impl Mqtt {
    fn check_answer_fits(&self, count: usize) -> Checked<()> {
        require(self.capabilities.accepts_size(3 + count), || {
            ProtocolError::new(
                code::TOO_LARGE,
                "the answer to so many filters would pass the client's maximum packet size",
            )
        })
    }

    pub(super) fn subscribe(
        &mut self,
        id: u16,
        subscription_id: Option<u32>,
        filters: &[(&str, FilterOptions)],
        turn: &mut Turn,
    ) -> Checked<()> {
        self.check_answer_fits(filters.len())?;
        let sources: Vec<_> = filters.iter().map(|(filter, _)| source(filter)).collect::<Checked<_>>()?;
        for (source, (_, requested)) in sources.iter().zip(filters) {
            if matches!(source, Source::Share { .. }) && requested.no_local {
                return Err(ProtocolError::protocol("a shared subscription cannot be no-local"));
            }
        }
        for (index, (&(filter, requested), source)) in filters.iter().zip(sources).enumerate() {
            let options = SubscriptionOptions {
                qos: if matches!(source, Source::Topic(_)) {
                    requested.qos
                } else {
                    requested.qos.min(QoS::AtLeastOnce)
                },
                no_local: (requested.no_local || self.is_bridge).then(|| self.sender.client.clone()),
                retain_as_published: requested.retain_as_published || self.is_bridge,
                id: subscription_id,
                ..SubscriptionOptions::default()
            };
            let packet_id = (index + 1 == filters.len()).then_some(id);
            self.subscriptions.requested.push_back(PendingFilter {
                filter: filter.into(),
                member_options: MemberOptions::of(&options),
                packet_id,
            });
            let FilterOptions { retained_if_new, retained_if_known, .. } = requested;
            turn.commands.push(Command::Subscribe {
                filter: filter.into(),
                options: Box::new(options),
                retained_if_new,
                retained_if_known,
            });
        }
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, id: u16, filters: &[&str], turn: &mut Turn) -> Checked<()> {
        self.check_answer_fits(filters.len())?;
        for filter in filters {
            source(filter)?;
        }
        for (index, &filter) in filters.iter().enumerate() {
            let packet_id = (index + 1 == filters.len()).then_some(id);
            self.subscriptions.requested.push_back(PendingFilter {
                filter: filter.into(),
                member_options: MemberOptions::default(),
                packet_id,
            });
            turn.commands.push(Command::Unsubscribe(filter.into()));
        }
        Ok(())
    }

    pub(super) fn subscribed(&mut self, result: Result<(), Refusal>, turn: &mut Turn) {
        let Some(requested) = self.subscriptions.requested.pop_front() else { return };
        let result = match result.map_err(ProtocolError::from) {
            Ok(()) => {
                self.join(requested.filter, requested.member_options, turn);
                requested.member_options.qos as u8
            }
            Err(error) => {
                self.subscriptions.cause.get_or_insert(error.cause.into());
                error.code
            }
        };
        self.answer(SUBACK, result, requested.packet_id, turn);
    }

    pub(super) fn unsubscribed(&mut self, existed: bool, turn: &mut Turn) {
        let Some(requested) = self.subscriptions.requested.pop_front() else { return };
        self.subscriptions.leave(&requested.filter, turn);
        self.answer(UNSUBACK, if existed { code::SUCCESS } else { code::NO_SUBSCRIPTION }, requested.packet_id, turn);
    }

    fn answer(&mut self, kind: u8, result: u8, packet_id: Option<u16>, turn: &mut Turn) {
        let Subscriptions { results, cause, requested, .. } = &mut self.subscriptions;
        results.push(result);
        if let Some(id) = packet_id {
            self.capabilities.results(&mut turn.output, kind, id, std::mem::take(results), cause.take().as_deref());
            requested.shrink_to(2 * requested.len());
        }
    }

    /// Becomes a consumer, if the filter names a queue or a share.
    pub(super) fn join(&mut self, filter: Name, member_options: MemberOptions, turn: &mut Turn) {
        let Ok(source @ (Source::Queue(_) | Source::Share { .. })) = Source::parse_mqtt(&filter) else { return };
        let subscriptions = &mut self.subscriptions;
        let known = subscriptions.links.get(&filter).and_then(|link| subscriptions.members.get_mut(link));
        if let Some(member) = known.filter(|member| member.member_options.qos == member_options.qos) {
            member.member_options = member_options;
            return;
        }
        subscriptions.leave(&filter, turn);
        subscriptions.last_link = subscriptions.last_link.checked_add(1).unwrap_or(1);
        let link = LinkId(subscriptions.last_link);
        subscriptions.links.insert(filter.clone(), link);
        subscriptions.members.insert(link, Member { filter, member_options, unsettled: 0, is_unsubscribed: false });
        // MQTT acknowledges in order, and has no way to give a message back.
        let mut attach = Attach { can_overtake: false, qos: member_options.qos, ..Attach::to(source) };
        if !self.capabilities.is_v5() {
            attach.prefetch = V3_PREFETCH;
            attach.prefetch_grows = true;
        }
        turn.commands.push(Command::Attach(link, Box::new(attach)));
        turn.commands.push(Command::Credit { link, limit: u64::MAX, drain: false });
    }
}
