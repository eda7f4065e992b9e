//! Between the routing keys of `amq.topic` and topics.
//!
//! Only a dot divides a key, and only a slash a topic, so the two change places. Every key has a topic, and reads back.

use super::Name;

/// A topic can hold neither of these, nor be empty.
const ESCAPES: [(&str, &str); 2] = [("+", "%2B"), ("#", "%23")];
const EMPTY: &str = "%00";

fn swapped(text: &str) -> String {
    let swap = |character| match character {
        '.' => '/',
        '/' => '.',
        other => other,
    };
    text.chars().map(swap).collect()
}

fn escaped(text: String) -> String {
    ESCAPES
        .iter()
        .fold(text, |text, (plain, escape)| if text.contains(plain) { text.replace(plain, escape) } else { text })
}

pub(crate) fn topic_of_key(key: &str) -> Name {
    if key.is_empty() { EMPTY.into() } else { escaped(swapped(key)).into() }
}

pub(crate) fn key_of_topic(topic: &str) -> Name {
    match topic {
        EMPTY => Name::default(),
        _ if topic.contains('%') => {
            ESCAPES.iter().fold(swapped(topic), |key, (plain, escape)| key.replace(escape, plain)).into()
        }
        _ => swapped(topic).into(),
    }
}

/// Returns the levels of a binding key, in which `*` and `#` stay as they are.
pub(crate) fn levels_of_binding_key(key: &str) -> Vec<Name> {
    if key.is_empty() {
        return vec![EMPTY.into()];
    }
    key.split('.').map(|word| if word == "#" { word.into() } else { escaped(swapped(word)).into() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Address;

    #[test]
    fn every_key_has_a_topic_that_reads_back() {
        for key in ["", "a.b", "img.image/png", "a/b", "c++", "a.#", "*.>", "50%", ".."] {
            let topic = topic_of_key(key);
            assert!(Address::topic(&topic).is_ok() && key_of_topic(&topic) == key, "{key}");
        }
        assert_eq!(topic_of_key("plant.v1/2"), "plant/v1.2");
    }
}
