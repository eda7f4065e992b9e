//! The properties in a content header. Sixteen flags say which of them follow.

use super::{Malformed, Parsed, Reader, Table, TableWriter, Writer};

pub const PERSISTENT: u8 = 2;

#[derive(Clone, Copy, Default)]
pub struct Properties<'a> {
    pub content_type: Option<&'a [u8]>,
    pub content_encoding: Option<&'a [u8]>,
    pub headers: Option<Table<'a>>,
    pub delivery_mode: Option<u8>,
    pub priority: Option<u8>,
    pub correlation_id: Option<&'a [u8]>,
    pub reply_to: Option<&'a [u8]>,
    pub expiration: Option<&'a [u8]>,
    pub message_id: Option<&'a [u8]>,
    pub timestamp: Option<u64>,
    pub kind: Option<&'a [u8]>,
    pub user_id: Option<&'a [u8]>,
    pub app_id: Option<&'a [u8]>,
    pub cluster_id: Option<&'a [u8]>,
}

struct Flagged<'a> {
    reader: Reader<'a>,
    flags: u16,
}

impl<'a> Flagged<'a> {
    #[inline]
    fn next<T>(&mut self, read: impl FnOnce(&mut Reader<'a>) -> Parsed<T>) -> Parsed<Option<T>> {
        let is_present = self.flags & 0x8000 != 0;
        self.flags <<= 1;
        is_present.then(|| read(&mut self.reader)).transpose()
    }
}

impl<'a> Properties<'a> {
    /// It does not look into the headers.
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Parsed<Self> {
        let mut reader = Reader(bytes);
        let mut fields = Flagged { flags: reader.short()?, reader };
        let properties = Self {
            content_type: fields.next(Reader::short_bytes)?,
            content_encoding: fields.next(Reader::short_bytes)?,
            headers: fields.next(Reader::long_bytes)?.map(Table),
            delivery_mode: fields.next(Reader::octet)?,
            priority: fields.next(Reader::octet)?,
            correlation_id: fields.next(Reader::short_bytes)?,
            reply_to: fields.next(Reader::short_bytes)?,
            expiration: fields.next(Reader::short_bytes)?,
            message_id: fields.next(Reader::short_bytes)?,
            timestamp: fields.next(Reader::long_long)?,
            kind: fields.next(Reader::short_bytes)?,
            user_id: fields.next(Reader::short_bytes)?,
            app_id: fields.next(Reader::short_bytes)?,
            cluster_id: fields.next(Reader::short_bytes)?,
        };
        if fields.flags != 0 || !fields.reader.0.is_empty() {
            return Err(Malformed("a content header has more than the properties of the class basic"));
        }
        Ok(properties)
    }

    pub fn write(&self, fields: &mut Writer) {
        self.write_with(
            fields,
            self.headers.map(|headers| {
                move |table: &mut TableWriter| {
                    table.encoded(headers.0);
                }
            }),
        );
    }

    /// Writes these headers in place of its own.
    #[inline]
    pub fn write_with(&self, fields: &mut Writer, headers: Option<impl FnOnce(&mut TableWriter)>) {
        let start = fields.0.len();
        let mut flags = FlagWriter { fields: fields.short(0), flags: 0 };
        flags.text(self.content_type).text(self.content_encoding);
        flags.next(headers, |fields, headers| fields.table(headers));
        flags.next(self.delivery_mode, Writer::octet).next(self.priority, Writer::octet);
        flags.text(self.correlation_id).text(self.reply_to).text(self.expiration).text(self.message_id);
        flags.next(self.timestamp, Writer::long_long);
        flags.text(self.kind).text(self.user_id).text(self.app_id).text(self.cluster_id);
        let bits = flags.flags << 2;
        fields.0[start..start + 2].copy_from_slice(&bits.to_be_bytes());
    }
}

struct FlagWriter<'a, 'b> {
    fields: &'a mut Writer<'b>,
    flags: u16,
}

impl<'b> FlagWriter<'_, 'b> {
    #[inline]
    fn next<T>(
        &mut self,
        value: Option<T>,
        write: impl for<'c> FnOnce(&'c mut Writer<'b>, T) -> &'c mut Writer<'b>,
    ) -> &mut Self {
        self.flags = self.flags << 1 | u16::from(value.is_some());
        if let Some(value) = value {
            write(self.fields, value);
        }
        self
    }

    #[inline]
    fn text(&mut self, text: Option<&[u8]>) -> &mut Self {
        self.next(text, Writer::short_bytes)
    }
}
