//! The commands that a client sends. Each is read only as far as the broker needs it.

use super::ids::{ConsumerId, Destination, LocalId, MessageId, ProducerId, TransactionId, connection_id};
use super::{Encoding, JavaText, Malformed, Parsed, Reader, kind};

/// The number by which a response names its command, if the client wants one.
pub type ReplyTo = Option<i32>;

pub enum Request<'a> {
    Connect(ConnectionInfo<'a>),
    AddConsumer(ConsumerInfo<'a>),
    AddProducer {
        id: LocalId,
        destination: Option<Destination<'a>>,
        has_window: bool,
    },
    AddDestination(Destination<'a>),
    RemoveDestination(Destination<'a>),
    RemoveSubscription(JavaText<'a>),
    /// `last_delivered` is the broker's number of the last message that the application was given.
    Remove {
        object: Removed,
        last_delivered: i64,
    },
    Ack(Ack<'a>),
    Pull {
        consumer: LocalId,
        timeout: i64,
    },
    SetPrefetch {
        consumer: LocalId,
        prefetch: i32,
    },
    Transaction(Option<TransactionId>, TransactionStep),
    Shutdown,
    /// It asks for nothing but its response, as a keep-alive or a new session does.
    Nothing,
    Unsupported(&'static str),
}

pub struct ConnectionInfo<'a> {
    pub id: Option<JavaText<'a>>,
    pub client_id: Option<JavaText<'a>>,
    pub password: Option<JavaText<'a>>,
    pub user: Option<JavaText<'a>>,
    /// It has a `failover:` URL.
    pub is_fault_tolerant: bool,
}

pub struct ConsumerInfo<'a> {
    pub id: LocalId,
    pub is_browser: bool,
    pub destination: Destination<'a>,
    pub prefetch: i32,
    pub max_pending: i32,
    pub selector: Option<JavaText<'a>>,
    pub subscription: Option<JavaText<'a>>,
    pub no_local: bool,
    pub is_exclusive: bool,
    pub is_retroactive: bool,
    pub priority: i8,
}

#[derive(Clone, Copy)]
pub enum Removed {
    Connection,
    Session(i64),
    Consumer(LocalId),
    Producer(LocalId),
}

pub struct Message<'a> {
    pub kind: u8,
    pub producer: LocalId,
    pub destination: Destination<'a>,
    pub transaction: Option<TransactionId>,
    pub id: MessageId<'a>,
    pub group: Option<JavaText<'a>>,
    pub group_sequence: i32,
    pub correlation_id: Option<JavaText<'a>>,
    pub is_persistent: bool,
    pub expiration: i64,
    pub priority: u8,
    pub reply_to: Option<Destination<'a>>,
    pub timestamp: i64,
    pub jms_type: Option<JavaText<'a>>,
    pub content: Option<&'a [u8]>,
    pub properties: &'a [u8],
    pub is_compressed: bool,
}

pub struct Ack<'a> {
    pub transaction: Option<TransactionId>,
    pub consumer: LocalId,
    pub kind: AckKind,
    /// These are the broker's numbers of the first and the last message, and how many it covers.
    pub first: Option<i64>,
    pub last: Option<i64>,
    pub count: i32,
    pub cause: Option<JavaText<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AckKind {
    /// The application has the messages, so they no longer count against the prefetch.
    Delivered,
    /// The client has given up on them.
    Poison,
    Consumed,
    /// The client gives them to the application once more.
    Redelivered,
    ConsumedOne,
    Expired,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TransactionStep {
    Begin,
    Prepare,
    CommitInOnePhase,
    CommitPrepared,
    Rollback,
    Recover,
    Forget,
    /// This connection has no more work for the branch, for now.
    End,
}

#[inline]
pub fn is_message(frame: &[u8]) -> bool {
    matches!(frame.first(), Some(kind::EMPTY_MESSAGE..=kind::BLOB_MESSAGE))
}

#[inline]
pub fn read_message(frame: &[u8], encoding: Encoding) -> Parsed<(ReplyTo, Message<'_>)> {
    encoding.specialized(
        #[inline(always)]
        |encoding| {
            let (kind, mut reader) = Reader::of_frame(frame, encoding)?;
            let (number, wants_response) = (reader.int()?, reader.bool()?);
            let message = message(kind, &mut reader)?;
            reader.check_had_all_flags()?;
            Ok((wants_response.then_some(number), message))
        },
    )
}

/// Reads any command but a message.
pub fn read(frame: &[u8], encoding: Encoding) -> Parsed<(ReplyTo, Request<'_>)> {
    let (kind, mut reader) = Reader::of_frame(frame, encoding)?;
    let reader = &mut reader;
    let (number, wants_response) = (reader.int()?, reader.bool()?);
    let request = match kind {
        kind::MESSAGE_ACK => Request::Ack(ack(reader)?),
        kind::MESSAGE_PULL => {
            let (consumer, _destination) = (ConsumerId::read(reader)?.local, Destination::optional(reader)?);
            Request::Pull { consumer, timeout: reader.long()? }
        }
        kind::TRANSACTION_INFO => transaction(reader)?,
        kind::CONNECTION_INFO => Request::Connect(ConnectionInfo {
            id: connection_id(reader)?,
            client_id: reader.text()?,
            password: reader.text()?,
            user: reader.text()?,
            is_fault_tolerant: {
                reader.no_list()?;
                let (_is_master_link, _is_manageable, _is_client_master) =
                    (reader.bool()?, reader.bool()?, reader.bool()?);
                reader.bool()?
            },
        }),
        kind::CONSUMER_INFO => Request::AddConsumer(consumer_info(reader)?),
        kind::PRODUCER_INFO => {
            let (id, destination) = (ProducerId::read(reader)?.local, Destination::optional(reader)?);
            reader.no_list()?;
            let _dispatches_async = reader.bool()?;
            Request::AddProducer { id, destination, has_window: reader.int()? > 0 }
        }
        kind::DESTINATION_INFO => {
            let (_connection, destination) = (connection_id(reader)?, Destination::read(reader)?);
            if reader.byte()? == 0 {
                Request::AddDestination(destination)
            } else {
                Request::RemoveDestination(destination)
            }
        }
        kind::REMOVE_SUBSCRIPTION_INFO => {
            connection_id(reader)?;
            Request::RemoveSubscription(reader.text()?.ok_or(Malformed("a subscription has no name"))?)
        }
        kind::REMOVE_INFO => Request::Remove { object: removed(reader)?, last_delivered: reader.long()? },
        kind::CONSUMER_CONTROL => {
            let (_destination, _close) = (Destination::optional(reader)?, reader.bool()?);
            Request::SetPrefetch { consumer: ConsumerId::read(reader)?.local, prefetch: reader.int()? }
        }
        kind::SHUTDOWN_INFO => Request::Shutdown,
        kind::SESSION_INFO | kind::KEEP_ALIVE_INFO | kind::FLUSH_COMMAND | kind::CONNECTION_CONTROL => Request::Nothing,
        // After a failover the client sends a blank response for each transaction command that it has replayed.
        kind::RESPONSE => Request::Nothing,
        kind::BROKER_INFO => Request::Unsupported("networks of brokers: use a bridge"),
        _ => return Err(Malformed("a command has a type that no client sends")),
    };
    reader.check_had_all_flags()?;
    Ok((wants_response.then_some(number), request))
}

#[inline(always)]
pub fn message<'a>(kind: u8, reader: &mut Reader<'a>) -> Parsed<Message<'a>> {
    let (producer, destination) = (ProducerId::read(reader)?.local, Destination::read(reader)?);
    let (transaction, _original_destination) = (TransactionId::optional(reader)?, Destination::optional(reader)?);
    let (id, _original_transaction) = (MessageId::read(reader)?, TransactionId::optional(reader)?);
    Ok(Message {
        kind,
        producer,
        destination,
        transaction,
        id,
        group: reader.text()?,
        group_sequence: reader.int()?,
        correlation_id: reader.text()?,
        is_persistent: reader.bool()?,
        expiration: reader.long()?,
        priority: reader.byte()?,
        reply_to: Destination::optional(reader)?,
        timestamp: reader.long()?,
        jms_type: reader.text()?,
        content: reader.bytes()?,
        properties: reader.bytes()?.unwrap_or_default(),
        is_compressed: {
            if reader.object()?.is_some() || ConsumerId::optional(reader)?.is_some() {
                return Err(Malformed("a message is an advisory, which only a broker sends"));
            }
            reader.bool()?
        },
    })
}

fn ack<'a>(reader: &mut Reader<'a>) -> Parsed<Ack<'a>> {
    Destination::optional(reader)?;
    Ok(Ack {
        transaction: TransactionId::optional(reader)?,
        consumer: ConsumerId::read(reader)?.local,
        kind: match reader.byte()? {
            0 => AckKind::Delivered,
            1 => AckKind::Poison,
            2 => AckKind::Consumed,
            3 => AckKind::Redelivered,
            4 => AckKind::ConsumedOne,
            6 => AckKind::Expired,
            _ => return Err(Malformed("an acknowledgement has a type that no client sends")),
        },
        first: MessageId::optional(reader)?.map(|id| id.broker_sequence),
        last: MessageId::optional(reader)?.map(|id| id.broker_sequence),
        count: reader.int()?,
        cause: exception_message(reader)?,
    })
}

/// The class of an exception is only text here, and is never looked up.
pub fn exception_message<'a>(reader: &mut Reader<'a>) -> Parsed<Option<JavaText<'a>>> {
    if !reader.bool()? {
        return Ok(None);
    }
    let class = reader.text()?;
    Ok(reader.text()?.or(class))
}

fn transaction<'a>(reader: &mut Reader<'a>) -> Parsed<Request<'a>> {
    let (_connection, id) = (connection_id(reader)?, TransactionId::optional(reader)?);
    let step = match reader.byte()? {
        0 => TransactionStep::Begin,
        1 => TransactionStep::Prepare,
        2 => TransactionStep::CommitInOnePhase,
        3 => TransactionStep::CommitPrepared,
        4 => TransactionStep::Rollback,
        5 => TransactionStep::Recover,
        6 => TransactionStep::Forget,
        7 => TransactionStep::End,
        _ => return Err(Malformed("a transaction has a step that no client sends")),
    };
    Ok(Request::Transaction(id, step))
}

fn consumer_info<'a>(reader: &mut Reader<'a>) -> Parsed<ConsumerInfo<'a>> {
    let (id, is_browser, destination) = (ConsumerId::read(reader)?.local, reader.bool()?, Destination::read(reader)?);
    let (prefetch, max_pending, _dispatches_async) = (reader.int()?, reader.int()?, reader.bool()?);
    let selector = reader.text()?;
    if reader.version() >= 10 {
        let _client_id = reader.text()?;
    }
    Ok(ConsumerInfo {
        id,
        is_browser,
        destination,
        prefetch,
        max_pending,
        selector,
        subscription: reader.text()?,
        no_local: reader.bool()?,
        is_exclusive: reader.bool()?,
        is_retroactive: reader.bool()?,
        priority: reader.byte()?.cast_signed(),
    })
}

fn removed(reader: &mut Reader) -> Parsed<Removed> {
    match reader.object()? {
        Some(kind::CONNECTION_ID) => reader.text().map(|_| Removed::Connection),
        Some(kind::SESSION_ID) => reader.text().and_then(|_| reader.long()).map(Removed::Session),
        Some(kind::CONSUMER_ID) => Ok(Removed::Consumer(ConsumerId::read_fields(reader)?.local)),
        Some(kind::PRODUCER_ID) => Ok(Removed::Producer(ProducerId::read_fields(reader)?.local)),
        _ => Err(Malformed("RemoveInfo names no connection, session, consumer or producer")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_without_its_flags_is_refused() {
        let tight = Encoding { version: 12, is_tight: true };
        assert!(read(&[kind::SHUTDOWN_INFO, 1, 0, 0, 0, 0, 7], tight).is_ok());
        let refused = read(&[kind::SHUTDOWN_INFO, 0, 0, 0, 0, 7], tight).err();
        assert_eq!(refused, Some(Malformed("a command ends before its fields do")));
    }
}
