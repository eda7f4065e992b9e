//! A request's body. It is read as JSON whatever its type says, so that `curl -d` needs no more flags.

use std::ops::RangeInclusive;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use lanemq_runtime::without_bom;
use serde::de::DeserializeOwned;

use crate::error::Problem;

const LARGEST_REQUEST: usize = 1 << 20;
const READ_WITHIN: Duration = Duration::from_secs(120);

pub struct Given<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Given<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let text = object(request.into_body(), LARGEST_REQUEST, "1 MiB").await?;
        serde_json::from_slice(&text).map(Self).map_err(Problem::bad_request)
    }
}

/// The text of a JSON object. No body is an empty one.
pub async fn object(body: Body, largest: usize, limit: &str) -> Result<Bytes, Problem> {
    let too_large =
        || Problem(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {limit}, or was cut short"));
    if axum::body::HttpBody::size_hint(&body).lower() > largest as u64 {
        return Err(too_large());
    }
    let too_slow = |_| Problem(StatusCode::REQUEST_TIMEOUT, format!("the body did not come within {READ_WITHIN:?}"));
    let bytes = tokio::time::timeout(READ_WITHIN, axum::body::to_bytes(body, largest)).await.map_err(too_slow)?;
    let bytes = bytes.map_err(|_| too_large())?;
    match without_bom(&bytes).trim_ascii() {
        [] if bytes.is_empty() => Ok(Bytes::from_static(b"{}")),
        text @ [b'{', ..] => Ok(bytes.slice_ref(text)),
        _ => Err(Problem::bad_request("the body is not a JSON object")),
    }
}

pub fn within(name: &str, value: u64, range: RangeInclusive<u64>) -> Result<u64, Problem> {
    let outside = || Problem::bad_request(format!("`{name}` must be from {} to {}", range.start(), range.end()));
    Some(value).filter(|value| range.contains(value)).ok_or_else(outside)
}
