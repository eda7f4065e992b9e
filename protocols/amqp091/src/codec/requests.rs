//! The methods that a client sends on a channel.

use super::{Method, Parsed, Reader, Table, method};

pub enum Request<'a> {
    Publish(Publish<'a>),
    Settle(Settle),
    Open,
    Close,
    CloseOk,
    /// It answers the broker's notice of a cancelled consumer.
    CancelOk,
    /// The broker answers each of these unless `no_wait` is set.
    Call {
        call: Call<'a>,
        no_wait: bool,
    },
    Unknown,
}

pub struct Publish<'a> {
    pub exchange: &'a str,
    pub key: &'a str,
    pub mandatory: bool,
    pub immediate: bool,
}

pub struct Settle {
    pub tag: u64,
    pub multiple: bool,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    Requeue,
    Reject,
}

pub enum Call<'a> {
    Topology(TopologyCall<'a>),
    Qos { size: u32, count: u16, global: bool },
    Consume(Consume<'a>),
    Cancel(&'a str),
    Get { queue: &'a str, no_ack: bool },
    Recover { requeue: bool },
    Flow { active: bool },
    SelectConfirms,
    SelectTransactions,
    Commit,
    Rollback,
}

pub enum TopologyCall<'a> {
    FindExchange(&'a str),
    DeclareExchange {
        name: &'a str,
        kind: &'a str,
        durable: bool,
        auto_delete: bool,
        internal: bool,
        arguments: Table<'a>,
    },
    DeleteExchange {
        name: &'a str,
        if_unused: bool,
    },
    FindQueue(&'a str),
    DeclareQueue {
        name: &'a str,
        durable: bool,
        exclusive: bool,
        auto_delete: bool,
        arguments: Table<'a>,
    },
    DeleteQueue {
        name: &'a str,
        if_unused: bool,
        if_empty: bool,
    },
    Purge(&'a str),
    /// The method says whether it binds or unbinds, and whether a queue or an exchange.
    Binding {
        destination: &'a str,
        source: &'a str,
        key: &'a str,
        arguments: Table<'a>,
    },
}

pub struct Consume<'a> {
    pub queue: &'a str,
    pub tag: &'a str,
    pub no_local: bool,
    pub no_ack: bool,
    pub exclusive: bool,
    pub arguments: Table<'a>,
}

/// Most methods begin with a number that is no longer used, and a name.
#[inline]
fn first_name<'a>(reader: &mut Reader<'a>) -> Parsed<&'a str> {
    reader.short()?;
    reader.name()
}

#[inline]
pub fn read<'a>(method: Method, reader: &mut Reader<'a>) -> Parsed<Request<'a>> {
    let refusal = |requeue| if requeue { Verdict::Requeue } else { Verdict::Reject };
    Ok(match method {
        method::BASIC_PUBLISH => {
            let (exchange, key, [mandatory, immediate]) = (first_name(reader)?, reader.name()?, reader.bits()?);
            Request::Publish(Publish { exchange, key, mandatory, immediate })
        }
        method::BASIC_ACK => {
            let (tag, [multiple]) = (reader.long_long()?, reader.bits()?);
            Request::Settle(Settle { tag, multiple, verdict: Verdict::Ack })
        }
        method::BASIC_REJECT => {
            let (tag, [requeue]) = (reader.long_long()?, reader.bits()?);
            Request::Settle(Settle { tag, multiple: false, verdict: refusal(requeue) })
        }
        method::BASIC_NACK => {
            let (tag, [multiple, requeue]) = (reader.long_long()?, reader.bits()?);
            Request::Settle(Settle { tag, multiple, verdict: refusal(requeue) })
        }
        method::CHANNEL_OPEN => Request::Open,
        method::CHANNEL_CLOSE => Request::Close,
        method::CHANNEL_CLOSE_OK => Request::CloseOk,
        method::BASIC_CANCEL_OK => Request::CancelOk,
        _ => read_call(method, reader)?.map_or(Request::Unknown, |(call, no_wait)| Request::Call { call, no_wait }),
    })
}

/// Also returns its `no_wait`.
fn read_call<'a>(method: Method, reader: &mut Reader<'a>) -> Parsed<Option<(Call<'a>, bool)>> {
    Ok(Some(match method {
        method::BASIC_QOS => {
            let (size, count, [global]) = (reader.long()?, reader.short()?, reader.bits()?);
            (Call::Qos { size, count, global }, false)
        }
        method::BASIC_CONSUME => {
            let (queue, tag, [no_local, no_ack, exclusive, no_wait]) =
                (first_name(reader)?, reader.name()?, reader.bits()?);
            (Call::Consume(Consume { queue, tag, no_local, no_ack, exclusive, arguments: reader.table()? }), no_wait)
        }
        method::BASIC_CANCEL => (Call::Cancel(reader.name()?), reader.bits()? == [true]),
        method::BASIC_GET => (Call::Get { queue: first_name(reader)?, no_ack: reader.bits()? == [true] }, false),
        method::BASIC_RECOVER | method::BASIC_RECOVER_ASYNC => {
            (Call::Recover { requeue: reader.bits()? == [true] }, method == method::BASIC_RECOVER_ASYNC)
        }
        method::CHANNEL_FLOW => (Call::Flow { active: reader.bits()? == [true] }, false),
        method::CONFIRM_SELECT => (Call::SelectConfirms, reader.bits()? == [true]),
        method::TX_SELECT => (Call::SelectTransactions, false),
        method::TX_COMMIT => (Call::Commit, false),
        method::TX_ROLLBACK => (Call::Rollback, false),
        _ => return Ok(read_topology(method, reader)?.map(|(call, no_wait)| (Call::Topology(call), no_wait))),
    }))
}

fn read_topology<'a>(method: Method, reader: &mut Reader<'a>) -> Parsed<Option<(TopologyCall<'a>, bool)>> {
    Ok(Some(match method {
        method::EXCHANGE_DECLARE => {
            let (name, kind) = (first_name(reader)?, reader.name()?);
            let ([passive, durable, auto_delete, internal, no_wait], arguments) = (reader.bits()?, reader.table()?);
            let declare = TopologyCall::DeclareExchange { name, kind, durable, auto_delete, internal, arguments };
            (if passive { TopologyCall::FindExchange(name) } else { declare }, no_wait)
        }
        method::EXCHANGE_DELETE => {
            let (name, [if_unused, no_wait]) = (first_name(reader)?, reader.bits()?);
            (TopologyCall::DeleteExchange { name, if_unused }, no_wait)
        }
        method::QUEUE_DECLARE => {
            let (name, [passive, durable, exclusive, auto_delete, no_wait]) = (first_name(reader)?, reader.bits()?);
            let declare =
                TopologyCall::DeclareQueue { name, durable, exclusive, auto_delete, arguments: reader.table()? };
            (if passive { TopologyCall::FindQueue(name) } else { declare }, no_wait)
        }
        method::QUEUE_DELETE => {
            let (name, [if_unused, if_empty, no_wait]) = (first_name(reader)?, reader.bits()?);
            (TopologyCall::DeleteQueue { name, if_unused, if_empty }, no_wait)
        }
        method::QUEUE_PURGE => (TopologyCall::Purge(first_name(reader)?), reader.bits()? == [true]),
        method::EXCHANGE_BIND | method::EXCHANGE_UNBIND | method::QUEUE_BIND | method::QUEUE_UNBIND => {
            let (destination, source, key) = (first_name(reader)?, reader.name()?, reader.name()?);
            let no_wait = method != method::QUEUE_UNBIND && reader.bits()? == [true];
            (TopologyCall::Binding { destination, source, key, arguments: reader.table()? }, no_wait)
        }
        _ => return Ok(None),
    }))
}
