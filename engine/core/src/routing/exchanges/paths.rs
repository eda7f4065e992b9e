//! From a binding to its paths in the tree, and from a message's headers to the labels that those paths have.

use smol_str::format_smolstr;

use super::tree::ANY_WORDS;
use crate::model::{
    Content, Envelope, ExchangeKind, MATCH_ARGUMENT, Name, Property, header_matching, levels_of_binding_key,
};

/// A text does not match the number that it spells.
pub(super) fn label(name: &str, value: &Property) -> Name {
    let kind = match value {
        Property::Null => return format_smolstr!("{name}\0"),
        Property::Bool(_) => 'b',
        Property::Integer(_) | Property::Float(_) => 'n',
        Property::Text(_) => 't',
    };
    format_smolstr!("{name}\0{kind}{value}")
}

/// A binding with a null value asks only that the header is there.
pub(super) fn labels_of(envelope: &Envelope, content: Content) -> Vec<Name> {
    let mut headers = content.properties;
    // The envelope has these as text, whatever type their sender gave them.
    for (name, text) in [("group-id", envelope.group.as_ref()), ("dedup-id", envelope.dedup_id())] {
        let values = text
            .into_iter()
            .flat_map(|text| text.parse().map(Property::Integer).into_iter().chain([Property::Text(text.clone())]));
        headers.extend(values.map(|value| (Name::new_static(name), value)));
    }
    let mut labels: Vec<_> =
        headers.into_iter().flat_map(|(name, value)| [label(&name, &value), label(&name, &Property::Null)]).collect();
    labels.sort_unstable();
    labels.dedup();
    labels
}

/// An empty key has no words.
pub(super) fn words(key: &str) -> impl Iterator<Item = &str> {
    key.split('.').filter(move |_| !key.is_empty())
}

pub(super) fn of_binding(
    kind: ExchangeKind,
    is_topic_space: bool,
    key: &Name,
    arguments: &[(Name, Property)],
) -> Vec<Vec<Name>> {
    match kind {
        ExchangeKind::Fanout => vec![Vec::new()],
        ExchangeKind::Direct => vec![vec![key.clone()]],
        ExchangeKind::Topic => {
            let mut path: Vec<Name> =
                if is_topic_space { levels_of_binding_key(key) } else { words(key).map(Name::new).collect() };
            path.dedup_by(|next, earlier| next == ANY_WORDS && earlier == ANY_WORDS);
            vec![path]
        }
        ExchangeKind::Headers => {
            let (is_any, counts_x) = header_matching(arguments).unwrap_or_default();
            let counted =
                arguments.iter().filter(|(name, _)| name != MATCH_ARGUMENT && (counts_x || !name.starts_with("x-")));
            let mut labels: Vec<_> = counted.map(|(name, value)| label(name, value)).collect();
            labels.sort_unstable();
            if is_any { labels.into_iter().map(|label| vec![label]).collect() } else { vec![labels] }
        }
    }
}
