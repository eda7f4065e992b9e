//! ActiveMQ's names for destinations, such as `/queue/orders` and `/topic/plant.eu.7`.

use hashbrown::HashMap;
use lanemq_core::{Address, AddressError, Name, Source, Spelling, TEMPORARY_PREFIX};
use smol_str::format_smolstr;

use crate::error::Checked;

/// Whether the name is a client's own for a temporary topic, or for a temporary queue. `None` if it is neither.
pub fn is_temporary_topic(name: &str) -> Option<bool> {
    if name.starts_with("/temp-topic/") { Some(true) } else { name.starts_with("/temp-queue/").then_some(false) }
}

fn topic_in(name: &str) -> Option<&str> {
    ["/topic/", "/remote-temp-topic/", "topic://"].iter().find_map(|prefix| name.strip_prefix(prefix))
}

/// A name without a prefix is a queue too.
fn queue_in(name: &str) -> &str {
    ["/queue/", "/remote-temp-queue/", "/amq/queue/"]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(name)
}

/// Reads and writes one connection's destinations. It knows the temporary ones that its client has named.
#[derive(Default)]
pub struct Destinations {
    temporaries: HashMap<Name, Address>,
    temporary_names: HashMap<Address, Name>,
}

impl Destinations {
    pub fn temporary_count(&self) -> usize {
        self.temporaries.len()
    }

    pub fn has_temporary(&self, name: &str) -> bool {
        self.temporaries.contains_key(name)
    }

    pub fn add_temporary(&mut self, name: Name, address: Address) {
        self.temporary_names.insert(address.clone(), name.clone());
        self.temporaries.insert(name, address);
    }

    pub fn address(&self, name: &str) -> Checked<Address> {
        if let Some(address) = self.temporaries.get(name) {
            return Ok(address.clone());
        }
        match topic_in(name) {
            Some(topic) => Ok(Spelling::topic_to_send_to(topic)?),
            // RabbitMQ's STOMP has the singular.
            None if let Some(path) = name.strip_prefix("/exchange/") => {
                Ok(Address::parse(&format!("/exchanges/{path}"))?)
            }
            None => Ok(Address::parse(queue_in(name))?),
        }
    }

    /// Also returns the spelling in which the subscriber will see topics.
    pub fn source(&self, name: &str) -> Checked<(Source, Spelling)> {
        match (self.temporaries.get(name), topic_in(name)) {
            (Some(Address::Queue(queue)), _) => Ok((Source::Queue(queue.clone()), Spelling::Dots)),
            (Some(Address::Topic(topic)), _) => Ok((Source::Topic(topic.clone()), Spelling::Dots)),
            (_, Some(filter)) => Ok(Spelling::topics_to_receive(filter)?),
            (_, None) if name.starts_with("/exchange/") => Err(AddressError::ReceiveFromExchange.into()),
            (_, None) => {
                let source = Source::parse(queue_in(name))?;
                source.check_has_no_queue_wildcard()?;
                Ok((source, Spelling::Slashes))
            }
        }
    }

    pub fn name_for_reply(&self, address: &Address) -> Name {
        match address {
            Address::Topic(topic) if !topic.starts_with(TEMPORARY_PREFIX) => {
                format_smolstr!("/topic/{}", Spelling::Dots.write_for_reply(topic))
            }
            _ => self.name_of(address, Spelling::Dots),
        }
    }

    pub fn name_of(&self, address: &Address, spelling: Spelling) -> Name {
        let is_temporary = address.name().starts_with(TEMPORARY_PREFIX);
        match address {
            _ if is_temporary && let Some(own) = self.temporary_names.get(address) => own.clone(),
            Address::Queue(queue) if is_temporary => format_smolstr!("/remote-temp-queue/{queue}"),
            Address::Topic(topic) if is_temporary => format_smolstr!("/remote-temp-topic/{topic}"),
            Address::Exchange(_) => format_smolstr!("{address}"),
            Address::Queue(_) => format_smolstr!("/queue/{address}"),
            Address::Topic(topic) => format_smolstr!("/topic/{}", spelling.write(topic)),
        }
    }
}
