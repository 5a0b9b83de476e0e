//! Creates topics on first use, when `auto.create.topics.enable` allows it.

use std::cell::Cell;

use kafka_protocol::ResponseError;

use super::Node;
use super::topics::{CONTROLLER_WAIT_MS, ask_controller};
use crate::config::Config;
use crate::controller::{Command, NewTopic, PARTITIONS_PER_REQUEST_MAX, Refusal};
use crate::metadata::TopicName;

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
            let internal = config.internal_topic(name);
            partitions_left -= internal.map_or(config.num_partitions, |it| it.num_partitions);
            partitions_left >= 0
        };
        let names: Vec<&str> = names
            .filter(|name| is_creatable(config, name))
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

/// Kafka's other internal topic belongs to a coordinator that this broker does not have.
fn is_creatable(config: &Config, name: &str) -> bool {
    config.internal_topic(name).is_some()
        || TopicName::new(name).is_ok_and(|name| !name.is_internal())
}
