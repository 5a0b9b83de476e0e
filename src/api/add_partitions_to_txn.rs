//! AddPartitionsToTxn. Clients send versions up to 3. Later ones, which Kafka's brokers send each
//! other, name several transactions and may only ask whether partitions are in them.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::Context;
use super::transactions::{ask, error_code};
use crate::metadata::PartitionId;
use crate::txn::{Action, Answer, Producer};

const FENCED_FROM: i16 = 2;
const BATCHED_FROM: i16 = 4;

/// Transactions answered before the shard's other work gets a turn.
const TRANSACTIONS_PER_TURN: usize = 64;

pub(super) async fn handle(
    cx: Context,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let response = AddPartitionsToTxnResponse::default();
    if cx.version < BATCHED_FROM {
        let transaction = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        return response.with_results_by_topic_v3_and_below(answer(&cx, &transaction).await);
    }
    let mut results = Vec::new();
    for transaction in request.transactions {
        let result = AddPartitionsToTxnResult::default()
            .with_topic_results(answer(&cx, &transaction).await)
            .with_transactional_id(transaction.transactional_id);
        results.push(result);
        if results.len().is_multiple_of(TRANSACTIONS_PER_TURN) {
            cx.node.shard.io.yield_now().await;
        }
    }
    response.with_results_by_transaction(results)
}

async fn answer(
    cx: &Context,
    transaction: &AddPartitionsToTxnTransaction,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let mut errors = errors(cx, transaction).await.into_iter();
    let topics = transaction
        .topics
        .iter()
        .filter(|it| !it.partitions.is_empty());
    let topics = topics.map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(&mut errors)
            .map(|(index, error)| {
                let code = error.map_or(0, |error| error_code(error, cx.version >= FENCED_FROM));
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(*index)
                    .with_partition_error_code(code)
            });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    topics.collect()
}

/// For each partition, in the request's order. If one does not exist, none is added.
async fn errors(
    cx: &Context,
    transaction: &AddPartitionsToTxnTransaction,
) -> Vec<Option<ResponseError>> {
    let mut found = Vec::new();
    for asked in &transaction.topics {
        let route = cx.node.shard.route_by_name(&asked.name);
        found.extend(asked.partitions.iter().map(|&index| {
            let topic = &route.as_ref()?.topic;
            topic.partition(index).map(|_| PartitionId {
                topic: topic.id,
                index,
            })
        }));
    }
    let Some(partitions) = found.iter().copied().collect() else {
        let error = |found: &Option<PartitionId>| match found {
            Some(_) => Some(ResponseError::OperationNotAttempted),
            None => Some(ResponseError::UnknownTopicOrPartition),
        };
        return found.iter().map(error).collect();
    };
    let producer = Producer {
        id: transaction.producer_id.0,
        epoch: transaction.producer_epoch,
    };
    let bumps_epoch = cx.version >= BATCHED_FROM;
    let action = match transaction.verify_only {
        true => Action::Verify {
            producer,
            partitions,
        },
        false => Action::Add {
            producer,
            partitions,
            bumps_epoch,
        },
    };
    match ask(&cx.node, &transaction.transactional_id, action).await {
        Ok(Answer::Included(included)) => {
            let error = |is_in: bool| (!is_in).then_some(ResponseError::TransactionAbortable);
            included.into_iter().map(error).collect()
        }
        Ok(_) => unreachable!("a reply is of its request's kind"),
        Err(error) => vec![Some(error); found.len()],
    }
}
