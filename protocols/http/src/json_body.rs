//! A request's body. It is read as JSON whatever its type says, so that `curl -d` needs no more flags.

use std::ops::RangeInclusive;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use lanemq_runtime::without_bom;
use serde::de::DeserializeOwned;

use crate::error::ApiError;

const MAX_BODY_BYTES: usize = 1 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(120);

pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let text = object(request.into_body(), MAX_BODY_BYTES, "1 MiB").await?;
        serde_json::from_slice(&text).map(Self).map_err(ApiError::bad_request)
    }
}

/// Returns the text of a JSON object. No body is an empty one.
pub async fn object(body: Body, max_size: usize, limit: &str) -> Result<Bytes, ApiError> {
    let too_large =
        || ApiError(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {limit}, or was cut short"));
    if axum::body::HttpBody::size_hint(&body).lower() > max_size as u64 {
        return Err(too_large());
    }
    let too_slow = |_| ApiError(StatusCode::REQUEST_TIMEOUT, format!("the body did not come within {READ_TIMEOUT:?}"));
    let bytes = tokio::time::timeout(READ_TIMEOUT, axum::body::to_bytes(body, max_size)).await.map_err(too_slow)?;
    let bytes = bytes.map_err(|_| too_large())?;
    match without_bom(&bytes).trim_ascii() {
        [] if bytes.is_empty() => Ok(Bytes::from_static(b"{}")),
        text @ [b'{', ..] => Ok(bytes.slice_ref(text)),
        _ => Err(ApiError::bad_request("the body is not a JSON object")),
    }
}

pub fn check_range(name: &str, value: u64, range: RangeInclusive<u64>) -> Result<u64, ApiError> {
    if !range.contains(&value) {
        return Err(ApiError::bad_request(format!("`{name}` must be from {} to {}", range.start(), range.end())));
    }
    Ok(value)
}
