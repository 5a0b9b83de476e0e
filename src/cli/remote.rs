//! The options of every command that talks to a cluster, and finding the topics that it names.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{MetadataResponse, TopicName};

use super::command_config::CommandConfig;
use super::output::Format;
use super::values;
use crate::client::{
    Client, Connector, Metadata, RETRY_BACKOFF, Topic, TopicPartition, topic_name,
};

/// How long a broker has to show that it is there at all.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A broker may hear of a new topic a moment after its leaders do.
const LOOKS_FOR_A_TOPIC: usize = 4;

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Remote {
    /// Brokers to start from, separated by commas [default: 127.0.0.1:9092]
    #[arg(
        short,
        long,
        global = true,
        value_name = "HOST:PORT",
        alias = "bootstrap-server"
    )]
    #[arg(value_delimiter = ',', value_parser = values::address)]
    bootstrap: Vec<String>,
    #[command(flatten)]
    command_config: CommandConfig,
    /// How long to keep trying a request [default: 30]
    #[arg(long, global = true, value_name = "SECONDS")]
    #[arg(value_parser = |text: &str| values::seconds(text, 1.0))]
    timeout: Option<Duration>,
    #[command(flatten)]
    pub format: Format,
}

/// A cluster that has not been contacted yet.
pub struct Target {
    connector: Connector,
    bootstrap: Vec<String>,
    pub timeout: Duration,
}

impl Remote {
    pub fn target(&self) -> Result<Target> {
        let connector = self.command_config.connector()?;
        let timeout = self.timeout.or(connector.config().api_timeout);
        Ok(Target {
            bootstrap: connector.bootstrap(&self.bootstrap),
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            connector,
        })
    }

    pub fn connect(&self) -> Result<Client> {
        let target = self.target()?;
        let request_timeout = target.connector.config().request_timeout;
        let client = target.greet()?;
        Ok(client.with_request_timeout(request_timeout.unwrap_or(target.timeout)))
    }
}

impl Target {
    /// A client that soon gives up on a silent broker.
    pub fn greet(&self) -> Result<Client> {
        let greeting = GREETING_TIMEOUT.min(self.timeout);
        Client::connect(
            self.connector.clone(),
            &self.bootstrap,
            self.timeout,
            greeting,
        )
        .context("cannot connect to a broker")
    }
}

/// Sorted, and each once.
pub fn topic_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<TopicName> {
    let names = BTreeSet::from_iter(names);
    names.into_iter().map(|name| topic_name(name)).collect()
}

/// The metadata of these topics. One that does not exist is an error, and is never created.
pub fn find_topics(client: &mut Client, names: &[TopicName]) -> Result<MetadataResponse> {
    let mut looks = 0;
    loop {
        let response = client.retry(|client| client.overview(Some(names)))?;
        let Some((name, error)) = response.topics.iter().find_map(|topic| {
            let name = topic.name.as_ref().map_or("", |name| name.as_str());
            Some((name, ResponseError::try_from_code(topic.error_code)?))
        }) else {
            let complete = Metadata::of(&response).topics.len() == names.len();
            ensure!(
                complete,
                "the broker's metadata leaves out a topic or a partition"
            );
            return Ok(response);
        };
        looks += 1;
        match error {
            _ if error.is_retriable() && looks < LOOKS_FOR_A_TOPIC => thread::sleep(RETRY_BACKOFF),
            ResponseError::UnknownTopicOrPartition => {
                bail!("topic {name:?} does not exist; see `tailrace topic list`")
            }
            ResponseError::InvalidTopicException => bail!("{name:?} cannot be a topic's name"),
            _ => bail!("topic {name}: {error}"),
        }
    }
}

/// The partitions of a topic that are `wanted`, or all if none is named.
pub fn choose_partitions(topic: &Topic, wanted: &[i32]) -> Result<Vec<TopicPartition>> {
    let count = topic.leaders.len() as i32;
    if let Some(index) = wanted.iter().find(|index| !(0..count).contains(index)) {
        bail!(
            "topic {} has no partition {index}; its last is {}",
            topic.name.0,
            count - 1
        );
    }
    let is_wanted = |(_, index): &TopicPartition| wanted.is_empty() || wanted.contains(index);
    Ok(topic.partitions().filter(is_wanted).collect())
}
