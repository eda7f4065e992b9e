//! The objects that name a destination, a producer, a consumer, a message or a transaction.

use lanemq_core::Name;

use super::{JavaText, Malformed, Parsed, Reader, Writer, kind};

fn required<T>(value: Option<T>) -> Parsed<T> {
    value.ok_or(Malformed("a command lacks an id or a destination that it needs"))
}

#[derive(Clone, Copy, Debug)]
pub struct Destination<'a> {
    pub kind: u8,
    pub name: JavaText<'a>,
}

impl<'a> Destination<'a> {
    #[inline(always)]
    pub fn optional(reader: &mut Reader<'a>) -> Parsed<Option<Self>> {
        match reader.object()? {
            None => Ok(None),
            Some(kind @ kind::QUEUE..=kind::TEMP_TOPIC) => Ok(Some(Self { kind, name: required(reader.text()?)? })),
            Some(_) => Err(Malformed("a destination is neither a queue nor a topic")),
        }
    }

    #[inline(always)]
    pub fn read(reader: &mut Reader<'a>) -> Parsed<Self> {
        required(Self::optional(reader)?)
    }
}

/// Names a producer or a consumer within its connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocalId {
    pub session: i64,
    pub number: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct ProducerId<'a> {
    pub connection: JavaText<'a>,
    pub local: LocalId,
}

impl<'a> ProducerId<'a> {
    #[inline(always)]
    pub fn read(reader: &mut Reader<'a>) -> Parsed<Self> {
        required(reader.object_of(kind::PRODUCER_ID)?.then_some(()))?;
        Self::read_fields(reader)
    }

    #[inline(always)]
    pub fn read_fields(reader: &mut Reader<'a>) -> Parsed<Self> {
        let connection = required(reader.text()?)?;
        Ok(Self { connection, local: LocalId { number: reader.long()?, session: reader.long()? } })
    }

    #[inline(always)]
    pub fn write(&self, writer: &mut Writer) {
        writer.object(kind::PRODUCER_ID).text(Some(self.connection)).long(self.local.number).long(self.local.session);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ConsumerId<'a> {
    pub connection: JavaText<'a>,
    pub local: LocalId,
}

impl<'a> ConsumerId<'a> {
    #[inline(always)]
    pub fn optional(reader: &mut Reader<'a>) -> Parsed<Option<Self>> {
        if reader.object_of(kind::CONSUMER_ID)? { Self::read_fields(reader).map(Some) } else { Ok(None) }
    }

    #[inline(always)]
    pub fn read(reader: &mut Reader<'a>) -> Parsed<Self> {
        required(Self::optional(reader)?)
    }

    #[inline(always)]
    pub fn read_fields(reader: &mut Reader<'a>) -> Parsed<Self> {
        let connection = required(reader.text()?)?;
        Ok(Self { connection, local: LocalId { session: reader.long()?, number: reader.long()? } })
    }

    #[inline(always)]
    pub fn write(&self, writer: &mut Writer) {
        writer.object(kind::CONSUMER_ID).text(Some(self.connection)).long(self.local.session).long(self.local.number);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct MessageId<'a> {
    /// This replaces the other fields as the `JMSMessageID`.
    pub text: Option<JavaText<'a>>,
    pub producer: ProducerId<'a>,
    pub producer_sequence: i64,
    /// The broker sets it in each delivery, and finds the delivery by it when it is acknowledged.
    pub broker_sequence: i64,
}

impl<'a> MessageId<'a> {
    #[inline(always)]
    pub fn optional(reader: &mut Reader<'a>) -> Parsed<Option<Self>> {
        if !reader.object_of(kind::MESSAGE_ID)? {
            return Ok(None);
        }
        let text = if reader.version() >= 10 { reader.text()? } else { None };
        let producer = ProducerId::read(reader)?;
        Ok(Some(Self { text, producer, producer_sequence: reader.long()?, broker_sequence: reader.long()? }))
    }

    #[inline(always)]
    pub fn read(reader: &mut Reader<'a>) -> Parsed<Self> {
        required(Self::optional(reader)?)
    }

    #[inline(always)]
    pub fn write(&self, writer: &mut Writer) {
        writer.object(kind::MESSAGE_ID);
        if writer.version() >= 10 {
            writer.text(self.text);
        }
        self.producer.write(writer);
        writer.long(self.producer_sequence).long(self.broker_sequence);
    }
}

/// XA allows so many bytes for a global id, and as many for a branch qualifier.
const MAX_XID_PART: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TransactionId {
    Local(i64),
    /// The text is the XID's format, its global id and its branch qualifier. The last two are hexadecimal.
    Xa(Name),
}

fn xid_text(format: i32, global: &[u8], branch: &[u8]) -> Name {
    format!("{format}_{}_{}", hex::encode(global), hex::encode(branch)).into()
}

/// Writes the XID of a [`TransactionId::Xa`]. It takes three flags.
pub fn write_xid(writer: &mut Writer, id: &str) {
    let mut parts = id.split('_');
    writer.object(kind::XA_TRANSACTION_ID).int(parts.next().and_then(|format| format.parse().ok()).unwrap_or(0));
    for _ in 0..2 {
        writer.bytes(|out| out.extend(parts.next().and_then(|part| hex::decode(part).ok()).unwrap_or_default()));
    }
}

impl TransactionId {
    #[inline(always)]
    pub fn optional(reader: &mut Reader) -> Parsed<Option<Self>> {
        match reader.object()? {
            None => Ok(None),
            Some(kind::LOCAL_TRANSACTION_ID) => {
                let number = reader.long()?;
                connection_id(reader)?;
                Ok(Some(Self::Local(number)))
            }
            Some(kind::XA_TRANSACTION_ID) => {
                let (format, global, branch) =
                    (reader.int()?, reader.bytes()?.unwrap_or_default(), reader.bytes()?.unwrap_or_default());
                if global.len().max(branch.len()) > MAX_XID_PART {
                    return Err(Malformed("a part of an XID has more than 64 bytes"));
                }
                Ok(Some(Self::Xa(xid_text(format, global, branch))))
            }
            Some(_) => Err(Malformed("a transaction is neither local nor XA")),
        }
    }
}

#[inline(always)]
pub fn connection_id<'a>(reader: &mut Reader<'a>) -> Parsed<Option<JavaText<'a>>> {
    if reader.object_of(kind::CONNECTION_ID)? { reader.text() } else { Ok(None) }
}
