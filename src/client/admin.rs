//! What administrative requests share: which broker they go to, and being sent again.

use std::time::Duration;

use kafka_protocol::messages::DescribeLogDirsRequest;
use kafka_protocol::messages::describe_log_dirs_response::DescribeLogDirsResult;
use kafka_protocol::protocol::{Request, StrBytes};

use super::{Client, ClientError, check};

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// The answer to a request that had one item.
pub fn only<T>(answers: Vec<T>) -> Result<T, ClientError> {
    let answer = answers.into_iter().next();
    answer.ok_or_else(|| ClientError::Protocol("a response leaves out what was asked".to_owned()))
}

impl Client {
    /// A sibling that waits this long for each response.
    pub fn with_request_timeout(&self, request_timeout: Duration) -> Self {
        Self {
            request_timeout,
            ..self.sibling()
        }
    }

    /// A sibling that has time for a few attempts when a broker falls silent.
    pub fn impatient(&self) -> Self {
        self.with_request_timeout((self.timeout / 3).max(Duration::from_secs(1)))
    }

    /// Only a failure to get a response is retried.
    pub(super) fn ask_any<R: Request + Clone>(
        &mut self,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        self.retry(|client| {
            let address = client.any_broker()?;
            client.call(&address, |_| request.clone())
        })
    }

    /// Retries `attempt`, which gets the controller's address, and whether an earlier attempt may
    /// have made the change.
    pub(super) fn change<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self, &str, bool) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let mut is_repeat = false;
        self.retry(|client| {
            let mut metadata = client.metadata(&[])?;
            let controller = match metadata.brokers.remove(&metadata.controller) {
                Some(address) => address,
                None => client.any_broker()?,
            };
            attempt(client, &controller, std::mem::replace(&mut is_repeat, true))
        })
    }

    /// One broker's data directories, without their partitions. Asks once.
    pub fn log_dirs(&mut self, address: &str) -> Result<Vec<DescribeLogDirsResult>, ClientError> {
        let request = DescribeLogDirsRequest::default().with_topics(Some(Vec::new()));
        let response = self.call(address, |_| request)?;
        check(response.error_code, "describing data directories", None)?;
        Ok(response.results)
    }
}
