//! What is kept of an MQTT session while nobody looks at it.

use serde::{Deserialize, Serialize};

use super::Session;
use crate::collections::{Encoded, Pack};
use crate::model::{ClientId, LastConnection, Name, Roles, Seq, SessionFacts, Span, Time, Will};

#[derive(Serialize, Deserialize)]
pub(crate) struct SessionAtRest {
    user: Option<Name>,
    last_connection: Option<LastConnection>,
    expiry: Span,
    window: u32,
    offline_since: Option<Time>,
    seen_up_to: Seq,
    client: Option<ClientId>,
    is_recorded: bool,
    timer: Option<Time>,
    grace_until: Time,
    counted_bytes: u64,
}

impl Pack for Session {
    type Packed = (Encoded<SessionAtRest>, Option<Box<(Roles, Option<Will>)>>);

    fn pack(&mut self) -> Option<Self::Packed> {
        let Self { ref mut facts, client, is_recorded, timer, grace_until, counted_bytes } = *self;
        let SessionFacts { last_connection, expiry, window, offline_since, seen_up_to, .. } = *facts;
        let kept = Encoded::new(&SessionAtRest {
            user: facts.user.clone(),
            last_connection,
            expiry,
            window,
            offline_since,
            seen_up_to,
            client,
            is_recorded,
            timer,
            grace_until,
            counted_bytes,
        })?;
        let has_shared = facts.roles.is_some() || facts.will.is_some();
        Some((kept, has_shared.then(|| Box::new((facts.roles.take(), facts.will.take())))))
    }

    fn unpack((kept, shared): Self::Packed) -> Self {
        let (kept, (roles, will)) = (kept.decode(), shared.map(|shared| *shared).unwrap_or_default());
        let SessionAtRest { last_connection, expiry, window, offline_since, seen_up_to, .. } = kept;
        let SessionAtRest { user, client, is_recorded, timer, grace_until, counted_bytes, .. } = kept;
        let facts = SessionFacts { user, roles, last_connection, expiry, window, offline_since, will, seen_up_to };
        Self { facts, client, is_recorded, timer, grace_until, counted_bytes }
    }
}
