//! The destinations of ActiveMQ and Artemis that say more than one name.

use super::spelling::has_dotted_wildcard;
use super::{Address, AddressError, Attach, Name, Refusal, Source, Spelling, checked_filter};

pub const MAX_COMPOSITE_PARTS: usize = 64;

/// A composite destination has commas between its parts.
pub fn composite_parts(destination: &str) -> Result<impl Iterator<Item = &str>, AddressError> {
    if destination.split(',').nth(MAX_COMPOSITE_PARTS).is_some() {
        return Err(AddressError::TooManyParts);
    }
    Ok(destination.split(',').map(str::trim))
}

/// Says how a consumer is told where the messages of one of its sources come from.
#[derive(Clone, Debug)]
pub struct SourcePart {
    /// This is `None` for messages from topics, each of which shows its own.
    pub queue: Option<Address>,
    pub spelling: Spelling,
}

impl SourcePart {
    /// The parts are in the order of [`Delivery::part`](super::Delivery::part). A source that is repeated counts once.
    pub fn attach_to_all(given: Vec<(Source, Spelling)>) -> Result<(Attach, Vec<Self>), AddressError> {
        let (mut sources, mut parts) = (Vec::new(), Vec::new());
        for (source, spelling) in given {
            if !sources.contains(&source) {
                let queue = if let Source::Queue(name) = &source { Some(Address::Queue(name.clone())) } else { None };
                parts.push(Self { queue, spelling });
                sources.push(source);
            }
        }
        let mut sources = sources.into_iter();
        let first = Attach::to(sources.next().ok_or(AddressError::Empty)?);
        Ok((Attach { other_sources: sources.collect(), ..first }, parts))
    }
}

fn topic_filter(name: &str) -> Option<Name> {
    checked_filter(&Spelling::of(name).read(name)).ok()
}

/// The queue `Consumer.A.VirtualTopic.X` is fed by the topic `VirtualTopic.X`. Its dead-letter queue is not.
pub(crate) fn virtual_topic_of(queue: &str) -> Option<Name> {
    let (_, topic) = queue.strip_prefix("Consumer.")?.split_once('.')?;
    if topic.starts_with("VirtualTopic.") && !topic.ends_with(".dlq") { topic_filter(topic) } else { None }
}

/// Artemis writes `address::queue` for one queue of an address.
pub(crate) struct QualifiedName {
    pub queue: Name,
    /// There is none if the address is only the queue's own name.
    pub topic: Option<Name>,
}

impl QualifiedName {
    #[inline]
    pub fn parse(name: &str) -> Option<Self> {
        if !name.as_bytes().contains(&b':') {
            return None;
        }
        let (address, queue) = name.split_once("::")?;
        if queue.is_empty() || name.starts_with('$') || queue.starts_with('$') {
            return None;
        }
        let topic = if address == queue { None } else { Some(topic_filter(address)?) };
        Some(Self { queue: queue.into(), topic })
    }
}

impl Source {
    /// To ActiveMQ such a name means several queues, so a consumer of the one queue with that name would wait in vain.
    pub fn check_has_no_queue_wildcard(&self) -> Result<(), Refusal> {
        match self {
            Self::Queue(name)
                if has_dotted_wildcard(name)
                    && virtual_topic_of(name.strip_suffix(".dlq").unwrap_or(name)).is_none()
                    && !name.contains("::") =>
            {
                Err(Refusal::Unsupported(
                    "wildcards in the names of queues: list the queues with commas, or use a topic",
                ))
            }
            _ => Ok(()),
        }
    }
}
