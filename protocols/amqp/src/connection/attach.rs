//! Attaching links. Most need an answer from the core, and some need two.

use std::collections::VecDeque;

use lanemq_core::{
    Address, Command, Ending, Event, LinkId, Name, Origin, Refusal, Source, SourcePart, Spelling, SubscriptionName,
    SubscriptionOptions, TEMPORARY_PREFIX,
};
use lanemq_runtime::Turn;

use super::link::{Destination, Incoming, Link, LinkKey, Outgoing, Role};
use super::{Amqp, Handled, ScopedError, over_limit, session_on};
use crate::address;
use crate::codec::frames::{self, Attach};
use crate::codec::terminus::{self, Target, Terminus};
use crate::codec::{Checked, Error, Item, Writer, condition, descriptor, outcome, require, to_property};

const PRESETTLED: u32 = 1;

/// Holds what the core is working on.
pub(super) struct PendingRequest {
    pub key: LinkKey,
    pub link: LinkId,
    /// This is the attach frame, which is read again for each step. Empty while a subscription is deleted.
    pub frame: Vec<u8>,
    /// This is the dynamic node that was made for the link.
    pub created: Option<Address>,
    /// This is the durable subscription that was found for a link without a source.
    pub found: Option<Box<(Name, SubscriptionOptions)>>,
}

fn parse(mut frame: &[u8]) -> Checked<Attach<'_>> {
    Attach::parse(Item::take_described(&mut frame)?.1.items()?)
}

/// A JMS client that names a temporary node which is not ours must not create a queue by it.
fn check_temporary(node: &Terminus, name: &Name) -> Checked<()> {
    require(!node.is_temporary() || name.starts_with(TEMPORARY_PREFIX), || Refusal::NotFound(name.clone()).into())
}

/// Artemis and RabbitMQ take a consumer's priority among the link's properties.
fn consumer_priority(properties: Item) -> Checked<Option<i32>> {
    let Some(value) = ["priority", "rabbitmq:priority"].into_iter().find_map(|key| properties.get(key)) else {
        return Ok(None);
    };
    let invalid = || Error::new(condition::INVALID_FIELD, "a consumer's priority must be a whole number");
    to_property(value).to_string().parse().map(Some).map_err(|_| invalid())
}

impl Amqp {
    pub(super) fn attach(&mut self, channel: u16, frame: &[u8], turn: &mut Turn) -> Handled {
        let attach = parse(frame)?;
        let Some(session) = session_on(&mut self.sessions, channel) else { return Ok(()) };
        if session.links.contains_key(&attach.handle) {
            return Err(ScopedError::Session(Error::new(
                condition::HANDLE_IN_USE,
                format!("handle {} has a link", attach.handle),
            )));
        }
        // Refused links stay until the peer detaches them, so they need a bound too.
        let limit = self.context.limits.links;
        require(self.link_keys.len() < 2 * limit, || over_limit("links", limit))?;
        self.last_link =
            self.last_link.checked_add(1).ok_or_else(|| Error::new(condition::LIMIT, "too many links were made"))?;
        let link = LinkId(self.last_link);
        let key = LinkKey { channel, handle: attach.handle };
        session.links.insert(attach.handle, Link { id: link, role: Role::Detaching });
        self.link_keys.insert(link, key);

        let request = Box::new(PendingRequest { key, link, frame: frame.to_vec(), created: None, found: None });
        let command = require(self.link_keys.len() <= limit, || over_limit("links", limit))
            .and_then(|()| self.first_step(&attach, link));
        Ok(self.step(request, command, turn)?)
    }

    /// Returns `None` if there is nothing to ask.
    fn first_step(&self, attach: &Attach, link: LinkId) -> Checked<Option<Command>> {
        let temporary = |node: &Terminus| Command::CreateTemporary { link, topic: node.is_topic(), name: None };
        if attach.is_receiver {
            return Ok(Some(match terminus::Source::parse(attach.source)? {
                None => Command::FindSubscription(link, Box::new(self.subscription_name(attach, None))),
                Some(source) if source.node.is_dynamic => temporary(&source.node),
                Some(source) => Command::Attach(link, Box::new(self.consumer(attach, &source, None)?.0)),
            }));
        }
        Ok(match Target::parse(attach.target)? {
            Some(Target::Node(node)) if node.is_dynamic => Some(temporary(&node)),
            target => match destination(target.as_ref(), None)? {
                // The further parts of a composite address are checked with each message.
                Destination::Fixed(to) => Some(Command::Check(link, Box::new(to.first))),
                _ => None,
            },
        })
    }

    pub(super) fn continue_attach(&mut self, event: Event, turn: &mut Turn) -> Checked<()> {
        let Some(mut request) = self.request.take() else { return Ok(()) };
        let attach = parse(&request.frame)?;
        let link = request.link;
        let consume = |consumer| Some(Command::Attach(link, Box::new(consumer)));
        let command = match event {
            Event::Created(_, Ok(address)) => {
                let created = Some(&*request.created.insert(address));
                match terminus::Source::parse(attach.source) {
                    Ok(Some(source)) if attach.is_receiver => {
                        self.consumer(&attach, &source, created).map(|(consumer, _)| consume(consumer))
                    }
                    _ => Ok(None),
                }
            }
            Event::Found(_, Some(found)) => {
                let (filter, options) = (**request.found.insert(found)).clone();
                let origin = Origin::Subscription {
                    name: self.subscription_name(&attach, None),
                    filter: filter.clone(),
                    shared: options.shared,
                };
                let selector = options.selector;
                let no_local = options.no_local;
                Ok(consume(lanemq_core::Attach {
                    origin,
                    selector,
                    no_local,
                    can_overtake: attach.send_mode != Some(PRESETTLED),
                    ..lanemq_core::Attach::to(Source::Topic(filter))
                }))
            }
            Event::Found(_, None) => {
                let name = self.subscription_name(&attach, None).name;
                Err(Error::new(condition::NOT_FOUND, format!("the subscription {name:?} does not exist")))
            }
            Event::Attached(_, Err(Refusal::InUse(name))) if name == self.subscription_name(&attach, None).name => {
                let cause = "has a consumer, and is not shared or has another topic or selector";
                Err(Error::new(condition::LOCKED, format!("the subscription {name:?} {cause}")))
            }
            Event::Attached(_, Err(refusal)) | Event::Checked(_, Err(refusal)) | Event::Created(_, Err(refusal)) => {
                Err(refusal.into())
            }
            _ => Ok(None),
        };
        self.step(request, command, turn)
    }

    fn step(
        &mut self,
        request: Box<PendingRequest>,
        command: Checked<Option<Command>>,
        turn: &mut Turn,
    ) -> Checked<()> {
        let start = turn.output.len();
        match command {
            Ok(Some(command)) => {
                turn.commands.push(command);
                self.request = Some(request);
                return Ok(());
            }
            Ok(None) => self.accept(&request, turn)?,
            Err(error) => self.refuse(&request, &error, turn)?,
        }
        if let Err(error) = frames::next(&turn.output[start..], self.peer_max_frame_size) {
            turn.output.truncate(start);
            return Err(Error::new(condition::FRAME_SIZE, format!("the answer to an attach does not fit: {error}")));
        }
        Ok(())
    }

    /// The link's name up to `|`, within the container unless it is global.
    fn subscription_name(&self, attach: &Attach, source: Option<&Terminus>) -> SubscriptionName {
        let (name, suffix) = attach.name.split_once('|').unwrap_or((attach.name, ""));
        let is_global = match source {
            Some(source) => source.capabilities.lists("global"),
            None => attach.desired.lists("global") || suffix.starts_with("global"),
        };
        let scope = (!is_global).then(|| self.sender.client.clone());
        SubscriptionName { scope, name: name.into(), durable: source.is_none_or(|source| source.is_durable) }
    }

    fn consumer(
        &self,
        attach: &Attach,
        source: &terminus::Source,
        created: Option<&Address>,
    ) -> Checked<(lanemq_core::Attach, Vec<SourcePart>)> {
        let node = &source.node;
        let (mut consumer, parts) = match (created, node.address) {
            (Some(address), _) => address::attach_to(&address.to_string(), false)?,
            (None, Some(text)) => address::attach_to(text, node.is_topic())?,
            (None, None) => return Err(Error::new(condition::INVALID_FIELD, "the source has no address")),
        };
        let shared = node.capabilities.lists("shared");
        consumer.rank.priority = consumer_priority(attach.properties)?.unwrap_or(consumer.rank.priority);
        consumer.wants_retained = self.sender.client.starts_with(lanemq_runtime::BRIDGE_PREFIX);
        match consumer.origin.clone() {
            Origin::Source(Source::Topic(filter)) => {
                check_temporary(node, &filter)?;
                consumer.no_local = source.is_no_local.then(|| self.sender.client.clone());
                if (shared || node.is_durable) && created.is_none() {
                    consumer.origin =
                        Origin::Subscription { name: self.subscription_name(attach, Some(node)), filter, shared };
                }
            }
            Origin::Source(Source::Queue(name)) => {
                check_temporary(node, &name)?;
                consumer.browse = source.wants_copies;
            }
            _ => {}
        }
        consumer.can_overtake = attach.send_mode != Some(PRESETTLED);
        consumer.selector = source.selector.map(Name::new);
        Ok((consumer, parts))
    }

    fn accept(&mut self, request: &PendingRequest, turn: &mut Turn) -> Checked<()> {
        let attach = parse(&request.frame)?;
        let created = request.created.as_ref().map(Address::to_string);
        let mut role = if attach.is_receiver {
            Role::Outgoing(self.accept_receiver(request, &attach, created.as_deref(), turn)?)
        } else {
            let target = Target::parse(attach.target)?;
            self.write_attach(request, &attach, attach.send_mode, turn, |fields| match &target {
                Some(target) => target.write(fields, created.as_deref()),
                None => {
                    fields.composite(descriptor::TARGET, |_| {});
                }
            });
            let destination = destination(target.as_ref(), request.created.as_ref())?;
            let delivery_count = attach.delivery_count;
            Role::Incoming(Incoming {
                destination,
                delivery_count,
                credit: 0,
                unconfirmed: VecDeque::new(),
                partial: None,
            })
        };
        if let Some(session) = session_on(&mut self.sessions, request.key.channel) {
            if let Role::Incoming(incoming) = &mut role {
                session.write_flow(incoming.renew_credit(attach.handle), &mut turn.output);
            }
            session.links.insert(attach.handle, Link { id: request.link, role });
        }
        Ok(())
    }

    fn accept_receiver(
        &self,
        request: &PendingRequest,
        attach: &Attach,
        created: Option<&str>,
        turn: &mut Turn,
    ) -> Checked<Outgoing> {
        let source = terminus::Source::parse(attach.source)?;
        let (consumer, parts) =
            source.as_ref().map(|source| self.consumer(attach, source, request.created.as_ref())).transpose()?.unzip();
        // A subscriber to `#` has not said that it knows dots.
        let has_dots =
            source.as_ref().and_then(|source| source.node.address).is_some_and(|text| text.contains(['.', '*', '>']));
        let is_dotted = |part: &SourcePart| has_dots && part.spelling == Spelling::Dots;
        let dotted_parts = parts.iter().flatten().rev().fold(0, |bits, part| bits << 1 | u64::from(is_dotted(part)));
        let is_presettled =
            attach.send_mode == Some(PRESETTLED) || consumer.as_ref().is_some_and(|consumer| consumer.browse);
        let origin = consumer.map(|consumer| consumer.origin);
        let is_topic = !matches!(origin, Some(Origin::Source(Source::Queue(_) | Source::Share { .. })));
        let subscription = match origin {
            Some(Origin::Source(_)) => None,
            Some(Origin::Subscription { name, .. }) => Some(name),
            None => Some(self.subscription_name(attach, None)),
        };
        let send_mode = if is_presettled { Some(PRESETTLED) } else { attach.send_mode };
        self.write_attach(request, attach, send_mode, turn, |fields| match (&source, request.found.as_deref()) {
            (Some(source), _) => source.write(fields, created, is_topic),
            (None, Some((filter, options))) => {
                let is_global = subscription.as_ref().is_some_and(|name| name.scope.is_none());
                let capabilities = [("topic", true), ("shared", options.shared), ("global", is_global)];
                let capabilities: Vec<_> = capabilities.iter().filter(|(_, has)| *has).map(|(name, _)| *name).collect();
                terminus::write_stored_source(
                    fields,
                    filter,
                    options.selector.as_deref(),
                    options.no_local.is_some(),
                    &capabilities,
                );
            }
            (None, None) => {
                fields.null();
            }
        });
        let offset = self.context.clock.wall_offset();
        let default_outcome =
            source.and_then(|source| outcome::parse(source.default_outcome, turn.now, offset).ok()?);
        Ok(Outgoing {
            sent: 0,
            limit: 0,
            unsent: 0,
            is_draining: false,
            was_drained: false,
            is_returning: false,
            is_rolling_back: false,
            is_presettled,
            dotted_parts,
            max_message_size: attach.max_message_size,
            default_outcome,
            durable_subscription: subscription.filter(|name| name.durable).map(Box::new),
        })
    }

    /// The standard refuses a link with an attach that lacks our terminus, and then a detach that says why.
    fn refuse(&mut self, request: &PendingRequest, error: &Error, turn: &mut Turn) -> Checked<()> {
        let attach = parse(&request.frame)?;
        self.write_attach(request, &attach, attach.send_mode, turn, |fields| {
            fields.null();
        });
        super::detach::write(request.key, true, Some(error), turn);
        if request.created.is_some() {
            turn.commands.push(Command::Detach(request.link, Ending::Unseen));
        }
        Ok(())
    }

    fn write_attach(
        &self,
        request: &PendingRequest,
        attach: &Attach,
        send_mode: Option<u32>,
        turn: &mut Turn,
        our_terminus: impl FnOnce(&mut Writer),
    ) {
        frames::write(&mut turn.output, request.key.channel, descriptor::ATTACH, |fields| {
            fields.string(attach.name).uint(attach.handle).bool(!attach.is_receiver);
            fields.optional(send_mode.map(|mode| mode.min(2) as u8), Writer::ubyte);
            if attach.is_receiver {
                our_terminus(fields.item(attach.receive_mode));
                fields.item(attach.target).null().null().uint(0).null();
            } else {
                // We settle what we receive at once, whatever the sender would like.
                our_terminus(fields.ubyte(0).item(attach.source));
                fields.null().null().null().ulong(self.max_message_size() as u64);
            }
            fields.symbols(&[if attach.is_receiver { "SHARED-SUBS" } else { "DELAYED_DELIVERY" }]);
        });
    }
}

fn destination(target: Option<&Target>, created: Option<&Address>) -> Checked<Destination> {
    Ok(match (target, created) {
        (_, Some(address)) => Destination::Fixed(address.clone().into()),
        (Some(Target::Coordinator), _) => Destination::Coordinator,
        (Some(Target::Node(node @ Terminus { address: Some(text), .. })), _) => {
            let to = address::Destination::parse(text, node.is_topic())?;
            check_temporary(node, to.first.name())?;
            Destination::Fixed(to)
        }
        _ => Destination::Relay,
    })
}
