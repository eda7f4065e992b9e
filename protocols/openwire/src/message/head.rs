//! What a payload keeps of a message beside its content. This is stored, so its layout never changes.

use lanemq_core::Envelope;

use crate::codec::ids::MessageId;
use crate::codec::{JavaText, Parsed, Reader, Writer};

pub struct Head<'a> {
    pub kind: u8,
    pub id: MessageId<'a>,
    pub timestamp: i64,
    pub group_sequence: i32,
    pub correlation_id: Option<JavaText<'a>>,
    pub jms_type: Option<JavaText<'a>>,
    /// This is an address in the broker's own spelling.
    pub reply_to: Option<JavaText<'a>>,
    /// This is a map, with its count.
    pub properties: &'a [u8],
    pub has_content: bool,
}

impl<'a> Head<'a> {
    /// Also returns the content. There is no head in a message of another protocol.
    #[inline(always)]
    pub fn of(envelope: &'a Envelope) -> Option<(Self, &'a [u8])> {
        if envelope.format != crate::FORMAT {
            return None;
        }
        let mut reader = Reader::stored(&envelope.payload);
        Some((Self::read(&mut reader).ok()?, reader.rest()))
    }

    #[inline(always)]
    fn read(reader: &mut Reader<'a>) -> Parsed<Self> {
        Ok(Self {
            kind: reader.byte()?,
            id: MessageId::read(reader)?,
            timestamp: reader.long()?,
            group_sequence: reader.int()?,
            correlation_id: reader.text()?,
            jms_type: reader.text()?,
            reply_to: reader.text()?,
            properties: reader.bytes()?.unwrap_or_default(),
            has_content: reader.bool()?,
        })
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        let mut writer = Writer::loose(out);
        self.id.write(writer.byte(self.kind));
        writer.long(self.timestamp).int(self.group_sequence);
        writer.text(self.correlation_id).text(self.jms_type).text(self.reply_to);
        writer.bytes(|out| out.extend_from_slice(self.properties)).bool(self.has_content);
    }
}
