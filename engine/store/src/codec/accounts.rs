//! Users and roles, and what a session keeps of its client.

use std::sync::Arc;

use lanemq_core::{ConnectionTerms, LastConnection, Name, Roles, Secret, StoredAccount, Time};

use super::{Decoded, Malformed, Put, Take};

/// Only a hash is ever stored.
pub fn put_account(out: &mut Vec<u8>, account: &StoredAccount) {
    out.text(&account.keys);
    out.optional_text(&if let Secret::Hash(hash) = &account.secret { Some(hash.clone()) } else { None });
}

pub fn take_account(take: &mut Take) -> Decoded<StoredAccount> {
    Ok(StoredAccount { keys: take.text()?, secret: take.optional_text()?.map_or(Secret::None, Secret::Hash) })
}

/// The caller notes whether there are any.
pub fn put_roles(out: &mut Vec<u8>, roles: &Roles) {
    if let Some(roles) = roles {
        out.list(roles, |out, role| out.text(role));
    }
}

pub fn take_roles(take: &mut Take) -> Decoded<Arc<Vec<Name>>> {
    take.list(Take::text).map(Arc::new)
}

pub fn put_connection(out: &mut Vec<u8>, connection: &LastConnection) {
    out.text(&connection.address.to_string());
    out.number(connection.terms.level.into());
    out.number(connection.terms.keep_alive.into());
    out.number(connection.seen_at.0);
}

pub fn take_connection(take: &mut Take) -> Decoded<LastConnection> {
    Ok(LastConnection {
        address: take.text()?.parse().map_err(|_| Malformed)?,
        terms: ConnectionTerms { level: take.small()?, keep_alive: take.small()? },
        seen_at: Time(take.number()?),
    })
}
