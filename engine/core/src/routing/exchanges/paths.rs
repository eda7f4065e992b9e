//! From a binding to its paths in the tree, and from a message's headers to the labels that those paths have.

use smol_str::format_smolstr;

use super::tree::{ANY_WORDS, ONE_WORD};
use crate::model::{Content, Envelope, ExchangeKind, Name, Property, Refusal, Spelling};

const MATCH: &str = "x-match";
const MAX_ARGUMENTS: usize = 64;
const MAX_ARGUMENT_BYTES: usize = 16 << 10;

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
    let group = envelope.group.clone().map(|group| (Name::new_static("group-id"), Property::Text(group)));
    let headers = content.properties.into_iter().chain(group);
    let mut labels: Vec<_> = headers.flat_map(|(name, value)| [label(&name, &value), label(&name, &Property::Null)]).collect();
    labels.sort_unstable();
    labels.dedup();
    labels
}

pub(super) fn check_arguments(kind: ExchangeKind, arguments: &[(Name, Property)]) -> Result<(), Refusal> {
    let bytes: usize = arguments.iter().map(|(name, value)| label(name, value).len()).sum();
    if arguments.len() > MAX_ARGUMENTS || bytes > MAX_ARGUMENT_BYTES {
        return Err(Refusal::Precondition("a binding may have 64 arguments, of 16 KiB together".into()));
    }
    if kind == ExchangeKind::Headers && matching(arguments).is_none() {
        return Err(Refusal::Precondition("x-match must be all, any, all-with-x or any-with-x".into()));
    }
    Ok(())
}

/// Returns whether one header is enough, and whether those that start with `x-` count.
fn matching(arguments: &[(Name, Property)]) -> Option<(bool, bool)> {
    let Some((_, given)) = arguments.iter().find(|(name, _)| name == MATCH) else { return Some((false, false)) };
    match given.to_string().as_str() {
        "all" => Some((false, false)),
        "any" => Some((true, false)),
        "all-with-x" => Some((false, true)),
        "any-with-x" => Some((true, true)),
        _ => None,
    }
}

/// An empty key has no words.
pub(super) fn words(key: &str) -> impl Iterator<Item = &str> {
    key.split('.').filter(move |_| !key.is_empty())
}

pub(super) fn of_binding(kind: ExchangeKind, is_topic_space: bool, key: &Name, arguments: &[(Name, Property)]) -> Vec<Vec<Name>> {
    match kind {
        ExchangeKind::Fanout => vec![Vec::new()],
        ExchangeKind::Direct => vec![vec![key.clone()]],
        ExchangeKind::Topic => {
            let mut path: Vec<Name> = if is_topic_space {
                let filter = Spelling::of(key).read(key);
                filter.split('/').map(|level| if level == "+" { ONE_WORD } else { level }.into()).collect()
            } else {
                words(key).map(Name::new).collect()
            };
            path.dedup_by(|next, earlier| next == ANY_WORDS && earlier == ANY_WORDS);
            vec![path]
        }
        ExchangeKind::Headers => {
            let (is_any, counts_x) = matching(arguments).unwrap_or_default();
            let counted = arguments.iter().filter(|(name, _)| name != MATCH && (counts_x || !name.starts_with("x-")));
            let mut labels: Vec<_> = counted.map(|(name, value)| label(name, value)).collect();
            labels.sort_unstable();
            if is_any { labels.into_iter().map(|label| vec![label]).collect() } else { vec![labels] }
        }
    }
}
