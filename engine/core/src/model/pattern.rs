//! The addresses and names that a right covers.

use super::filter;
use super::{Address, AddressError, Name, Source, Spelling, checked_filter};

const USER: &str = "{user}";
const CLIENT: &str = "{client}";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    Queue(Glob),
    Topic(Vec<Level>),
    Exchange(Glob),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Level {
    Exactly(Piece),
    Any,
    Rest,
}

/// The pieces of text between stars.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob(Vec<Piece>);

/// Names go in after a pattern has been split into these, so nothing in a name can act as a wildcard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Plain(Name),
    User,
    Client,
    /// This text has placeholders among other characters.
    Mixed(Name),
}

/// What the placeholders stand for. Without a client id, a pattern with `{client}` covers nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Placeholders {
    pub user: Name,
    pub client: Option<Name>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error("{{user}} and {{client}} are the only names that can stand in braces here")]
    Placeholder,
    #[error("%u and %c are Mosquitto's: write {{user}} and {{client}}")]
    Percent,
    #[error("a shared subscription needs the right to its topic: write topic://FILTER")]
    Share,
    #[error("* is no wildcard in a topic with slashes: use + for one level, or # for the rest")]
    StarInTopic,
    #[error("this could be a topic or a queue: write topic:// or queue:// before it")]
    NoScheme,
}

impl Piece {
    fn new(text: &str) -> Result<Self, PatternError> {
        // Before a hexadecimal digit, %c is the percent-encoding of a byte.
        let has_client_id =
            text.split("%c").skip(1).any(|rest| !rest.starts_with(|next: char| next.is_ascii_hexdigit()));
        if text.contains("%u") || has_client_id {
            return Err(PatternError::Percent);
        }
        if text.split(USER).flat_map(|part| part.split(CLIENT)).any(|part| part.contains(['{', '}'])) {
            return Err(PatternError::Placeholder);
        }
        Ok(match text {
            USER => Self::User,
            CLIENT => Self::Client,
            _ if text.contains('{') => Self::Mixed(text.into()),
            _ => Self::Plain(text.into()),
        })
    }

    fn filled(&self, names: &Placeholders) -> Option<Name> {
        match self {
            Self::Plain(text) => Some(text.clone()),
            Self::User => Some(names.user.clone()),
            Self::Client => names.client.clone(),
            Self::Mixed(text) => {
                let client = if text.contains(CLIENT) { names.client.as_deref()? } else { "" };
                let parts: Vec<_> = text.split(USER).map(|part| part.replace(CLIENT, client)).collect();
                Some(parts.join(&names.user).into())
            }
        }
    }

    #[inline]
    fn equals(&self, text: &str, names: &Placeholders) -> bool {
        match self {
            Self::Plain(own) => own == text,
            Self::User => names.user == text,
            Self::Client | Self::Mixed(_) => self.filled(names).is_some_and(|own| own == text),
        }
    }

    /// The broker's own names start with `$`, and no client may reach them by what it calls itself.
    fn may_begin(&self, text: &str) -> bool {
        match self {
            Self::Plain(_) => true,
            Self::Mixed(own) if !own.starts_with('{') => true,
            _ => !text.starts_with('$'),
        }
    }
}

impl Glob {
    pub fn new(text: &str) -> Result<Self, PatternError> {
        text.split('*').map(Piece::new).collect::<Result<_, _>>().map(Self)
    }

    /// With no placeholders.
    pub fn plain(text: &str) -> Self {
        Self(text.split('*').map(|piece| Piece::Plain(piece.into())).collect())
    }

    pub(crate) fn ends_with(&self, suffix: &str) -> bool {
        matches!(self.0.last(), Some(Piece::Plain(last)) if last.ends_with(suffix))
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        self.matches_for(text, &Placeholders::default())
    }

    pub(super) fn matches_for(&self, text: &str, names: &Placeholders) -> bool {
        let [first, middle @ .., last] = &self.0[..] else { return self.0.iter().any(|only| only.equals(text, names)) };
        let between = || text.strip_prefix(first.filled(names)?.as_str())?.strip_suffix(last.filled(names)?.as_str());
        let after = |rest: Option<_>, piece: &Piece| Some(str::split_once(rest?, piece.filled(names)?.as_str())?.1);
        middle.iter().fold(between(), after).is_some()
    }
}

impl Pattern {
    /// A topic without a slash gives a pattern for each of its meanings.
    pub fn in_any_spelling(text: &str) -> Result<Vec<Self>, PatternError> {
        let Some(filter) = text.strip_prefix("topic://") else { return Ok(vec![Self::new(text)?]) };
        Spelling::check_filter(filter)?;
        Spelling::meanings_of(filter).iter().map(|filter| Self::new(&format!("topic://{filter}"))).collect()
    }

    pub fn new(text: &str) -> Result<Self, PatternError> {
        let level = |level| match level {
            "+" => Ok(Level::Any),
            "#" => Ok(Level::Rest),
            "*" => Err(PatternError::StarInTopic),
            text => Piece::new(text).map(Level::Exactly),
        };
        if let Some(exchange) = text.strip_prefix("exchange://") {
            return Glob::new(exchange).map(Self::Exchange);
        }
        match Source::parse(text)? {
            Source::Queue(name) if name == text && name.contains(['/', '+', '#']) => Err(PatternError::NoScheme),
            Source::Queue(name) => Glob::new(&name).map(Self::Queue),
            Source::Topic(filter) => {
                checked_filter(&filter)?.split('/').map(level).collect::<Result<_, _>>().map(Self::Topic)
            }
            Source::Share { .. } => Err(PatternError::Share),
        }
    }

    pub(super) fn covers_queue(&self, name: &str, names: &Placeholders) -> bool {
        let Self::Queue(glob) = self else { return false };
        glob.0.first().is_some_and(|first| first.may_begin(name)) && glob.matches_for(name, names)
    }

    pub(super) fn covers_exchange(&self, name: &str, names: &Placeholders) -> bool {
        matches!(self, Self::Exchange(glob) if glob.matches_for(name, names))
    }

    /// Whether it matches every topic that `filter` does. A topic is a filter too.
    pub(super) fn covers_filter(&self, filter: &str, names: &Placeholders) -> bool {
        let Self::Topic(levels) = self else { return false };
        if filter.starts_with('$') && !matches!(levels.first(), Some(Level::Exactly(first)) if first.may_begin(filter))
        {
            return false;
        }
        let mut given = filter.split('/');
        for level in levels {
            match (level, given.next()) {
                (Level::Rest, _) => return true,
                (_, None | Some("#")) => return false,
                (Level::Any, _) => {}
                (Level::Exactly(piece), Some(given)) if given != "+" && piece.equals(given, names) => {}
                _ => return false,
            }
        }
        given.next().is_none()
    }

    pub(super) fn covers(&self, address: &Address, names: &Placeholders) -> bool {
        match address {
            Address::Queue(name) => self.covers_queue(name, names),
            Address::Topic(topic) => self.covers_filter(topic, names),
            Address::Exchange(route) => self.covers_exchange(route.exchange(), names),
        }
    }

    /// Returns the filter for the topics that both this and `filter` match, if there are any.
    pub(super) fn overlap_with(&self, filter: &str, names: &Placeholders) -> Option<String> {
        let Self::Topic(levels) = self else { return None };
        let own = levels.iter().map(|level| match level {
            Level::Exactly(piece) => piece.filled(names),
            Level::Any => Some("+".into()),
            Level::Rest => Some("#".into()),
        });
        let overlap = filter::intersection(&own.collect::<Option<Vec<_>>>()?.join("/"), filter)?;
        // A name with a wildcard or a slash in it has made a filter that the pattern does not cover.
        self.covers_filter(&overlap, names).then_some(overlap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: &str) -> Placeholders {
        Placeholders { user: name.into(), client: Some(name.into()) }
    }

    fn covers(pattern: &str, name: &str, filter: &str) -> bool {
        Pattern::new(pattern).unwrap().covers_filter(filter, &named(name))
    }

    #[test]
    fn a_filter_must_lie_within_the_pattern() {
        for (filter, is_covered) in [("a", true), ("a/+", true), ("a/#", true), ("+/b", false), ("#", false)] {
            assert_eq!(covers("topic://a/#", "", filter), is_covered, "{filter}");
        }
        assert!(covers("topic://a/+", "", "a/+") && !covers("topic://a/+", "", "a/#"));
        assert!(!covers("topic://#", "", "$SYS/broker"));
    }

    #[test]
    fn a_name_is_never_a_wildcard() {
        for pattern in ["topic://d/{user}", "topic://d/{client}"] {
            for name in ["+", "#", "a/b"] {
                assert!(!["d/+", "d/#", "d/x", "d/a/b"].iter().any(|filter| covers(pattern, name, filter)));
                assert_eq!(Pattern::new(pattern).unwrap().overlap_with("#", &named(name)), None);
            }
        }
        let own = Pattern::new("queue://{user}.*").unwrap();
        assert!(own.covers_queue("*.in", &named("*")) && !own.covers_queue("ann.in", &named("*")));
    }

    #[test]
    fn a_name_reaches_none_of_the_brokers_own_and_is_not_filled_in_again() {
        assert!(!covers("topic://{client}/#", "$events", "$events/clients/a/connected"));
        assert!(!Pattern::new("queue://{client}*").unwrap().covers_queue("$temp/7", &named("$")));
        let names = Placeholders { user: "{client}".into(), client: Some("{user}".into()) };
        assert!(Glob::new("{user}-{client}").unwrap().matches_for("{client}-{user}", &names));
    }

    #[test]
    fn stars_match_any_text() {
        let glob = Glob::new("a*b*ba").unwrap();
        assert!(glob.matches("abba") && glob.matches("a-b-b-ba") && !glob.matches("aba") && !glob.matches("abbax"));
    }
}
