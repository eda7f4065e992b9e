//! Spells an id of any AMQP type as text.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use lanemq_core::Name;

use super::{Item, Scalar};

/// Returns `None` for a type that cannot be an id.
pub fn identifier(value: Item) -> Option<Name> {
    Some(match value.scalar()? {
        Scalar::Text(text) => text.into(),
        Scalar::Unsigned(number) => number.to_string().into(),
        Scalar::Signed(number) => number.to_string().into(),
        Scalar::Char(character) => character.to_string().into(),
        Scalar::Binary(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Scalar::Uuid(uuid) => {
            let hex = format!("{uuid:032x}");
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-").into()
        }
        _ => return None,
    })
}
