//! Frames, and the performatives that a peer sends in them.

use super::{Checked, Error, Item, Items, Writer, condition, descriptor, require};

pub const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
pub const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
pub const HEARTBEAT: [u8; 8] = [0, 0, 0, 8, 2, 0, 0, 0];
/// This is the role of the side that writes an attach or a disposition.
pub const RECEIVER: bool = true;
pub const SENDER: bool = false;

pub struct Frame<'a> {
    pub length: usize,
    pub is_sasl: bool,
    pub channel: u16,
    /// The body is the performative and any payload. A heartbeat has none.
    pub body: &'a [u8],
}

/// Returns the frame that `input` starts with, once it is whole.
#[inline]
pub fn next(input: &[u8], max_size: usize) -> Checked<Option<Frame<'_>>> {
    let Some(&[a, b, c, d, offset, kind, high, low]) = input.first_chunk() else { return Ok(None) };
    let length = u32::from_be_bytes([a, b, c, d]) as usize;
    let offset = usize::from(offset) * 4;
    let framing = |description: String| Error::new(condition::FRAMING, description);
    require(length <= max_size, || {
        framing(format!("a frame of {length} bytes is larger than the {max_size} that were agreed"))
    })?;
    require((8..=length).contains(&offset) && kind <= 1, || framing("a frame's header is malformed".into()))?;
    Ok(input.get(offset..length).map(|body| Frame {
        length,
        is_sasl: kind == 1,
        channel: u16::from_be_bytes([high, low]),
        body,
    }))
}

/// Appends a frame. Call [`set_length`] with what this returns after appending a payload.
#[inline]
pub fn write(out: &mut Vec<u8>, channel: u16, performative: u64, fields: impl FnOnce(&mut Writer)) -> usize {
    let start = out.len();
    let [high, low] = channel.to_be_bytes();
    out.extend_from_slice(&[0, 0, 0, 0, 2, u8::from(performative >= descriptor::SASL_MECHANISMS), high, low]);
    Writer::new(out).composite(performative, fields);
    set_length(out, start);
    start
}

#[inline]
pub fn set_length(out: &mut [u8], start: usize) {
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

#[inline]
pub fn mandatory<T>(value: Option<T>, name: &str) -> Checked<T> {
    value.ok_or_else(|| Error::new(condition::INVALID_FIELD, format!("the field {name} is missing")))
}

pub struct Attach<'a> {
    pub name: &'a str,
    pub handle: u32,
    pub is_receiver: bool,
    pub send_mode: Option<u32>,
    pub receive_mode: Item<'a>,
    pub source: Item<'a>,
    pub target: Item<'a>,
    pub delivery_count: u32,
    pub max_message_size: u64,
    pub desired: Item<'a>,
    pub properties: Item<'a>,
}

impl<'a> Attach<'a> {
    pub fn parse(fields: Items<'a>) -> Checked<Self> {
        let [
            name,
            handle,
            role,
            send_mode,
            receive_mode,
            source,
            target,
            _,
            _,
            count,
            max_size,
            _,
            desired,
            properties,
        ] = fields.fields()?;
        receive_mode.uint()?;
        Ok(Self {
            name: mandatory(name.text()?, "name")?,
            handle: mandatory(handle.uint()?, "handle")?,
            is_receiver: mandatory(role.bool()?, "role")?,
            send_mode: send_mode.uint()?,
            delivery_count: count.uint()?.unwrap_or(0),
            max_message_size: max_size.ulong()?.filter(|&size| size > 0).unwrap_or(u64::MAX),
            receive_mode,
            source,
            target,
            desired,
            properties,
        })
    }
}

pub struct Flow {
    pub next_incoming_id: Option<u32>,
    pub incoming_window: u32,
    pub handle: Option<u32>,
    pub delivery_count: Option<u32>,
    pub credit: Option<u32>,
    pub drain: bool,
    pub echo: bool,
    pub is_transactional: bool,
}

impl Flow {
    pub fn parse(fields: Items) -> Checked<Self> {
        let [next_incoming_id, window, _, _, handle, count, credit, _, drain, echo, properties] = fields.fields()?;
        Ok(Self {
            next_incoming_id: next_incoming_id.uint()?,
            incoming_window: mandatory(window.uint()?, "incoming-window")?,
            handle: handle.uint()?,
            delivery_count: count.uint()?,
            credit: credit.uint()?,
            drain: drain.flag()?,
            echo: echo.flag()?,
            is_transactional: properties.get("txn-id").is_some(),
        })
    }
}

pub struct Transfer<'a> {
    pub handle: u32,
    pub delivery_id: Option<u32>,
    pub format: u32,
    pub is_settled: bool,
    pub has_more: bool,
    pub state: Item<'a>,
    pub is_aborted: bool,
}

impl<'a> Transfer<'a> {
    #[inline]
    pub fn parse(mut fields: Items<'a>) -> Checked<Self> {
        Ok(Self {
            handle: mandatory(fields.field()?.uint()?, "handle")?,
            delivery_id: fields.field()?.uint()?,
            format: fields.field().and_then(|_tag| fields.field())?.uint()?.unwrap_or(0),
            is_settled: fields.field()?.flag()?,
            has_more: fields.field()?.flag()?,
            state: fields.field().and_then(|_receive_mode| fields.field())?,
            is_aborted: fields.field().and_then(|_resume| fields.field())?.flag()?,
        })
    }
}

pub struct Disposition<'a> {
    pub is_receiver: bool,
    pub first: u32,
    pub last: u32,
    pub is_settled: bool,
    pub state: Item<'a>,
}

impl<'a> Disposition<'a> {
    pub fn parse(fields: Items<'a>) -> Checked<Self> {
        let [role, first, last, settled, state] = fields.fields()?;
        let first = mandatory(first.uint()?, "first")?;
        Ok(Self {
            is_receiver: mandatory(role.bool()?, "role")?,
            last: last.uint()?.unwrap_or(first),
            is_settled: settled.flag()?,
            first,
            state,
        })
    }
}

/// Returns the transaction that a delivery state names, and the state within it.
#[inline]
pub fn split_transaction(state: Item<'_>) -> Checked<(Option<&[u8]>, Item<'_>)> {
    match state.described()? {
        Some((descriptor::TRANSACTIONAL_STATE, fields)) => {
            let [id, outcome] = fields.items()?.fields()?;
            Ok((Some(mandatory(id.binary()?, "txn-id")?), outcome))
        }
        _ => Ok((None, state)),
    }
}
