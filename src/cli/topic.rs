//! `tailrace topic`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{BrokerId, TopicName};
use serde_json::json;

use super::confirm::Consent;
use super::output::{Format, Report, Table, waiting, warn};
use super::remote::{Remote, find_topics, topic_names};
use super::text::counted;
use super::values;
use crate::client::{Client, ClientError, Edge, Metadata, NewTopic, topic_name};
use crate::metadata::TopicId;

const EXAMPLES: &str = "\
Examples:
  tailrace topic create orders --partitions 12 --config retention.ms=86400000
  tailrace topic describe orders
  tailrace topic alter orders --set max.message.bytes=4194304 --unset segment.ms
  tailrace topic add-partitions orders --total 24
  tailrace topic copy orders orders-wide --group billing
  tailrace topic delete orders";

/// DescribeConfigs' sources of a value, from code 1.
const SOURCES: [&str; 5] = ["topic", "broker", "cluster", "file", "default"];

/// The settings that decide which records a topic keeps.
const RETENTION_KEYS: [&str; 3] = ["retention.ms", "retention.bytes", "cleanup.policy"];

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Creates topics, and waits until they are served.
    Create(Create),
    /// Lists the topics.
    List {
        /// Include the brokers' own topics.
        #[arg(long)]
        internal: bool,
    },
    /// Shows a topic's partitions, replicas, offsets and settings.
    Describe {
        /// The topic's name.
        topic: String,
        /// Include the settings that the topic does not set itself.
        #[arg(long)]
        all_configs: bool,
    },
    /// Changes a topic's settings. It asks first if the change may delete records.
    Alter(Alter),
    /// Adds partitions. Keys then map to other partitions than before.
    AddPartitions(Grow),
    /// Spreads a range of a topic over an empty one, keeping each key's order. Run it again to resume.
    Copy(super::copy::Args),
    /// Deletes topics and all their records.
    Delete {
        /// The topics' names.
        #[arg(required = true, value_name = "TOPIC")]
        topics: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
struct Create {
    /// The topics' names.
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// Partitions of each topic [default: the cluster's num.partitions]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Copies of each partition [default: the cluster's default.replication.factor]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A setting of the topic. May be repeated.
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = values::setting)]
    config: Vec<(String, String)>,
    /// Leave a topic that exists as it is, and succeed.
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(clap::Args)]
struct Alter {
    /// The topic's name.
    topic: String,
    /// A setting to give the topic. May be repeated.
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::setting)]
    #[arg(required_unless_present = "unset")]
    set: Vec<(String, String)>,
    /// A setting to put back to its default. May be repeated.
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
struct Grow {
    /// The topic's name.
    topic: String,
    /// How many to add.
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    #[arg(required_unless_present = "total", conflicts_with = "total")]
    count: Option<i32>,
    /// How many the topic should have.
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    total: Option<i32>,
}

pub fn run(args: Args) -> Result<()> {
    let (client, format) = (&mut args.remote.connect()?, args.remote.format);
    match args.command {
        Command::Create(create) => create.run(client, format),
        Command::List { internal } => list(client, internal, format),
        Command::Describe { topic, all_configs } => describe(client, &topic, all_configs, format),
        Command::Alter(alter) => alter.run(client, format),
        Command::AddPartitions(grow) => grow.run(client, format),
        Command::Copy(copy) => copy.run(client, format),
        Command::Delete { topics, consent } => delete(client, &topics, consent, format),
    }
}

fn texts(names: &[TopicName]) -> Vec<&str> {
    names.iter().map(|name| name.as_str()).collect()
}

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}

/// Returns once the topics have at least `partitions`, and their leaders answer.
fn await_service(client: &mut Client, names: &[TopicName], partitions: usize) -> Result<()> {
    let served = client.retry(|client| {
        let (metadata, _) = client.list_offsets(names, Edge::Latest)?;
        let is_grown = metadata
            .topics
            .iter()
            .all(|it| it.leaders.len() >= partitions);
        let error = ResponseError::LeaderNotAvailable;
        let (subject, message) = ("waiting for the new partitions".to_owned(), None);
        is_grown.then_some(()).ok_or(ClientError::Refused {
            subject,
            error,
            message,
        })
    });
    match served {
        // The right to create a topic does not include the right to look at it.
        Err(error) if error.code() == Some(ResponseError::TopicAuthorizationFailed) => Ok(()),
        served => served.context("the partitions were created, but are not served yet"),
    }
}

impl Create {
    fn run(self, client: &mut Client, format: Format) -> Result<()> {
        let mut names = topic_names(&self.topics);
        let new = NewTopic {
            partitions: self.partitions.unwrap_or(-1),
            replication_factor: self.replication_factor,
            configs: self.config,
        };
        let progress = waiting("creating");
        let existing = client.request_topics(&names, &new)?;
        names.retain(|name| !existing.contains(name));
        await_service(client, &names, 1)?;
        drop(progress);
        let (created, existing) = (texts(&names), texts(&existing));
        let were_created = match created.is_empty() {
            true => "nothing".to_owned(),
            false => created.join(", "),
        };
        ensure!(
            existing.is_empty() || self.if_not_exists,
            "topic {} already exists; created {were_created}",
            existing.join(", ")
        );
        let sentence = format!("Created {were_created}.");
        Ok(format.done(&sentence, json!({"created": created, "existing": existing}))?)
    }
}

pub fn replication_factor(topic: &MetadataResponseTopic) -> Option<usize> {
    // A partition that is being moved has more for a while.
    topic
        .partitions
        .iter()
        .map(|it| it.replica_nodes.len())
        .min()
}

fn list(client: &mut Client, with_internal: bool, format: Format) -> Result<()> {
    let mut topics = client.retry(|client| client.overview(None))?.topics;
    topics.retain(|topic| with_internal || !topic.is_internal);
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    let mut table = Table::new(&["name", "partitions", "replicas"]);
    for topic in &topics {
        let name = topic.name.as_ref().map(|name| name.as_str());
        table.row(json!([
            name,
            topic.partitions.len(),
            replication_factor(topic)
        ]));
    }
    Ok(table.print(format)?)
}

fn describe(client: &mut Client, name: &str, all_configs: bool, format: Format) -> Result<()> {
    let name = topic_name(name);
    let mut response = find_topics(client, std::slice::from_ref(&name))?;
    let metadata = Metadata::of(&response);
    let mut quick = client.impatient();
    let [starts, ends] =
        [Edge::Earliest, Edge::Latest].map(|it| quick.known_offsets(&metadata, it));
    let topic = &mut response.topics[0];
    topic.partitions.sort_by_key(|it| it.partition_index);
    let mut partitions = Table::new(&[
        "partition",
        "leader",
        "epoch",
        "replicas",
        "in_sync",
        "start_offset",
        "end_offset",
    ]);
    for partition in &topic.partitions {
        let key = (name.clone(), partition.partition_index);
        partitions.row(json!([
            key.1,
            Some(partition.leader_id.0).filter(|id| *id >= 0),
            partition.leader_epoch,
            ids(&partition.replica_nodes),
            ids(&partition.isr_nodes),
            starts.get(&key),
            ends.get(&key),
        ]));
    }
    let mut configs = Table::new(&["key", "value", "source"]);
    let settings = match client.configs(&name) {
        Err(error) if error.code() == Some(ResponseError::TopicAuthorizationFailed) => {
            warn(&error.to_string());
            Vec::new()
        }
        settings => settings?,
    };
    for setting in settings {
        let source = SOURCES.get((setting.config_source as usize).wrapping_sub(1));
        if all_configs || source == SOURCES.first() {
            configs.row(json!([
                setting.name.as_str(),
                setting.value.as_deref(),
                source
            ]));
        }
    }
    let report = Report::default()
        .field("name", json!(name.as_str()))
        .field("id", json!(TopicId(topic.topic_id).to_string()))
        .field("internal", json!(topic.is_internal))
        .field("replicas", json!(replication_factor(topic)))
        .table("partitions", partitions)
        .table("configs", configs);
    Ok(report.print(format)?)
}

impl Alter {
    fn run(self, client: &mut Client, format: Format) -> Result<()> {
        let name = topic_name(&self.topic);
        find_topics(client, std::slice::from_ref(&name))?;
        let set = (self.set.iter()).map(|(key, value)| (key.as_str(), Some(value.as_str())));
        let changes = Vec::from_iter(set.chain(self.unset.iter().map(|key| (key.as_str(), None))));
        let settings = client.configs(&name)?;
        for &(key, new) in &changes {
            let old = settings.iter().find(|it| it.name.as_str() == key);
            // A broker lets a mistyped key be unset, and nothing would tell of the mistake.
            if old.is_none() && new.is_none() {
                bail!("topic {} has no setting {key:?}", self.topic);
            }
            let old = old.and_then(|it| it.value.as_deref()).unwrap_or_default();
            if RETENTION_KEYS.contains(&key) && !keeps_as_much(old, new) {
                let (topic, new) = (&self.topic, new.unwrap_or("its default"));
                self.consent.ask(&format!(
                    "change {key} of topic {topic} from {old} to {new}, which may delete records"
                ))?;
            }
        }
        client.alter_configs(&name, &changes)?;
        let sentence = format!(
            "Changed {} of topic {}.",
            counted(changes.len(), "setting"),
            self.topic
        );
        let changes = BTreeMap::from_iter(changes);
        Ok(format.done(&sentence, json!({"topic": self.topic, "configs": changes}))?)
    }
}

/// Whether a setting of retention surely deletes no more with its new value. -1 is no limit.
fn keeps_as_much(old: &str, new: Option<&str>) -> bool {
    let limit = |text: &str| text.parse().ok().map(i64::cast_unsigned);
    new.is_some_and(|new| new == old || limit(old).zip(limit(new)).is_some_and(|it| it.0 <= it.1))
}

impl Grow {
    fn run(self, client: &mut Client, format: Format) -> Result<()> {
        let names = [topic_name(&self.topic)];
        let had = find_topics(client, &names)?.topics[0].partitions.len();
        let added = self.count.unwrap_or(0);
        let total = self.total.unwrap_or((had as i32).saturating_add(added));
        ensure!(
            total as usize > had,
            "topic {} already has {}, and none can be removed",
            self.topic,
            counted(had, "partition")
        );
        let progress = waiting("adding partitions");
        client.grow_topic(&names[0], total)?;
        await_service(client, &names, total as usize)?;
        drop(progress);
        let sentence = format!("Topic {} now has {total} partitions.", self.topic);
        Ok(format.done(&sentence, json!({"topic": self.topic, "partitions": total}))?)
    }
}

fn delete(client: &mut Client, topics: &[String], consent: Consent, format: Format) -> Result<()> {
    let names = topic_names(topics);
    find_topics(client, &names)?;
    let listed = texts(&names).join(", ");
    let count = counted(names.len(), "topic");
    consent.ask(&format!("delete {count} ({listed}) and every record there"))?;
    let progress = waiting("deleting");
    client.delete_topics(&names)?;
    drop(progress);
    Ok(format.done(
        &format!("Deleted {listed}."),
        json!({"deleted": texts(&names)}),
    )?)
}
