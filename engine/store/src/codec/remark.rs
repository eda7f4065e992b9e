//! What a consumer has said about a message.

use std::sync::Arc;

use bytes::Bytes;
use lanemq_core::Remark;

use super::{Decoded, Put, Take, property};

pub fn put(out: &mut Vec<u8>, remark: &Remark) {
    out.optional_text(&remark.condition);
    out.optional_text(&remark.description);
    out.list(&remark.details, property::put);
    out.number(remark.annotations.len() as u64);
    for (key, value) in &remark.annotations {
        out.text(key);
        out.bytes(value);
    }
}

pub fn take(take: &mut Take) -> Decoded<Arc<Remark>> {
    Ok(Arc::new(Remark {
        condition: take.optional_text()?,
        description: take.optional_text()?,
        details: take.list(property::take)?,
        annotations: take.list(|take| Ok((take.text()?, Bytes::copy_from_slice(take.bytes()?))))?,
    }))
}
