//! Transactional ids and their transactions, for one partition of `__transaction_state`.
//!
//! [`Transactions`] is a pure state machine: requests, the time, finished appends and delivered
//! markers go in, and replies, records and markers to deliver come out. An id has one record in
//! flight at most, and changes only once that has committed. Its other requests wait meanwhile.

mod inspect;
pub mod limits;
mod record;
mod table;
#[cfg(test)]
mod tests;
mod transaction;

use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::protocol::StrBytes;

pub use inspect::Filter;
pub use record::Append;
pub use table::{Delivery, Transactions};

use crate::config::TransactionConfig;
use crate::metadata::{PartitionId, TopicName};

pub type Effects = crate::group::Effects<Reply, Append>;

/// The world outside, at the moment of an event.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub now: Instant,
    pub wall_ms: i64,
    /// The name of a partition's topic, if the partition exists.
    pub name_of: &'a dyn Fn(PartitionId) -> Option<TopicName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub transactional_id: StrBytes,
    pub action: Action,
    /// A producer id that was never used. It is given once [`Answer::NeedsId`] has asked for it.
    pub fresh_id: Option<i64>,
}

/// `bumps_epoch` stands for transaction version 2.
#[derive(Clone, Debug)]
pub enum Action {
    Init {
        timeout_ms: i32,
        /// Given by a producer that goes on, and not by one that takes over.
        current: Option<Producer>,
    },
    Add {
        producer: Producer,
        partitions: Vec<PartitionId>,
        bumps_epoch: bool,
    },
    Verify {
        producer: Producer,
        partitions: Vec<PartitionId>,
    },
    End {
        producer: Producer,
        is_commit: bool,
        bumps_epoch: bool,
    },
    Describe,
}

pub type Reply = Result<Answer, ResponseError>;

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// What the client is to use from now on.
    Producer(Producer),
    /// Whether each partition that was named is in the transaction.
    Included(Vec<bool>),
    Described(Box<TransactionState>),
    /// Nothing has changed. Ask again with a `fresh_id`.
    NeedsId,
}

impl Request {
    pub fn new(transactional_id: StrBytes, action: Action) -> Request {
        Request {
            transactional_id,
            action,
            fresh_id: None,
        }
    }

    /// The checks that any broker makes, whether or not it is the coordinator.
    pub fn check(&self, config: &TransactionConfig) -> Result<(), ResponseError> {
        if !(1..=limits::ID_BYTES_MAX).contains(&self.transactional_id.len()) {
            return Err(ResponseError::InvalidRequest);
        }
        match self.action {
            Action::Init { timeout_ms, .. }
                if !(1..=config.max_timeout_ms).contains(&timeout_ms) =>
            {
                Err(ResponseError::InvalidTransactionTimeout)
            }
            Action::Add { ref partitions, .. } | Action::Verify { ref partitions, .. }
                if partitions.len() > limits::PARTITIONS_MAX =>
            {
                Err(ResponseError::PolicyViolation)
            }
            _ => Ok(()),
        }
    }
}
