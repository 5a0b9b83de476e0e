//! CreatePartitions. Replies once the partitions are stored and this broker knows them.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse, TopicName};

use super::Context;
use super::topics::{
    TOPICS_MAX, ask_controller, check_partition_count, read_brokers, split_repeated, wire_error,
};
use crate::controller::{Command, NewPartitions, Refusal};

pub(super) async fn handle(
    cx: Context,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let results = grow(&cx, &request).await.unwrap_or_else(|refusal| {
        let topics = request.topics.iter().take(TOPICS_MAX);
        topics
            .map(|topic| result(&topic.name, Err(refusal.clone())))
            .collect()
    });
    CreatePartitionsResponse::default().with_results(results)
}

async fn grow(
    cx: &Context,
    request: &CreatePartitionsRequest,
) -> Result<Vec<CreatePartitionsTopicResult>, Refusal> {
    let assigned = |topic: &CreatePartitionsTopic| topic.assignments.as_ref().map_or(0, Vec::len);
    check_partition_count(request.topics.iter().map(assigned))?;
    let (single, repeated) = split_repeated(request.topics.iter(), |topic| topic.name.clone());
    let command = Command::CreatePartitions {
        topics: single.iter().copied().map(new_partitions).collect(),
        validate_only: request.validate_only,
    };
    let decided = ask_controller(&cx.node, request.timeout_ms, command)
        .await?
        .into_topics()?;
    let repeated = (repeated.iter())
        .map(|topic| result(&topic.name, Err(Refusal::invalid("Duplicate topic name."))));
    let single =
        (single.iter().zip(decided)).map(|(topic, decided)| result(&topic.name, decided.map(drop)));
    Ok(repeated.chain(single).collect())
}

fn new_partitions(asked: &CreatePartitionsTopic) -> NewPartitions {
    let assignments = asked.assignments.as_ref().map(|assignments| {
        assignments
            .iter()
            .map(|assignment| read_brokers(&assignment.broker_ids))
            .collect()
    });
    NewPartitions {
        topic: asked.name.to_string(),
        count: asked.count,
        assignments,
    }
}

fn result(name: &TopicName, result: Result<(), Refusal>) -> CreatePartitionsTopicResult {
    let (code, message) = wire_error(result);
    CreatePartitionsTopicResult::default()
        .with_name(name.clone())
        .with_error_code(code)
        .with_error_message(message)
}
