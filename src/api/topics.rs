//! What the APIs that describe, create and delete topics have in common.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages;
use kafka_protocol::protocol::StrBytes;

use crate::cluster::ClusterError;
use crate::controller::{PARTITIONS_MAX, TopicError, TopicResult};
use crate::io::Io;
use crate::metadata::TopicName;

/// As many topics as can exist. No response lists more, even to refuse them.
pub(super) const TOPICS_MAX: usize = PARTITIONS_MAX;

/// A message may quote the client's own text, and older versions cannot carry a long string.
const MESSAGE_BYTES_MAX: usize = 1024;

/// Why one topic, or all of a request's, was not created or deleted.
#[derive(Clone)]
pub(super) struct Refusal {
    pub code: i16,
    pub message: Option<StrBytes>,
}

impl Refusal {
    pub fn new(error: ResponseError, message: impl ToString) -> Refusal {
        let message = message.to_string();
        let message = &message[..message.floor_char_boundary(MESSAGE_BYTES_MAX)];
        Refusal {
            code: error.code(),
            message: Some(message.to_owned().into()),
        }
    }

    pub fn invalid(message: &'static str) -> Refusal {
        Refusal {
            code: ResponseError::InvalidRequest.code(),
            message: Some(message.into()),
        }
    }

    /// Clients show their own words for the code.
    pub fn bare(error: ResponseError) -> Refusal {
        Refusal {
            code: error.code(),
            message: None,
        }
    }
}

impl From<TopicError> for Refusal {
    fn from(error: TopicError) -> Refusal {
        Refusal::new(error.error_code(), error)
    }
}

/// Waits for the controller. The command goes ahead after a timeout all the same. Clients that
/// send no timeout mean "do not fail for lack of time", so they wait too.
pub(super) async fn await_decision(
    io: &Io,
    timeout_ms: i32,
    decision: impl Future<Output = Result<Vec<TopicResult>, ClusterError>>,
) -> Result<Vec<TopicResult>, Refusal> {
    let decided = match u64::try_from(timeout_ms) {
        Ok(ms @ 1..) => {
            io.within(io.now() + Duration::from_millis(ms), decision)
                .await
        }
        _ => Some(decision.await),
    };
    decided
        .ok_or(Refusal::bare(ResponseError::RequestTimedOut))?
        .map_err(|error| Refusal::new(error.error_code(), error))
}

/// Splits `items` into those whose key occurs once, and the first of each key that occurs more often.
pub(super) fn split_repeated<T, K: Eq + Hash>(
    items: impl Iterator<Item = T> + Clone,
    key: impl Fn(&T) -> K,
) -> (Vec<T>, Vec<T>) {
    let mut is_repeated = HashMap::new();
    for item in items.clone() {
        is_repeated
            .entry(key(&item))
            .and_modify(|repeated| *repeated = true)
            .or_insert(false);
    }
    let (mut single, mut repeated) = (Vec::new(), Vec::new());
    for item in items {
        match is_repeated.remove(&key(&item)) {
            Some(false) => single.push(item),
            Some(true) => repeated.push(item),
            None => {}
        }
    }
    (single, repeated)
}

pub(super) fn wire_name(name: &TopicName) -> messages::TopicName {
    messages::TopicName(name.as_str().to_owned().into())
}
