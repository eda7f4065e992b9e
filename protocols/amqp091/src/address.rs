//! Between an exchange with a routing key, and the broker's addresses.

use lanemq_core::{Address, AddressError, Name, Spelling, TEMPORARY_PREFIX};
use smol_str::format_smolstr;

/// A client consumes from this to get replies without a queue of its own.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// Returns the temporary queue behind a name that [`direct_reply_name`] has made.
pub fn direct_reply_queue(name: &str) -> Option<Name> {
    let number = name.strip_prefix(DIRECT_REPLY_TO)?.strip_prefix('.')?;
    Some(format_smolstr!("{TEMPORARY_PREFIX}{number}"))
}

pub fn direct_reply_name(queue: &str) -> Name {
    format_smolstr!("{DIRECT_REPLY_TO}.{}", queue.trim_start_matches(TEMPORARY_PREFIX))
}

/// A program answers a request through the default exchange. So there a key may also name a topic or an exchange.
#[inline]
pub fn of_publish(exchange: &str, key: &str) -> Result<Address, AddressError> {
    if exchange.is_empty() {
        if let Some(queue) = direct_reply_queue(key) {
            return Ok(Address::Queue(queue));
        }
        if let Some(topic) = key.strip_prefix("topic://") {
            return Spelling::topic_to_send_to(topic);
        }
        if key.starts_with("/exchanges/") {
            return Address::parse(key);
        }
    }
    Address::of_exchange(exchange, key)
}

/// Writes the key that leads to the address from the default exchange.
pub fn for_reply(address: &Address) -> Name {
    match address {
        Address::Queue(name) => name.clone(),
        Address::Topic(topic) => format_smolstr!("topic://{}", Spelling::Slashes.write_for_reply(topic)),
        Address::Exchange(_) => format_smolstr!("{address}"),
    }
}
