//! A copy's range and progress, and the topic that stores them.
//!
//! Each record there is a whole state, with a step number. The first record of a step wins, so of
//! two runs that try the same step, only one goes on.

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::client::{
    Client, Edge, Event, Fetcher, Isolation, NewTopic, Producer, Producing, now_ms, topic_name,
};
use crate::records::{Compression, Decoder};

pub const VERSION: u32 = 1;

/// Only the newest records matter, but they must never expire.
const SETTINGS: [(&str, &str); 4] = [
    ("cleanup.policy", "delete"),
    ("retention.ms", "-1"),
    ("retention.bytes", "4194304"),
    ("segment.bytes", "4194304"),
];

#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    pub version: u32,
    pub step: u64,
    /// The run that stored it.
    pub run: Uuid,
    pub source: String,
    pub source_id: Uuid,
    pub target_id: Uuid,
    /// The options that chose the range, as they were typed.
    pub options: String,
    /// The id and epoch under which every run writes.
    pub producer: (i64, i16),
    /// By source partition.
    pub spans: Vec<Span>,
    /// The target's ends, and the records that it had got, before the round.
    pub target_offsets: Vec<i64>,
    pub copied: u64,
    /// Of the round's records.
    pub count: u64,
    pub digest: u64,
}

/// The copy covers `start..end`. All before `from` is in the target, and `from..to` is the round
/// that may be there in part.
#[derive(Clone, Serialize, Deserialize)]
pub struct Span {
    pub start: i64,
    pub from: i64,
    pub to: i64,
    pub end: i64,
    /// The leader's, when the range was chosen.
    pub epoch: i32,
}

impl State {
    pub fn offsets_left(&self) -> u64 {
        self.spans.iter().map(|it| (it.end - it.from) as u64).sum()
    }

    pub fn offsets(&self) -> u64 {
        self.spans.iter().map(|it| (it.end - it.start) as u64).sum()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("another run of this copy is under way, so this one stops")]
pub struct Overtaken;

pub struct Store {
    client: Client,
    name: TopicName,
    fetcher: Fetcher,
    producer: Option<Producer<'static>>,
    read_to: i64,
    run: Uuid,
    newest: Option<State>,
}

pub fn topic_of(target: &str) -> TopicName {
    topic_name(&format!("_copy-{target}"))
}

impl Store {
    /// `None` if the topic does not exist.
    pub fn find(client: &mut Client, name: &TopicName) -> Result<Option<Self>> {
        let response = client.retry(|client| client.overview(Some(std::slice::from_ref(name))))?;
        let code = response.topics.first().map(|it| it.error_code);
        let exists = code != Some(ResponseError::UnknownTopicOrPartition.code());
        exists.then(|| Self::open(client, name)).transpose()
    }

    pub fn create(client: &mut Client, name: &TopicName, replicas: Option<usize>) -> Result<Self> {
        let new = NewTopic {
            partitions: 1,
            replication_factor: replicas.map(|count| count as i16),
            configs: SETTINGS
                .map(|(key, value)| (key.into(), value.into()))
                .into(),
        };
        client.create_topics(std::slice::from_ref(name), &new)?;
        Self::open(client, name)
    }

    fn open(client: &mut Client, name: &TopicName) -> Result<Self> {
        let (metadata, starts) = client.list_offsets(std::slice::from_ref(name), Edge::Earliest)?;
        let mut store = Self {
            client: client.impatient(),
            name: name.clone(),
            fetcher: Fetcher::new(client, metadata, Isolation::Uncommitted),
            producer: None,
            read_to: starts[0][0],
            run: Uuid::new_v4(),
            newest: None,
        };
        store.catch_up()?;
        Ok(store)
    }

    pub fn newest(&self) -> Option<&State> {
        self.newest.as_ref()
    }

    /// Stores the next step, unless another run has.
    pub fn advance(&mut self, state: &mut State) -> Result<()> {
        (state.step, state.run) = (state.step + 1, self.run);
        let producer = match &mut self.producer {
            Some(producer) => producer,
            None => {
                let how = Producing {
                    compression: Compression::Zstd,
                    headers: &[],
                    partition: Some(0),
                };
                let metadata = self.fetcher.metadata().clone();
                (self.producer).insert(Producer::new(&mut self.client, metadata, how)?)
            }
        };
        producer.push(now_ms(), None, Some(&serde_json::to_vec(state)?))?;
        producer.flush()?;
        self.require_newest(state)
    }

    pub fn require_newest(&mut self, state: &State) -> Result<()> {
        self.catch_up()?;
        ensure!(
            self.newest().map(|it| (it.step, it.run)) == Some((state.step, state.run)),
            Overtaken
        );
        Ok(())
    }

    fn catch_up(&mut self) -> Result<()> {
        let names = std::slice::from_ref(&self.name);
        let end = self.client.list_offsets(names, Edge::Latest)?.1[0][0];
        self.fetcher.add((self.name.clone(), 0), self.read_to, end);
        while !self.fetcher.is_done() {
            for event in self.fetcher.poll()? {
                let Event::Records(fetched) = event else {
                    continue;
                };
                fetched.read(&mut Decoder::new(), |record| {
                    let state = serde_json::from_slice::<State>(record.value.unwrap_or_default());
                    let state = state.ok().filter(|it| it.version == VERSION);
                    let state = state.with_context(|| {
                        format!(
                            "topic {} holds other data than a copy's progress",
                            self.name.0
                        )
                    })?;
                    if self.newest.as_ref().is_none_or(|it| state.step > it.step) {
                        self.newest = Some(state);
                    }
                    anyhow::Ok(true)
                })?;
            }
        }
        self.read_to = end;
        Ok(())
    }
}
