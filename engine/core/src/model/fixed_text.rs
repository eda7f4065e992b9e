//! Lets a text of the program itself, such as a limit's name, travel to another node.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Deserializer, Serializer};

/// Without the alias, serde would try to borrow it from the input.
pub type FixedText = &'static str;

/// Each text that has arrived is kept for good. The program has far fewer than this.
const MAX_TEXTS: usize = 1024;
static TEXTS: Mutex<BTreeSet<FixedText>> = Mutex::new(BTreeSet::new());

pub fn serialize<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(text)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<FixedText, D::Error> {
    let text = String::deserialize(deserializer)?;
    let mut texts = TEXTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = texts.get(text.as_str()) {
        return Ok(known);
    }
    if texts.len() == MAX_TEXTS {
        return Err(serde::de::Error::custom("too many different texts"));
    }
    let kept = text.leak();
    texts.insert(kept);
    Ok(kept)
}
