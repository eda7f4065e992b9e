//! What is kept of an MQTT session's client while nothing is on its way to it.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::progress::ClientProgress;
use super::{Client, ConnectionInfo, Login};
use crate::access::Permissions;
use crate::collections::{Encoded, Pack};
use crate::context::QueueRef;
use crate::model::{Address, ConsumerRef, Identity, LinkId, Name, Quotas, Time};

#[derive(Serialize, Deserialize)]
pub(crate) struct ClientAtRest {
    name: Name,
    session: QueueRef,
    consumer: ((LinkId, u8), ConsumerRef),
    byte_credit: i64,
    window: i64,
    read_ahead: u64,
    ends_on_refusal: bool,
    connection_id: u64,
    #[serde(with = "crate::model::scoped_address")]
    address: SocketAddr,
    since: Time,
}

/// A nameless client with every right on a single node has none of this.
pub(crate) struct Extras {
    identity: Identity,
    login_ends_at: Time,
    permissions: Permissions,
    quotas: Quotas,
    sent_to: Vec<Address>,
    progress: Option<Box<ClientProgress>>,
}

impl Pack for Client {
    type Packed = (Encoded<ClientAtRest>, &'static str, Option<Box<Extras>>);

    fn pack(&mut self) -> Option<Self::Packed> {
        // Every field is named, so that a new one cannot be forgotten.
        let Self {
            name: Some(ref name),
            own_id: Some(ref own_id),
            session: Some(session),
            connection: Some(ConnectionInfo { id: connection_id, protocol, address, since }),
            byte_credit,
            window,
            read_ahead,
            ends_on_refusal,
            login: Login::User(ref mut identity),
            login_ends_at,
            ref permissions,
            quotas,
            ref mut sent_to,
            ref mut progress,
            ref consumers,
            ref events,
            ref replies,
            ref blocked_consumers,
            ref credit_pools,
            ref temporaries,
            last_event_count: _,
            delivery_holds: 0,
            container: None,
            always_blocks: false,
            reported_blocked: None,
            ignores_publishes: false,
            is_evicted: false,
            has_finished: false,
            departure: None,
        } = *self
        else {
            return None;
        };
        let others = events.len() + replies.len() + blocked_consumers.len() + credit_pools.len() + temporaries.len();
        if others > 0 || consumers.len() > 1 || name != own_id {
            return None;
        }
        let kept = Encoded::new(&ClientAtRest {
            name: name.clone(),
            session,
            consumer: consumers.first_key_value().map(|(link, consumer)| (*link, *consumer))?,
            byte_credit,
            window,
            read_ahead,
            ends_on_refusal,
            connection_id,
            address,
            since,
        })?;
        let is_plain = (&*identity, login_ends_at, permissions, quotas)
            == (&Identity::default(), Time::NEVER, &Permissions::All, Quotas::default())
            && sent_to.is_empty()
            && progress.is_none();
        let extras = (!is_plain).then(|| {
            Box::new(Extras {
                identity: std::mem::take(identity),
                login_ends_at,
                permissions: permissions.clone(),
                quotas,
                sent_to: std::mem::take(sent_to),
                progress: progress.take(),
            })
        });
        Some((kept, protocol, extras))
    }

    fn unpack((kept, protocol, extras): Self::Packed) -> Self {
        let kept = kept.decode();
        let ClientAtRest { connection_id: id, address, since, .. } = kept;
        let plain = Self {
            own_id: Some(kept.name.clone()),
            name: Some(kept.name),
            session: Some(kept.session),
            consumers: [kept.consumer].into(),
            connection: Some(ConnectionInfo { id, protocol, address, since }),
            byte_credit: kept.byte_credit,
            window: kept.window,
            ends_on_refusal: kept.ends_on_refusal,
            login: Login::User(Identity::default()),
            ..Self::new(Permissions::All, kept.read_ahead)
        };
        let Some(extras) = extras else { return plain };
        let Extras { identity, login_ends_at, permissions, quotas, sent_to, progress } = *extras;
        Self { login: Login::User(identity), login_ends_at, permissions, quotas, sent_to, progress, ..plain }
    }
}
