//! The lines of the protocol, apart from the message that a `send` carries.

use lanemq_runtime::json::Received;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Holds the fields of all requests. Which of them an `op` needs is checked when it is carried out, so that the error
/// can carry the request's `id`.
#[derive(Deserialize)]
pub struct Request {
    pub op: Option<Value>,
    pub id: Option<Value>,
    pub tag: Option<Value>,
    pub description: Option<Value>,
}

#[derive(Deserialize)]
pub struct Auth {
    /// A token needs none.
    #[serde(default)]
    pub user: String,
    pub password: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subscribe {
    pub from: String,
    pub credit: Option<std::num::NonZeroU32>,
    pub selector: Option<String>,
    #[serde(default, rename = "op")]
    _op: serde::de::IgnoredAny,
    #[serde(default, rename = "id")]
    _id: serde::de::IgnoredAny,
}

#[derive(Deserialize)]
pub struct Unsubscribe {
    /// Without it, every subscription ends.
    pub from: Option<String>,
}

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Frame<'a> {
    Ok {
        id: &'a Value,
    },
    Error {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a Value>,
        reason: &'a str,
    },
    Message {
        tag: u64,
        #[serde(flatten)]
        message: &'a Received<'a>,
    },
}

impl Frame<'_> {
    pub fn write(&self, out: &mut Vec<u8>) {
        // Writing to a `Vec` cannot fail, and all keys are text.
        let _ = serde_json::to_writer(&mut *out, self);
        out.push(b'\n');
    }
}

/// A success is answered only if the request has an `id`.
pub fn answer(out: &mut Vec<u8>, id: Option<&Value>, result: Result<(), String>) {
    match (result, id) {
        (Ok(()), Some(id)) => Frame::Ok { id }.write(out),
        (Ok(()), None) => {}
        (Err(reason), id) => Frame::Error { id, reason: &reason }.write(out),
    }
}
