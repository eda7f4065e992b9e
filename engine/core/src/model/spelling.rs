//! The two ways to write a topic. Inside the broker, levels always have slashes between them.

use super::{Address, AddressError, Name, Source, checked_filter};

/// With dots, this stands for a dot within a level.
const ESCAPED_DOT: &str = "%2E";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// MQTT writes `plant/eu/7`, with the wildcards `+` and `#`.
    Slashes,
    /// ActiveMQ writes `plant.eu.7`, with the wildcards `*` and `>`.
    Dots,
}

impl Spelling {
    /// A name with a slash in it is taken as it is.
    pub fn of(name: &str) -> Self {
        if name.contains('/') { Self::Slashes } else { Self::Dots }
    }

    /// Turns a topic or a filter in this spelling into the broker's own.
    pub fn read(self, name: &str) -> Name {
        if self == Self::Slashes {
            return name.into();
        }
        let levels = name.split('.').map(|level| match level {
            "*" => "+",
            ">" => "#",
            level => level,
        });
        levels.collect::<Vec<_>>().join("/").replace(ESCAPED_DOT, ".").into()
    }

    /// An operator's filter without a slash may mean the dotted spelling or an MQTT topic of one level, so it stands
    /// for both. So does the filter of a subscription that format 1 has stored.
    pub fn meanings_of(filter: &str) -> Vec<Name> {
        match checked_filter(&Self::of(filter).read(filter)) {
            Ok(dotted) if has_dotted_wildcard(filter) => vec![dotted],
            Ok(dotted) if dotted != filter => vec![dotted, filter.into()],
            _ => vec![filter.into()],
        }
    }

    /// Refuses a filter whose wildcards are misplaced in its own spelling.
    pub fn check_filter(filter: &str) -> Result<(), AddressError> {
        checked_filter(&Self::of(filter).read(filter)).map(|_| ())
    }

    /// Reads a subscriber's filter in either spelling. It also returns the one in which that subscriber sees topics.
    pub fn topics_to_receive(filter: &str) -> Result<(Source, Self), AddressError> {
        let spelling = Self::of(filter);
        Ok((Source::parse_mqtt(&spelling.read(filter))?, spelling))
    }

    /// Reads a sender's topic in either spelling.
    pub fn topic_to_send_to(name: &str) -> Result<Address, AddressError> {
        match Self::of(name) {
            Self::Dots if has_dotted_wildcard(name) => Err(AddressError::DottedWildcard),
            spelling => Address::topic(&spelling.read(name)),
        }
    }

    /// A topic keeps its slashes if it would mean another topic with dots.
    pub fn write(self, topic: &Name) -> Name {
        let has_no_dotted_form = || topic.contains('.') || topic.split('/').any(|level| level == "*" || level == ">");
        if self == Self::Slashes || has_no_dotted_form() { topic.clone() } else { topic.replace('/', ".").into() }
    }

    /// Writes a topic that the receiver may send to, so that it reads back as itself.
    pub fn write_for_reply(self, topic: &Name) -> Name {
        if topic.contains('/') { self.write(topic) } else { topic.replace('.', ESCAPED_DOT).into() }
    }
}

pub(super) fn has_dotted_wildcard(name: &str) -> bool {
    name.split('.').any(|level| level == "*" || level == ">")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str) -> Name {
        Spelling::of(name).read(name)
    }

    #[test]
    fn dots_are_levels_unless_the_name_has_a_slash() {
        assert_eq!([read("plant.*.7"), read("plant.>"), read("a*.>b")], ["plant/+/7", "plant/#", "a*/>b"]);
        assert_eq!(read("plant/v1.2/*"), "plant/v1.2/*");
    }

    #[test]
    fn a_topic_for_replies_reads_back_as_itself() {
        for topic in ["plant/eu/7", "plant/v1.2", "a/*", "/a//b", "a", "reply.7"].map(Name::new) {
            assert_eq!(read(&Spelling::Dots.write_for_reply(&topic)), topic);
        }
    }

    #[test]
    fn an_operators_filter_covers_both_readings() {
        assert_eq!(Spelling::meanings_of("a.b"), ["a/b", "a.b"]);
        assert_eq!(Spelling::meanings_of("a.>"), ["a/#"]);
        for unchanged in ["a", "#", "a.*/b", "a.>.b"] {
            assert_eq!(Spelling::meanings_of(unchanged), [unchanged]);
        }
    }
}
