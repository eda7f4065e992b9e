//! Takes off the byte order mark that Windows tools put before UTF-8 text.

use unicode_bom::Bom;

/// The marks of other encodings stay, because those bytes may be the start of a binary body.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    match Bom::from(bytes) {
        Bom::Utf8 => &bytes[Bom::Utf8.len()..],
        _ => bytes,
    }
}
