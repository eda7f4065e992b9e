//! What one user may send and receive.

use std::collections::HashMap;
use std::sync::Arc;

use super::filter::{self, Level};
use super::{Address, AddressError, Envelope, Name, Source, Spelling, checked_filter};

/// The rights of every user. With no users, everyone may do everything.
pub type Access = HashMap<Name, Arc<Rights>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    pub send: Vec<Pattern>,
    pub receive: Vec<Pattern>,
    /// It may create and delete these queues and exchanges in AMQP 0-9-1.
    pub declare: Vec<Pattern>,
    pub deny: Vec<Pattern>,
    /// `None` is every group, and ungrouped messages too.
    pub groups: Option<Vec<Glob>>,
    /// The MQTT client ids that it may use. `None` is any.
    pub client_id: Option<Glob>,
    /// It may send messages that name another user as their sender.
    pub speaks_for_others: bool,
    pub admin: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    Queue(Glob),
    Topic(Vec<Level>),
    Exchange(Glob),
}

/// The pieces of text between stars.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob(Vec<Name>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error("{{user}} is the only name that can stand in braces here")]
    Placeholder,
    #[error("%u and %c are Mosquitto's: write {{user}}, and bind a user to its MQTT client ids with client_id")]
    Percent,
    #[error("a shared subscription needs the right to its topic: write topic://FILTER")]
    Share,
    #[error("* is no wildcard in a topic with slashes: use + for one level, or # for the rest")]
    StarInTopic,
    #[error("this could be a topic or a queue: write topic:// or queue:// before it")]
    NoScheme,
}

/// The name goes in after the pattern has been split, so nothing in it can act as a wildcard.
fn fill(piece: &str, user: &str) -> Result<Name, PatternError> {
    // Before a hexadecimal digit, %c is the percent-encoding of a byte.
    let has_client_id = piece.split("%c").skip(1).any(|rest| !rest.starts_with(|next: char| next.is_ascii_hexdigit()));
    if piece.contains("%u") || has_client_id {
        return Err(PatternError::Percent);
    }
    match piece.replace("{user}", "").contains(['{', '}']) {
        true => Err(PatternError::Placeholder),
        false => Ok(piece.replace("{user}", user).into()),
    }
}

impl Glob {
    pub fn new(text: &str, user: &str) -> Result<Self, PatternError> {
        text.split('*').map(|piece| fill(piece, user)).collect::<Result<_, _>>().map(Self)
    }

    /// With no placeholders.
    pub fn plain(text: &str) -> Self {
        Self(text.split('*').map(Name::new).collect())
    }

    pub(crate) fn ends_with(&self, suffix: &str) -> bool {
        self.0.last().is_some_and(|last| last.ends_with(suffix))
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        let [first, middle @ .., last] = &self.0[..] else { return self.0.iter().any(|only| only == text) };
        let between = text.strip_prefix(first.as_str()).and_then(|rest| rest.strip_suffix(last.as_str()));
        let after = |rest: Option<_>, piece: &Name| Some(str::split_once(rest?, piece.as_str())?.1);
        middle.iter().fold(between, after).is_some()
    }
}

impl Pattern {
    /// A topic without a slash gives a pattern for each of its meanings.
    pub fn in_any_spelling(text: &str, user: &str) -> Result<Vec<Self>, PatternError> {
        let Some(filter) = text.strip_prefix("topic://") else { return Ok(vec![Self::new(text, user)?]) };
        Spelling::check_filter(filter)?;
        Spelling::meanings_of(filter).iter().map(|filter| Self::new(&format!("topic://{filter}"), user)).collect()
    }

    pub fn new(text: &str, user: &str) -> Result<Self, PatternError> {
        let level = |level| match level {
            "+" | "#" => Ok(Level::of(level)),
            "*" => Err(PatternError::StarInTopic),
            text => fill(text, user).map(Level::Exactly),
        };
        if let Some(exchange) = text.strip_prefix("exchange://") {
            return Glob::new(exchange, user).map(Self::Exchange);
        }
        match Source::parse(text)? {
            Source::Queue(name) if name == text && name.contains(['/', '+', '#']) => Err(PatternError::NoScheme),
            Source::Queue(name) => Glob::new(&name, user).map(Self::Queue),
            Source::Topic(filter) => {
                checked_filter(&filter)?.split('/').map(level).collect::<Result<_, _>>().map(Self::Topic)
            }
            Source::Share { .. } => Err(PatternError::Share),
        }
    }

    fn covers_queue(&self, name: &str) -> bool {
        matches!(self, Self::Queue(glob) if glob.matches(name))
    }

    fn covers_exchange(&self, name: &str) -> bool {
        matches!(self, Self::Exchange(glob) if glob.matches(name))
    }

    fn covers_filter(&self, filter: &str) -> bool {
        matches!(self, Self::Topic(levels) if filter::covers(levels, filter))
    }

    fn covers(&self, address: &Address) -> bool {
        match address {
            Address::Queue(name) => self.covers_queue(name),
            Address::Topic(topic) => self.covers_filter(topic),
            Address::Exchange(route) => self.covers_exchange(route.exchange()),
        }
    }
}

impl Rights {
    fn allows(&self, list: &[Pattern], covers: impl Fn(&Pattern) -> bool) -> bool {
        list.iter().any(&covers) && !self.deny.iter().any(&covers)
    }

    pub(crate) fn may_send_to(&self, address: &Address) -> bool {
        self.allows(&self.send, |pattern| pattern.covers(address))
    }

    pub(crate) fn may_receive_queue(&self, name: &str) -> bool {
        self.allows(&self.receive, |pattern| pattern.covers_queue(name))
    }

    pub(crate) fn may_bind_to(&self, exchange: &str) -> bool {
        self.allows(&self.receive, |pattern| pattern.covers_exchange(exchange))
    }

    pub(crate) fn may_declare(&self, address: &Address) -> bool {
        self.allows(&self.declare, |pattern| pattern.covers(address))
    }

    pub(crate) fn has_any_right_to(&self, address: &Address) -> bool {
        [&self.send, &self.receive, &self.declare]
            .into_iter()
            .any(|list| self.allows(list, |pattern| pattern.covers(address)))
    }

    /// A filter that only overlaps with `deny` is allowed; each message is then tested.
    pub(crate) fn may_receive_filter(&self, filter: &str) -> bool {
        self.allows(&self.receive, |pattern| pattern.covers_filter(filter))
    }

    pub(crate) fn reaches_group(&self, group: Option<&Name>) -> bool {
        self.groups.as_ref().is_none_or(|globs| group.is_some_and(|group| globs.iter().any(|glob| glob.matches(group))))
    }

    pub(crate) fn denies_some_queues(&self) -> bool {
        self.deny.iter().any(|pattern| matches!(pattern, Pattern::Queue(_)))
    }

    /// Whether [`Self::hides`] can ever be true.
    pub(crate) fn hides_some(&self) -> bool {
        self.groups.is_some() || self.deny.iter().any(|pattern| matches!(pattern, Pattern::Topic(_)))
    }

    /// Whether a message is out of reach though its queue or subscription is not.
    pub(crate) fn hides(&self, envelope: &Envelope) -> bool {
        // A dead-letter exchange gives a message another address.
        let mut addresses =
            std::iter::once(&envelope.address).chain(envelope.death_counts().iter().map(|death| &death.address));
        let is_denied =
            |address| matches!(address, &Address::Topic(_)) && self.deny.iter().any(|pattern| pattern.covers(address));
        !self.reaches_group(envelope.group.as_ref()) || addresses.any(is_denied)
    }

    pub(crate) fn may_see_on_topic(&self, envelope: &Envelope) -> bool {
        self.may_receive_filter(envelope.address.name()) && self.reaches_group(envelope.group.as_ref())
    }

    /// Whether a client that had `old` can go on as it is.
    pub(crate) fn only_adds_to(&self, old: &Self) -> bool {
        let has_all = |new: &[Pattern], old: &[Pattern]| old.iter().all(|pattern| new.contains(pattern));
        has_all(&self.send, &old.send)
            && has_all(&self.receive, &old.receive)
            && has_all(&self.declare, &old.declare)
            && self.speaks_for_others >= old.speaks_for_others
            && (&self.deny, &self.groups) == (&old.deny, &old.groups)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(pattern: &str, user: &str, filter: &str) -> bool {
        Pattern::new(pattern, user).unwrap().covers_filter(filter)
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
        for user in ["+", "#", "a/b"] {
            assert!(!["d/+", "d/#", "d/x", "d/a/b"].iter().any(|filter| covers("topic://d/{user}", user, filter)));
        }
        let own = Pattern::new("queue://{user}.*", "*").unwrap();
        assert!(own.covers_queue("*.in") && !own.covers_queue("ann.in"));
    }

    #[test]
    fn stars_match_any_text() {
        let glob = Glob::new("a*b*ba", "").unwrap();
        assert!(glob.matches("abba") && glob.matches("a-b-b-ba") && !glob.matches("aba") && !glob.matches("abbax"));
    }
}
