//! Creates topics on first use, when `auto.create.topics.enable` allows it.

use std::cell::Cell;

use kafka_protocol::ResponseError;

use super::Node;
use super::topics::{CONTROLLER_WAIT_MS, ask_controller};
use crate::controller::{Command, NewTopic, PARTITIONS_PER_REQUEST_MAX, Refusal};
use crate::metadata::{OFFSETS_TOPIC, TopicName};

/// Clients ask again many times a second for a topic that cannot be created.
const WARNING_INTERVAL_MS: u64 = 60_000;

#[derive(Default)]
pub(super) struct AutoCreator {
    warned_at_ms: Cell<i64>,
}

impl AutoCreator {
    /// Returns once every shard knows the new topics. Names beyond what one request may create
    /// are left for the client's next try.
    pub(super) async fn create(&self, node: &Node, names: impl Iterator<Item = &str>) {
        let config = &node.shard.config;
        if !config.auto_create_topics {
            return;
        }
        let mut partitions_left = PARTITIONS_PER_REQUEST_MAX as i32;
        let fits = |name: &&str| {
            partitions_left -= match *name {
                OFFSETS_TOPIC => config.offsets_topic.num_partitions,
                _ => config.num_partitions,
            };
            partitions_left >= 0
        };
        let names: Vec<&str> = names
            .filter(|name| is_creatable(name))
            .take_while(fits)
            .collect();
        if names.is_empty() {
            return;
        }
        // The control thread reports its own failures.
        let results = ensure_topics(node, &names).await.unwrap_or_default();
        for (name, result) in names.iter().zip(results) {
            if let Err(refusal) = result {
                self.warn(node.shard.io.wall_ms(), name, &refusal);
            }
        }
    }

    /// The log is the only place for the reason: a Metadata response cannot carry one.
    fn warn(&self, now_ms: i64, name: &str, error: &Refusal) {
        if now_ms.abs_diff(self.warned_at_ms.get()) >= WARNING_INTERVAL_MS {
            self.warned_at_ms.set(now_ms);
            tracing::warn!("cannot create topic {name} on first use: {error}");
        }
    }
}

/// Creates, with the broker's defaults, those of the topics that do not exist.
pub(super) async fn ensure_topics(
    node: &Node,
    names: &[&str],
) -> Result<Vec<Result<(), Refusal>>, Refusal> {
    let command = Command::CreateTopics {
        topics: names.iter().copied().map(NewTopic::named).collect(),
        validate_only: false,
    };
    let reply = ask_controller(node, CONTROLLER_WAIT_MS, command).await?;
    let results = reply.into_topics()?.into_iter().map(|result| match result {
        Err(refusal) if !refusal.is(ResponseError::TopicAlreadyExists) => Err(refusal),
        _ => Ok(()),
    });
    Ok(results.collect())
}

/// Kafka's other internal topics belong to coordinators that this broker does not have.
fn is_creatable(name: &str) -> bool {
    name == OFFSETS_TOPIC || TopicName::new(name).is_ok_and(|name| !name.is_internal())
}
