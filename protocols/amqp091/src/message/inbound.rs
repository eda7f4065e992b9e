//! From a client's content header to an envelope.

use std::sync::Arc;

use lanemq_core::{Address, Envelope, MAX_DELAY, Name, Priority, Refusal, Sender, Span, Time};
use lanemq_runtime::{Context, ScheduleProperty};

use crate::address::DIRECT_REPLY_TO;
use crate::codec::properties::{PERSISTENT, Properties};
use crate::codec::{Field, Table, Writer};
use crate::error::{Checked, Error};

/// Says who publishes, and to where.
pub struct Published<'a> {
    pub address: Address,
    pub is_mandatory: bool,
    pub sender: &'a Arc<Sender>,
    /// This is where the channel's direct replies go, if it has a consumer for them.
    pub reply_to: Option<&'a Name>,
}

/// Returns an envelope without a payload, and the start of that payload with `spare` bytes of room behind it.
#[inline]
pub fn read_header(
    published: Published,
    encoded: &[u8],
    spare: usize,
    context: &Context,
    now: Time,
) -> Checked<(Envelope, Vec<u8>)> {
    let properties = Properties::read(encoded)?;
    let mut envelope =
        Envelope::new(published.address, published.sender.clone(), crate::FORMAT, Default::default(), now);
    envelope.needs_queue = true;
    envelope.is_mandatory = published.is_mandatory;
    envelope.durable = properties.delivery_mode == Some(PERSISTENT);
    envelope.priority = properties.priority.map(|priority| Priority::new(priority.into()));
    if let Some(headers) = properties.headers {
        read_headers(headers, &mut envelope, context)?;
    }
    if let Some(text) = properties.expiration {
        envelope.expires_at = now + expiration(text)?;
    }
    if let Some(user) =
        properties.user_id.filter(|&user| Some(user) != published.sender.user.as_ref().map(|own| own.as_bytes()))
    {
        envelope.extras_mut().claimed_user = Some(String::from_utf8_lossy(user).into());
    }
    let mut payload = Vec::with_capacity(encoded.len() + spare);
    if properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes()) {
        let name = published.reply_to.ok_or_else(|| Error::precondition("fast reply consumer does not exist"))?;
        Properties { reply_to: Some(name.as_bytes()), ..properties }.write(&mut Writer(&mut payload));
    } else {
        payload.extend_from_slice(encoded);
    }
    envelope.body_at = payload.len() as u32;
    Ok((envelope, payload))
}

fn expiration(text: &[u8]) -> Checked<Span> {
    let span = str::from_utf8(text).ok().and_then(|text| text.parse().ok()).map(Span).filter(|&span| span <= MAX_DELAY);
    span.ok_or_else(|| {
        Error::precondition(format_args!(
            "invalid expiration '{}': it must be milliseconds, of at most ten years",
            text.escape_ascii()
        ))
    })
}

#[inline]
fn text_of(value: Field) -> Option<Name> {
    let text = value.text().map_or_else(|| value.to_property().to_string().into(), Name::new);
    Some(text).filter(|text| !text.is_empty())
}

#[inline]
fn read_headers(headers: Table, envelope: &mut Envelope, context: &Context) -> Checked<()> {
    headers.check()?;
    for (index, entry) in headers.entries().enumerate() {
        if index == context.limits.properties {
            return Err(Refusal::limit("properties", context.limits.properties).into());
        }
        match entry.name {
            b"group-id" => envelope.group = text_of(entry.value),
            b"dedup-id" => envelope.extras_mut().dedup_id = text_of(entry.value),
            b"CC" | b"BCC" => {
                return Err(Refusal::Unsupported("the headers CC and BCC: publish once for each key").into());
            }
            name => {
                let schedule =
                    if name == b"delay-ms" { Some(ScheduleProperty::Delay) } else { ScheduleProperty::named(name) };
                if let Some(schedule) = schedule {
                    schedule.apply(&text_of(entry.value).unwrap_or_default(), envelope, context.clock.wall_offset())?;
                }
            }
        }
    }
    Ok(())
}
