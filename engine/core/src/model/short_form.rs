//! A long name's hash stands in for it as a key and on disk, so that all names cost the same there.

use std::borrow::Cow;

use smol_str::format_smolstr;
use xxhash_rust::xxh3::xxh3_128;

use super::Name;

const HASH_MARK: char = '\0';
const HASH_BYTES: usize = 33;
/// A shorter name costs less to store than to hash for each message.
const MAX_PLAIN_GROUP_BYTES: usize = 128;

#[cold]
fn hashed(name: &str) -> Name {
    format_smolstr!("{HASH_MARK}{:032x}", xxh3_128(name.as_bytes()))
}

#[inline]
pub(crate) fn is_hash(name: &str) -> bool {
    name.len() == HASH_BYTES
        && name
            .strip_prefix(HASH_MARK)
            .is_some_and(|digits| digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')))
}

pub(crate) fn short_dedup_id(id: &Name) -> Name {
    if id.len() > HASH_BYTES { hashed(id) } else { id.clone() }
}

/// What tells the group's lane from the others of its queue. A key is its own key.
#[inline]
pub fn lane_key(group: &Name) -> Cow<'_, Name> {
    if group.len() > MAX_PLAIN_GROUP_BYTES { Cow::Owned(hashed(group)) } else { Cow::Borrowed(group) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lanes_key_is_the_one_that_format_2_stores() {
        let [plain, long] = [128, 129].map(|length| Name::from("g".repeat(length)));
        assert_eq!(*lane_key(&plain), plain);
        assert_eq!(*lane_key(&long), concat!("\0", "f22423c61288dd4558bce79be80e7baa"));
        assert!(is_hash(&lane_key(&long)));
    }
}
