//! Why a request is not answered, as a status and one line of text.

use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use kafka_protocol::ResponseError;

#[derive(Debug)]
pub struct Failure {
    pub status: StatusCode,
    pub reason: String,
}

impl Failure {
    pub fn new(status: StatusCode, reason: impl ToString) -> Failure {
        Failure {
            status,
            reason: reason.to_string(),
        }
    }

    pub fn forbidden(reason: impl ToString) -> Failure {
        Failure::new(StatusCode::FORBIDDEN, reason)
    }

    pub fn not_found(reason: impl ToString) -> Failure {
        Failure::new(StatusCode::NOT_FOUND, reason)
    }

    pub fn unavailable(reason: impl ToString) -> Failure {
        Failure::new(StatusCode::SERVICE_UNAVAILABLE, reason)
    }

    /// Fails unless a Kafka error code is zero.
    pub fn check(code: i16) -> Result<(), Failure> {
        use ResponseError::*;
        Err(match ResponseError::try_from_code(code) {
            None => return Ok(()),
            Some(TopicAuthorizationFailed | GroupAuthorizationFailed) => {
                Failure::forbidden("The cluster's ACLs do not let you see this.")
            }
            Some(GroupIdNotFound) => Failure::not_found("There is no such group."),
            Some(error) => Failure::unavailable(format!("The broker answered {error}.")),
        })
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        // With `Basic`, a browser would ask for the password itself, and keep it.
        let challenge = [(WWW_AUTHENTICATE, "Bearer")];
        let challenge = (self.status == StatusCode::UNAUTHORIZED).then_some(challenge);
        (self.status, challenge, self.reason + "\n").into_response()
    }
}
