//! The two ways to write a topic. Inside the broker, levels always have slashes between them.

use super::{Address, AddressError, Name, Source};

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
        levels.collect::<Vec<_>>().join("/").into()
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
}

fn has_dotted_wildcard(name: &str) -> bool {
    name.split('.').any(|level| level == "*" || level == ">")
}

impl Source {
    /// Some names mean more than one queue to ActiveMQ, and a consumer of a queue by that name would wait in vain.
    /// The error names what the broker lacks.
    pub fn check_is_plain_for_activemq(&self) -> Result<(), &'static str> {
        match self {
            Self::Queue(name) if has_dotted_wildcard(name) => {
                Err("wildcards in the names of queues: subscribe to each, or to a topic")
            }
            Self::Queue(name) if name.starts_with("Consumer.") && name.contains(".VirtualTopic.") => {
                Err("virtual topics: subscribe to $share/NAME/FILTER, or give a queue `topics`")
            }
            _ => Ok(()),
        }
    }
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
    fn a_topic_with_several_levels_reads_back_as_itself() {
        for topic in ["plant/eu/7", "plant/v1.2", "a/*", "/a//b", "a"].map(Name::new) {
            assert_eq!(read(&Spelling::Dots.write(&topic)), topic);
        }
    }
}
