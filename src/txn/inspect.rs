//! ListTransactions and DescribeTransactions. They show what the log holds.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_transactions_response::{self as described, TopicData};
use kafka_protocol::messages::{ListTransactionsRequest, list_transactions_response as listed};
use kafka_protocol::protocol::StrBytes;

use super::transaction::{State, Transaction};

/// By their numbers. A transaction is never seen in the last two, and a filter may name them.
const STATE_NAMES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

impl State {
    fn name(self) -> &'static str {
        STATE_NAMES[self as usize]
    }
}

/// The transactions that a ListTransactions asks for, but for its pattern.
pub struct Filter {
    states: Vec<State>,
    /// Empty for all.
    producer_ids: BTreeSet<i64>,
    started_before_ms: i64,
}

impl Filter {
    pub fn new(request: &ListTransactionsRequest, wall_ms: i64) -> Filter {
        let asked = &request.state_filters;
        let is_asked =
            |state: &State| asked.is_empty() || asked.iter().any(|it| it.as_str() == state.name());
        Filter {
            states: State::ALL.into_iter().filter(is_asked).collect(),
            producer_ids: request.producer_id_filters.iter().map(|id| id.0).collect(),
            started_before_ms: match request.duration_filter {
                ..0 => i64::MAX,
                duration_ms => wall_ms.saturating_sub(duration_ms),
            },
        }
    }

    pub fn unknown_states(request: &ListTransactionsRequest) -> Vec<StrBytes> {
        let asked = request.state_filters.iter();
        let unknown = asked.filter(|name| !STATE_NAMES.contains(&name.as_str()));
        BTreeSet::from_iter(unknown.cloned()).into_iter().collect()
    }
}

impl Transaction {
    pub(super) fn listed(
        &self,
        id: &StrBytes,
        filter: &Filter,
    ) -> Option<listed::TransactionState> {
        let is_asked = filter.states.contains(&self.state)
            && (filter.producer_ids.is_empty() || filter.producer_ids.contains(&self.producer.id))
            && self.started_ms < filter.started_before_ms;
        is_asked.then(|| {
            listed::TransactionState::default()
                .with_transactional_id(id.clone().into())
                .with_producer_id(self.producer.id.into())
                .with_transaction_state(self.state.name().into())
        })
    }

    /// Without its id.
    pub(super) fn described(&self) -> described::TransactionState {
        let topics = self.by_topic().map(|topic| {
            TopicData::default()
                .with_topic(StrBytes::from_string(topic[0].0.to_string()).into())
                .with_partitions(topic.iter().map(|(_, index)| *index).collect())
        });
        described::TransactionState::default()
            .with_transaction_state(self.state.name().into())
            .with_transaction_timeout_ms(self.timeout_ms)
            .with_transaction_start_time_ms(self.started_ms)
            .with_producer_id(self.producer.id.into())
            .with_producer_epoch(self.producer.epoch)
            .with_topics(topics.collect())
    }
}
