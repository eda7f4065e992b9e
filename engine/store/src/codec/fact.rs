//! Facts. A key is the kind and what identifies the fact; keys sort in the order of restoring.

use lanemq_core::{
    AccountKind, Attempts, BindingId, BrokerId, ClientKey, Decision, Direction, ExchangeId, Fact, NodeId, ParkedBy,
    PreparedBranch, Principal, QueueId, QueueKind, RetainedScan, Seq, SessionFacts, Span, SubscriptionName,
    SubscriptionOptions, Time, WallOffset, Will,
};

use super::envelope::{self, QOS};
use super::{Decoded, Malformed, Put, Take, accounts, place_of, remark, topology};
use crate::keyspaces::Section;

const DIRECTIONS: [Direction; 2] = [Direction::Inbound, Direction::Outbound];

const DECISIONS: [Option<Decision>; 3] = [None, Some(Decision::Commit), Some(Decision::Rollback)];

pub fn key(fact: &Fact) -> Vec<u8> {
    let start = |kind: u8, id: u64| {
        let mut key = vec![Section::Facts as u8, kind];
        key.number(id);
        key
    };
    let named = |kind, id, name: &str| [&start(kind, id), name.as_bytes()].concat();
    match fact {
        Fact::Reserved(_) => start(0, 0),
        Fact::Stopped => start(1, 0),
        Fact::WallOffset(_) => start(2, 0),
        Fact::Account(AccountKind::User, name, _) => named(3, 0, name),
        Fact::Account(AccountKind::Role, name, _) => named(4, 0, name),
        Fact::BrokerId(_) => start(5, 0),
        Fact::RemoteSession(client) => named(6, 0, client),
        Fact::SubscriptionSettings(name, _) => named(7, 0, name),
        Fact::Exchange(id, ..) => start(8, id.0),
        Fact::Node(id, _) => start(9, id.0),
        Fact::Queue(id, _) => start(10, id.0),
        Fact::Transient(id, _) => start(11, id.0),
        Fact::Terms(id, _) => start(12, id.0),
        Fact::Declared(id, _) => start(15, id.0),
        Fact::Paused(id) => start(16, id.0),
        Fact::Session(id, _) => start(20, id.0),
        Fact::Subscription(id, filter, _) => named(30, id.0, filter),
        Fact::Binding(id, _) => start(35, id.0),
        Fact::Receipt(id, direction, packet, _) => {
            let mut key = start(40, id.0);
            key.number(place_of(*direction, &DIRECTIONS));
            key.number((*packet).into());
            key
        }
        Fact::RetainedScan(id, scan) => {
            let mut key = start(45, id.0);
            key.number(scan.first_seq.0);
            key
        }
        Fact::Retained(envelope) => named(50, 0, envelope.address.name()),
        Fact::FanOut(_) => start(55, 0),
        Fact::FannedOutBelow(_) => start(56, 0),
        Fact::FannedOutTo(id) => start(57, id.0),
        Fact::Attempts(seq, _) => start(60, seq.0),
        Fact::Parked(id, group, _) => named(70, id.0, group),
        Fact::Branch(id, _) => named(80, 0, id),
        Fact::Progress(client, _) => {
            let mut key = start(90, client.node.0);
            key.number(client.number);
            key
        }
        Fact::Handover(_) => start(95, 0),
    }
}

pub fn value(fact: &Fact) -> Vec<u8> {
    let mut out = Vec::new();
    match fact {
        Fact::Reserved(seq) | Fact::Receipt(.., seq) => out.number(seq.0),
        Fact::Account(.., account) => accounts::put_account(&mut out, account),
        Fact::BrokerId(identity) => out.number(identity.0),
        Fact::Exchange(_, name, terms) => {
            out.text(name);
            topology::put_exchange(&mut out, terms);
        }
        Fact::Queue(_, kind) => put_kind(&mut out, kind),
        Fact::Terms(_, terms) => topology::put_queue(&mut out, terms),
        Fact::Binding(_, binding) => topology::put_binding(&mut out, binding),
        Fact::Declared(_, text) | Fact::SubscriptionSettings(_, text) | Fact::Node(_, text) => out.text(text),
        Fact::Transient(_, None) => {}
        Fact::Transient(_, Some(owner)) => {
            out.number(owner.node.0);
            out.number(owner.number);
        }
        Fact::Progress(_, encoded) | Fact::Handover(encoded) => out.extend_from_slice(encoded),
        Fact::WallOffset(offset) => out.number(offset.0.cast_unsigned()),
        Fact::Paused(_) | Fact::Stopped | Fact::RemoteSession(_) | Fact::FannedOutTo(_) => {}
        Fact::Session(_, facts) => put_session(&mut out, facts),
        Fact::Subscription(.., options) => put_options(&mut out, options),
        Fact::RetainedScan(_, scan) => {
            out.text(&scan.filter);
            out.text(&scan.from);
            out.number(scan.first_number);
            out.number(scan.count);
        }
        Fact::FannedOutBelow(id) => out.number(id.0),
        Fact::Retained(envelope) | Fact::FanOut(envelope) => envelope::put_whole(&mut out, envelope),
        Fact::Attempts(_, attempts) => put_attempts(&mut out, attempts),
        Fact::Branch(_, branch) => put_branch(&mut out, branch),
        Fact::Parked(.., dead_letters) => {
            out.number(dead_letters.len() as u64);
            for by in dead_letters {
                out.text(&by.queue);
                out.number(by.seq.0);
                out.number(by.returns_to.0);
            }
        }
    }
    out
}

pub fn take(key: &[u8], value: &[u8]) -> Decoded<Fact> {
    let [_section, kind, rest @ ..] = key else { return Err(Malformed) };
    let (key, take) = (&mut Take(rest), &mut Take(value));
    let id = key.number()?;
    let name = |key: &Take| str::from_utf8(key.0).map(Into::into).map_err(|_| Malformed);
    Ok(match kind {
        0 => Fact::Reserved(Seq(take.number()?)),
        1 => Fact::Stopped,
        2 => Fact::WallOffset(WallOffset(take.number()?.cast_signed())),
        3 => Fact::Account(AccountKind::User, name(key)?, accounts::take_account(take)?),
        4 => Fact::Account(AccountKind::Role, name(key)?, accounts::take_account(take)?),
        5 => Fact::BrokerId(BrokerId(take.number()?)),
        6 => Fact::RemoteSession(name(key)?),
        7 => Fact::SubscriptionSettings(name(key)?, take.text()?),
        8 => Fact::Exchange(ExchangeId(id), take.text()?, topology::take_exchange(take)?),
        9 => Fact::Node(NodeId(id), take.text()?),
        10 => Fact::Queue(QueueId(id), take_kind(take)?),
        11 => Fact::Transient(QueueId(id), take.when(!take.is_empty(), take_client)?),
        12 => Fact::Terms(QueueId(id), topology::take_queue(take)?),
        15 => Fact::Declared(QueueId(id), take.text()?),
        16 => Fact::Paused(QueueId(id)),
        20 => Fact::Session(QueueId(id), take_session(take)?),
        30 => Fact::Subscription(QueueId(id), name(key)?, take_options(take)?),
        35 => Fact::Binding(BindingId(id), topology::take_binding(take)?),
        40 => Fact::Receipt(QueueId(id), key.choice(&DIRECTIONS)?, key.small()?, Seq(take.number()?)),
        45 => Fact::RetainedScan(QueueId(id), take_scan(Seq(key.number()?), take)?),
        50 => Fact::Retained(envelope::take_whole(take)?),
        55 => Fact::FanOut(envelope::take_whole(take)?),
        56 => Fact::FannedOutBelow(QueueId(take.number()?)),
        57 => Fact::FannedOutTo(QueueId(id)),
        60 => Fact::Attempts(Seq(id), take_attempts(take)?),
        70 => Fact::Parked(QueueId(id), name(key)?, take.list(take_parked_by)?),
        80 => Fact::Branch(name(key)?, take_branch(take)?),
        90 => Fact::Progress(ClientKey { node: NodeId(id), number: key.number()? }, value.to_vec().into()),
        95 => Fact::Handover(value.to_vec().into()),
        _ => return Err(Malformed),
    })
}

fn take_client(take: &mut Take) -> Decoded<ClientKey> {
    Ok(ClientKey { node: NodeId(take.number()?), number: take.number()? })
}

/// The flags are left out when none is set.
fn put_attempts(out: &mut Vec<u8>, attempts: &Attempts) {
    for count in [attempts.delivery_count, attempts.failures, attempts.losses] {
        out.number(count.into());
    }
    out.number(attempts.retry_at.0);
    if attempts.is_isolated || attempts.remark.is_some() {
        out.flags([attempts.is_isolated, attempts.remark.is_some()]);
    }
    if let Some(said) = &attempts.remark {
        remark::put(out, said);
    }
}

fn take_attempts(take: &mut Take) -> Decoded<Attempts> {
    let (delivery_count, failures, losses) = (take.small()?, take.small()?, take.small()?);
    let retry_at = Time(take.number()?);
    let [is_isolated, has_remark] = take.when(!take.is_empty(), Take::flags)?.unwrap_or_default();
    let remark = take.when(has_remark, remark::take)?;
    Ok(Attempts { delivery_count, failures, losses, retry_at, is_isolated, remark })
}

fn put_branch(out: &mut Vec<u8>, branch: &PreparedBranch) {
    out.optional_text(&branch.user);
    out.number(branch.prepared_at.0);
    out.number(place_of(branch.decision, &DECISIONS));
    out.list(&branch.sends, |out, sent| envelope::put_whole(out, sent));
    out.list(&branch.received, |out, seq| out.number(seq.0));
    out.list(&branch.fingerprints, |out, fingerprint| out.text(fingerprint));
}

fn take_branch(take: &mut Take) -> Decoded<PreparedBranch> {
    Ok(PreparedBranch {
        user: take.optional_text()?,
        prepared_at: Time(take.number()?),
        decision: take.choice(&DECISIONS)?,
        sends: take.list(envelope::take_whole)?,
        received: take.list(|take| take.number().map(Seq))?,
        fingerprints: take.list(Take::text)?,
    })
}

fn take_scan(first_seq: Seq, take: &mut Take) -> Decoded<RetainedScan> {
    Ok(RetainedScan {
        filter: take.text()?,
        from: take.text()?,
        first_seq,
        first_number: take.number()?,
        count: take.number()?,
    })
}

fn take_parked_by(take: &mut Take) -> Decoded<ParkedBy> {
    Ok(ParkedBy { queue: take.text()?, seq: Seq(take.number()?), returns_to: Seq(take.number()?) })
}

fn put_kind(out: &mut Vec<u8>, kind: &QueueKind) {
    let (code, names): (u64, &[&str]) = match kind {
        QueueKind::Named(name) => (0, &[name]),
        QueueKind::Temporary(name) => (1, &[name]),
        QueueKind::Share { name, filter } => (2, &[name, filter]),
        QueueKind::Subscription(subscription) => (3, &[&subscription.name]),
        QueueKind::Session(client) => (4, &[client]),
        QueueKind::Private => (5, &[]),
    };
    out.number(code);
    for name in names {
        out.text(name);
    }
    if let QueueKind::Subscription(subscription) = kind {
        out.optional_text(&subscription.scope);
        out.flags([subscription.durable]);
    }
}

fn take_kind(take: &mut Take) -> Decoded<QueueKind> {
    Ok(match take.number()? {
        0 => QueueKind::Named(take.text()?),
        1 => QueueKind::Temporary(take.text()?),
        2 => QueueKind::Share { name: take.text()?, filter: take.text()? },
        3 => {
            let (name, scope, [durable]) = (take.text()?, take.optional_text()?, take.flags()?);
            QueueKind::Subscription(SubscriptionName { name, scope, durable })
        }
        4 => QueueKind::Session(take.text()?),
        5 => QueueKind::Private,
        _ => return Err(Malformed),
    })
}

fn put_session(out: &mut Vec<u8>, facts: &SessionFacts) {
    out.flags([
        facts.will.is_some(),
        facts.seen_up_to > Seq(0),
        facts.roles.is_some(),
        facts.last_connection.is_some(),
    ]);
    if facts.seen_up_to > Seq(0) {
        out.number(facts.seen_up_to.0);
    }
    out.optional_text(&facts.user);
    out.number(facts.expiry.0);
    out.number(facts.window.into());
    out.optional_number(facts.offline_since.map(|time| time.0));
    if let Some(will) = &facts.will {
        out.number(will.delay.0);
        envelope::put_whole(out, &will.envelope);
    }
    accounts::put_roles(out, &facts.roles);
    if let Some(connection) = &facts.last_connection {
        accounts::put_connection(out, connection);
    }
}

fn take_session(take: &mut Take) -> Decoded<SessionFacts> {
    let [has_will, has_seen, has_roles, has_connection] = take.flags()?;
    Ok(SessionFacts {
        seen_up_to: Seq(take.when(has_seen, Take::number)?.unwrap_or(0)),
        user: take.optional_text()?,
        expiry: Span(take.number()?),
        window: take.small()?,
        offline_since: take.optional_number()?.map(Time),
        will: take
            .when(has_will, |take| Ok(Will { delay: Span(take.number()?), envelope: envelope::take_whole(take)? }))?,
        roles: take.when(has_roles, accounts::take_roles)?,
        last_connection: take.when(has_connection, accounts::take_connection)?,
    })
}

fn put_options(out: &mut Vec<u8>, options: &SubscriptionOptions) {
    let Principal { user, roles, client } = options.maker();
    out.flags([options.retain_as_published, options.shared, roles.is_some(), client.is_some()]);
    out.number(options.qos as u64);
    out.optional_number(options.id.map(u64::from));
    out.optional_text(&options.no_local);
    out.optional_text(&options.selector);
    out.optional_text(&user);
    accounts::put_roles(out, &roles);
    if let Some(client) = &client {
        out.text(client);
    }
}

fn take_options(take: &mut Take) -> Decoded<SubscriptionOptions> {
    let [retain_as_published, shared, has_roles, has_client] = take.flags()?;
    Ok(SubscriptionOptions {
        qos: take.choice(&QOS)?,
        id: take.optional_number()?.map(|id| id as u32),
        no_local: take.optional_text()?,
        selector: take.optional_text()?,
        principal: Some(Box::new(Principal {
            user: take.optional_text()?,
            roles: take.when(has_roles, accounts::take_roles)?,
            client: take.when(has_client, Take::text)?,
        }))
        .filter(|principal| **principal != Principal::default()),
        retain_as_published,
        shared,
    })
}
