//! How the controller's records are laid out in a store, as JSON:
//!
//! ```text
//! /cluster                     the format of all this, and the cluster id
//! /producer_ids                the first id never handed out
//! /topics/ID                   name, overrides and partition count, or the mark of deletion
//! /partitions/ID.CHUNK         leader, epoch and replicas of up to 256 partitions
//! ```
//!
//! A large change takes several commits, and any may be the last. So a topic's node is written
//! after its chunks and removed before them, and chunks with no topic are swept up later.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::controller::{Image, Record};
use crate::metadata::{ClusterId, PartitionState, Topic, TopicId, TopicName, Versioned};
use crate::store::{Fence, Node, Op, Store, StoreError, Version};

const FORMAT: u32 = 1;
const PARTITIONS_PER_CHUNK: usize = 256;

const CLUSTER: &str = "/cluster";
const PRODUCER_IDS: &str = "/producer_ids";
const TOPICS: &str = "/topics";
const PARTITIONS: &str = "/partitions";

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("it has format {0}, and this version reads only format {FORMAT}")]
    Format(u32),
    #[error("it belongs to cluster {found}, but the data directories belong to cluster {expected}")]
    OtherCluster {
        found: ClusterId,
        expected: ClusterId,
    },
    #[error("{path} is damaged: {reason}")]
    Damaged { path: String, reason: String },
}

#[derive(Serialize, Deserialize)]
struct ClusterNode {
    format: u32,
    id: ClusterId,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
enum TopicNode {
    Live {
        name: String,
        partitions: usize,
        overrides: BTreeMap<String, String>,
    },
    Deleted,
}

pub(super) struct Ledger {
    store: Box<dyn Store>,
    cluster_id: ClusterId,
    /// Claimed by the first write, so that loading needs no free disk.
    fence: Option<Fence>,
    /// Of each node that exists once `pending` is written.
    versions: BTreeMap<String, Version>,
    pending: Vec<Op>,
}

impl Ledger {
    pub fn new(store: Box<dyn Store>, cluster_id: ClusterId) -> Ledger {
        Ledger {
            store,
            cluster_id,
            fence: None,
            versions: BTreeMap::new(),
            pending: Vec::new(),
        }
    }

    /// Reads the whole image. Must succeed before the first `commit`, and after one that failed.
    pub fn load(&mut self) -> Result<Image, LedgerError> {
        self.versions.clear();
        self.pending.clear();
        let mut image = Image::default();
        self.load_cluster()?;
        if let Some(next) = self.read(PRODUCER_IDS)? {
            image.apply(&Record::ProducerIds { next });
        }
        let mut chunks = self.read_children(PARTITIONS)?;
        for (path, node) in self.read_children(TOPICS)? {
            image.apply(&decode_topic(&path, &node, &mut chunks)?);
        }
        for orphan in chunks.into_keys() {
            self.remove(orphan);
        }
        Ok(image)
    }

    fn load_cluster(&mut self) -> Result<(), LedgerError> {
        let expected = self.cluster_id;
        if let Some(Versioned { format }) = self.read(CLUSTER)?
            && format != FORMAT
        {
            return Err(LedgerError::Format(format));
        }
        match self.read(CLUSTER)? {
            Some(ClusterNode { id: found, .. }) if found != expected => {
                return Err(LedgerError::OtherCluster { found, expected });
            }
            Some(_) => {}
            None => self.put(
                CLUSTER.into(),
                &ClusterNode {
                    format: FORMAT,
                    id: expected,
                },
            ),
        }
        for parent in [TOPICS, PARTITIONS] {
            if self.read::<()>(parent)?.is_none() {
                self.put(parent.into(), &());
            }
        }
        Ok(())
    }

    fn read<T: DeserializeOwned>(&mut self, path: &str) -> Result<Option<T>, LedgerError> {
        let Some(node) = self.store.get(path)? else {
            return Ok(None);
        };
        self.versions.insert(path.to_owned(), node.version);
        decode(path, &node).map(Some)
    }

    /// By whole path.
    fn read_children(&mut self, parent: &str) -> Result<BTreeMap<String, Node>, StoreError> {
        let mut nodes = BTreeMap::new();
        for (name, node) in self.store.children(parent)? {
            let path = format!("{parent}/{name}");
            self.versions.insert(path.clone(), node.version);
            nodes.insert(path, node);
        }
        Ok(nodes)
    }

    /// Makes `records` durable, along with any repairs that `load` found to be due.
    pub fn commit(&mut self, records: &[Record]) -> Result<(), StoreError> {
        for record in records {
            self.stage(record);
        }
        if self.pending.is_empty() {
            return Ok(());
        }
        let fence = match &self.fence {
            Some(fence) => fence,
            None => self.fence.insert(Fence::claim(&mut *self.store)?),
        };
        fence.write(&mut *self.store, std::mem::take(&mut self.pending))
    }

    fn stage(&mut self, record: &Record) {
        match record {
            Record::Topic(topic) => {
                for (chunk, partitions) in topic.partitions.chunks(PARTITIONS_PER_CHUNK).enumerate()
                {
                    self.put(chunk_path(topic.id, chunk), &partitions);
                }
                let node = TopicNode::Live {
                    name: topic.name.to_string(),
                    partitions: topic.partitions.len(),
                    overrides: topic.overrides.clone(),
                };
                self.put(topic_path(topic.id), &node);
            }
            Record::TopicDeleted(id) => {
                self.put(topic_path(*id), &TopicNode::Deleted);
                let mut chunk = 0;
                while self.remove(chunk_path(*id, chunk)) {
                    chunk += 1;
                }
            }
            Record::TopicForgotten(id) => {
                self.remove(topic_path(*id));
            }
            Record::ProducerIds { next } => self.put(PRODUCER_IDS.into(), next),
        }
    }

    fn put(&mut self, path: String, value: &impl Serialize) {
        let data = serde_json::to_vec(value).expect("plain data always serializes");
        let old = self.versions.get(&path).copied();
        self.versions
            .insert(path.clone(), old.map_or(0, |version| version + 1));
        self.pending.push(match old {
            Some(version) => Op::Set {
                path,
                data,
                version,
            },
            None => Op::Create { path, data },
        });
    }

    /// Whether the node existed.
    fn remove(&mut self, path: String) -> bool {
        let version = self.versions.remove(&path);
        self.pending
            .extend(version.map(|version| Op::Delete { path, version }));
        version.is_some()
    }
}

fn topic_path(id: TopicId) -> String {
    format!("{TOPICS}/{id}")
}

fn chunk_path(id: TopicId, chunk: usize) -> String {
    format!("{PARTITIONS}/{id}.{chunk}")
}

fn damaged(path: &str, reason: impl ToString) -> LedgerError {
    LedgerError::Damaged {
        path: path.to_owned(),
        reason: reason.to_string(),
    }
}

fn decode<T: DeserializeOwned>(path: &str, node: &Node) -> Result<T, LedgerError> {
    serde_json::from_slice(&node.data).map_err(|error| damaged(path, error))
}

/// Takes the topic's chunks out of `chunks`.
fn decode_topic(
    path: &str,
    node: &Node,
    chunks: &mut BTreeMap<String, Node>,
) -> Result<Record, LedgerError> {
    let id = path[TOPICS.len() + 1..]
        .parse()
        .map_err(|error| damaged(path, error))?;
    let TopicNode::Live {
        name,
        partitions: count,
        overrides,
    } = decode(path, node)?
    else {
        return Ok(Record::TopicDeleted(id));
    };
    let name = TopicName::new(&name).map_err(|error| damaged(path, error))?;
    let mut partitions: Vec<PartitionState> = Vec::new();
    for chunk in 0..count.div_ceil(PARTITIONS_PER_CHUNK) {
        let path = chunk_path(id, chunk);
        let node = chunks
            .remove(&path)
            .ok_or_else(|| damaged(&path, "it is missing"))?;
        partitions.extend(decode::<Vec<_>>(&path, &node)?);
    }
    if partitions.len() != count {
        return Err(damaged(
            path,
            format!("{} of {count} partitions are stored", partitions.len()),
        ));
    }
    Ok(Record::Topic(Arc::new(Topic {
        name,
        id,
        partitions,
        overrides,
    })))
}
