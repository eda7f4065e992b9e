//! Making and deleting destinations. A client names its temporary ones itself, so its other connections can use them too.

use hashbrown::HashMap;
use lanemq_core::{Address, Command, Ending, LinkId, Refusal, TEMPORARY_PREFIX};
use lanemq_runtime::Turn;

use super::{OWN_LINK, OpenWire, Pending};
use crate::codec::ids::Destination;
use crate::codec::requests::ReplyTo;
use crate::destination;
use crate::error::{Checked, Error};

/// The temporary destinations that this connection has made, each with the link that it ends with.
#[derive(Default)]
pub(super) struct Temporaries(HashMap<Address, LinkId>);

impl Temporaries {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn has(&self, address: &Address) -> bool {
        self.0.contains_key(address)
    }

    pub fn forget(&mut self, address: &Address) -> Option<LinkId> {
        self.0.remove(address)
    }

    pub fn delete_all(&mut self, turn: &mut Turn) {
        turn.commands.extend(std::mem::take(&mut self.0).into_values().map(|link| Command::Detach(link, Ending::Seen)));
    }
}

impl OpenWire {
    pub(super) fn add_destination(
        &mut self,
        destination: Destination,
        reply_to: ReplyTo,
        turn: &mut Turn,
    ) -> Checked<()> {
        let address = destination::one_address(destination)?;
        let Some(name) = address.name().strip_prefix(TEMPORARY_PREFIX) else {
            self.ask(Command::Check(OWN_LINK, Box::new(address)), Pending::Response(reply_to), turn);
            return Ok(());
        };
        if self.temporaries.has(&address) {
            return self.succeed_after_commit(reply_to, turn);
        }
        let link = self.new_link()?;
        let command =
            Command::CreateTemporary { link, topic: matches!(address, Address::Topic(_)), name: Some(name.into()) };
        self.temporaries.0.insert(address.clone(), link);
        self.ask(command, Pending::Temporary(reply_to, address), turn);
        Ok(())
    }

    pub(super) fn remove_destination(
        &mut self,
        destination: Destination,
        reply_to: ReplyTo,
        turn: &mut Turn,
    ) -> Checked<()> {
        let address = destination::one_address(destination)?;
        if !address.name().starts_with(TEMPORARY_PREFIX) {
            return Err(Error::unsupported(
                "destroyDestination: delete a queue in the console, or through the HTTP API",
            ));
        }
        let link = self.temporaries.forget(&address).ok_or_else(|| Refusal::NotFound(address.name().clone()))?;
        turn.commands.push(Command::Detach(link, Ending::Seen));
        self.succeed_after_commit(reply_to, turn)
    }
}
