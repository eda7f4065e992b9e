//! The advisories without which the client refuses to send to another connection's temporary destination.
//!
//! ActiveMQ tells every client of every such destination. Here a client is told of one just before it needs it: when a
//! message names it for replies, or when a producer is made for it.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use hashbrown::HashSet;
use lanemq_core::{Address, MAX_TEMPORARY_NAME_BYTES, TEMPORARY_PREFIX};
use lanemq_runtime::Turn;

use super::OpenWire;
use crate::codec::ids::{ConsumerId, Destination, LocalId};
use crate::codec::{Encoding, JavaText, kind};
use crate::error::{Checked, Error};
use crate::message::write_advisory;

/// Beyond this many, the client is told to forget the oldest, so that its own list stays bounded too.
const MAX_ANNOUNCED: usize = 8192;

/// Whether this is the consumer that the client makes for itself when it connects.
pub(super) fn is_for_advisories(destination: Destination) -> Checked<bool> {
    match destination.name.0 {
        _ if destination.kind != kind::TOPIC => Ok(false),
        b"ActiveMQ.Advisory.TempQueue,ActiveMQ.Advisory.TempTopic" => Ok(true),
        name if name.starts_with(b"ActiveMQ.Advisory.") => {
            Err(Error::unsupported("advisory topics: use the HTTP API, or $SYS"))
        }
        _ => Ok(false),
    }
}

#[derive(Default)]
pub(super) struct Advisories {
    consumer: Option<LocalId>,
    announced: HashSet<Address>,
    oldest_first: VecDeque<Address>,
}

impl Advisories {
    pub fn set_consumer(&mut self, id: LocalId) {
        *self = Self { consumer: Some(id), ..Self::default() };
    }

    pub fn remove_consumer_in(&mut self, ids: &RangeInclusive<LocalId>) {
        self.consumer.take_if(|id| ids.contains(id));
    }

    pub fn announce(&mut self, out: &mut Vec<u8>, encoding: Encoding, connection: JavaText, address: &Address) {
        let Some(local) = self.consumer else { return };
        let may_exist =
            address.name().strip_prefix(TEMPORARY_PREFIX).is_some_and(|name| name.len() <= MAX_TEMPORARY_NAME_BYTES);
        if !may_exist || !self.announced.insert(address.clone()) {
            return;
        }
        let consumer = ConsumerId { connection, local };
        write_advisory(out, encoding, consumer, address, true);
        self.oldest_first.push_back(address.clone());
        if self.oldest_first.len() > MAX_ANNOUNCED
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.announced.remove(&oldest);
            write_advisory(out, encoding, consumer, &oldest, false);
        }
    }
}

impl OpenWire {
    pub(super) fn announce(&mut self, address: &Address, turn: &mut Turn) {
        if !self.temporaries.has(address) {
            self.advisories.announce(&mut turn.output, self.encoding, JavaText(&self.connection_id), address);
        }
    }
}
