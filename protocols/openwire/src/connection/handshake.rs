//! From the first byte to an open connection: the wire format, the login and the client id.

use std::sync::Arc;
use std::time::Duration;

use lanemq_core::{Command, Name, NamedConnection, Refusal};
use lanemq_runtime::{Credentials, Turn};

use super::{OpenWire, Phase};
use crate::codec::requests::{ConnectionInfo, ReplyTo};
use crate::codec::wire_format::WireFormat;
use crate::codec::{JavaText, Writer, kind};
use crate::error::{Checked, Error};

/// The connection's id is repeated in every delivery.
const MAX_ID_BYTES: usize = 1024;

impl OpenWire {
    pub(super) fn agree_on_wire_format(&mut self, frame: &[u8], turn: &mut Turn) -> Checked<()> {
        let format = WireFormat::agree(frame)?;
        format.write(&mut turn.output);
        self.encoding = format.encoding;
        self.max_inactivity = (format.max_inactivity > 0).then(|| Duration::from_millis(format.max_inactivity));
        self.phase = Phase::AwaitingConnect;
        Writer::command(&mut turn.output, self.encoding, kind::BROKER_INFO, |fields| {
            // A transaction manager joins the work of two connections only if they show the same broker id.
            let id = format!("ID:lanemq-{:x}", self.context.identity.0);
            // The id is followed by the broker's URL, its peers and its name.
            fields.object(kind::BROKER_ID).string(Some(&id)).null().null().string(Some("lanemq"));
            // It is no slave, master, fault-tolerant pair, duplex link or network link, and has nothing that those need.
            fields.bool(false).bool(false).bool(false).bool(false).bool(false).long(0).null().null();
        });
        Ok(())
    }

    pub(super) fn connect(&mut self, info: &ConnectionInfo, reply_to: ReplyTo, turn: &mut Turn) -> Checked<()> {
        let is_short = |id: &JavaText| (1..=MAX_ID_BYTES).contains(&id.0.len());
        let (Some(id), Some(client_id)) = (info.id.filter(is_short), info.client_id.filter(is_short)) else {
            return Err(Error::Misuse("a connection needs an id and a client id of 1 to 1,024 bytes"));
        };
        if let Phase::Connected = self.phase {
            // After a failover the client may send it twice.
            if *self.connection_id == *id.0 && self.sender.client == *client_id.decode() {
                return self.succeed(reply_to, turn);
            }
            return Err(Error::unsupported("two connections at once on one socket"));
        }
        self.is_fault_tolerant = info.is_fault_tolerant;
        self.connection_id = id.0.into();
        Arc::make_mut(&mut self.sender).client = client_id.decode().into();
        self.phase = Phase::Connecting(reply_to);
        let password = info.password.map(JavaText::decode).unwrap_or_default();
        turn.log_in(Credentials::new(&info.user.map(JavaText::decode).unwrap_or_default(), password.as_bytes()));
        Ok(())
    }

    /// One connection at a time has a client id, and with it the durable subscriptions.
    pub(super) fn claim_client_id(&mut self, user: Option<Name>, turn: &mut Turn) {
        Arc::make_mut(&mut self.sender).user = user;
        let names = NamedConnection {
            container: self.sender.client.clone(),
            connection: JavaText(&self.connection_id).decode().into(),
        };
        turn.commands.push(Command::ClaimForConnection(Box::new(names)));
    }

    pub(super) fn client_id_claimed(&mut self, result: Result<(), Refusal>, turn: &mut Turn) {
        let Phase::Connecting(reply_to) = self.phase else { return };
        match result {
            Ok(()) => {
                self.phase = Phase::Connected;
                self.respond(reply_to, Ok(()), turn);
            }
            Err(refusal @ Refusal::InUse(_)) => {
                self.respond(reply_to, Err(Error::ClientId(refusal.clone())), turn);
                self.phase = Phase::Disconnected(Error::ClientId(refusal));
            }
            Err(refusal) => self.refuse_connection(refusal.into(), turn),
        }
    }

    pub(super) fn refuse_connection(&mut self, error: Error, turn: &mut Turn) {
        let Phase::Connecting(reply_to) = self.phase else { return };
        turn.fail(&error);
        self.respond(reply_to, Err(error), turn);
    }
}
