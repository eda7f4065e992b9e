//! An error as the API gives it.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use lanemq_core::{AdminError, Refusal};
use lanemq_runtime::{RequestError, Stopped};

pub struct ApiError(pub StatusCode, pub String);

pub type ApiResult<T> = Result<Json<T>, ApiError>;

impl ApiError {
    pub fn bad_request(cause: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, cause.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge = (self.0 == StatusCode::UNAUTHORIZED)
            .then_some([(header::WWW_AUTHENTICATE, "Basic realm=\"lanemq\", charset=\"UTF-8\"")]);
        (self.0, challenge, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

/// axum words its own refusals as plain text.
pub async fn as_json(response: Response) -> Response {
    let is_plain =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"));
    if !is_plain || !response.status().is_client_error() {
        return response;
    }
    let status = response.status();
    let text = axum::body::to_bytes(response.into_body(), usize::MAX).await;
    ApiError(status, String::from_utf8_lossy(&text.unwrap_or_default()).into()).into_response()
}

impl From<Stopped> for ApiError {
    fn from(stopped: Stopped) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, stopped.to_string())
    }
}

impl From<RequestError> for ApiError {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Stopped(stopped) => stopped.into(),
            RequestError::Refused(error) => error.into(),
        }
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::Forbidden(_) => StatusCode::FORBIDDEN,
            Refusal::NotFound(_) | Refusal::NoExchange(_) | Refusal::Deleted => StatusCode::NOT_FOUND,
            Refusal::Precondition(_) | Refusal::Locked(_) => StatusCode::CONFLICT,
            Refusal::Full(_) | Refusal::Quota { .. } => StatusCode::TOO_MANY_REQUESTS,
            Refusal::Memory | Refusal::MemoryFor(_) | Refusal::Disk | Refusal::NoLeader => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::BAD_REQUEST,
        };
        Self(status, refusal.to_string())
    }
}

impl From<AdminError> for ApiError {
    fn from(error: AdminError) -> Self {
        let status = match error {
            AdminError::Refused(refusal) => return refusal.into(),
            AdminError::Missing(..) => StatusCode::NOT_FOUND,
            AdminError::Invalid(_) => StatusCode::BAD_REQUEST,
            _ => StatusCode::CONFLICT,
        };
        Self(status, error.to_string())
    }
}
