//! How the controller's records are laid out in a store, as JSON:
//!
//! ```text
//! /cluster                     the format of all this, the cluster's id and its secret
//! /producer_ids                the first id never handed out
//! /brokers/records/ID          the broker's latest run
//! /topics/ID                   name, overrides and partition count, or the mark of deletion
//! /partitions/ID.CHUNK         leader, epochs and replicas of up to 64 partitions
//! /settings/SCOPE              the settings of the cluster, of a broker or of a group
//! /acls/N                      about 32 KiB of ACLs
//! /settings/client-DIGEST      a SCRAM user, or the quota of a user or a client id
//! ```
//!
//! A large change takes several commits, and any may be the last. So a topic's node is written
//! after its chunks and removed before them, and partitions past its count mean nothing.

mod acls;
mod adopt;
mod identity;
mod read;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::controller::{Deletion, Image, Record};
use crate::metadata::{ClusterId, Overrides, Scope, Topic, TopicId, TopicName};
use crate::store::{Fence, Node, Op, Store, StoreError, Version};
use acls::AclChunks;
pub use adopt::{AdoptError, adopt};
pub use identity::{Identity, establish, read_identity, roots};
pub use read::read_image;

const FORMAT: u32 = 1;

/// One change of an ISR rewrites its chunk, and a controller that takes over reads every chunk.
const PARTITIONS_PER_CHUNK: usize = 64;

const CLUSTER: &str = "/cluster";
const PRODUCER_IDS: &str = "/producer_ids";
const TOPICS: &str = "/topics";
const PARTITIONS: &str = "/partitions";
const SETTINGS: &str = "/settings";
const ACLS: &str = "/acls";
const CLIENT_SETTINGS: &str = "/settings/client-";
const BROKERS: &str = "/brokers";
const BROKER_RECORDS: &str = "/brokers/records";
/// Holds an ephemeral node for each running broker.
pub const BROKER_IDS: &str = "/brokers/ids";

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("it has format {0}, and this version reads only format {FORMAT}")]
    Format(u32),
    #[error(
        "it holds {0}, which Tailrace did not write (Apache Kafka has such a node); give zookeeper.connect a chroot of its own"
    )]
    Foreign(String),
    #[error(
        "cluster {0} is only partly copied into it; run `tailrace cluster adopt` again on that node"
    )]
    PartlyAdopted(ClusterId),
    #[error("{path} is damaged: {reason}")]
    Damaged { path: String, reason: String },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TopicNode {
    Live {
        name: TopicName,
        partitions: usize,
        overrides: Overrides,
    },
    Deleted(Deletion),
}

#[derive(Serialize, Deserialize)]
struct SettingsNode {
    scope: Scope,
    overrides: Overrides,
}

/// The one writer of a store, for as long as its fence stands.
pub struct Ledger {
    store: Rc<dyn Store>,
    fence: Fence,
    /// Of each node that exists once `pending` is written.
    versions: BTreeMap<String, Version>,
    topics: BTreeMap<TopicId, Topic>,
    /// Chunks in which `topics` is ahead of `pending`.
    changed: BTreeSet<(TopicId, usize)>,
    acls: AclChunks,
    pending: Vec<Op>,
}

impl Ledger {
    /// Only reads. What an interrupted commit left behind is swept up with the next.
    pub async fn load(store: Rc<dyn Store>, fence: Fence) -> Result<(Ledger, Image), LedgerError> {
        let stored = read::read(&*store).await?;
        let topics = stored.image.topics();
        let mut ledger = Ledger {
            store,
            fence,
            versions: stored.versions,
            topics: (topics.map(|topic| (topic.id, Topic::clone(topic)))).collect(),
            changed: BTreeSet::new(),
            acls: stored.acls,
            pending: Vec::new(),
        };
        for orphan in stored.orphans {
            ledger.remove(orphan);
        }
        Ok((ledger, stored.image))
    }

    /// Makes `records` durable, in order, except that a run of partition records, or of like ACLs,
    /// goes chunk by chunk. After a failure any prefix may be stored, and this ledger is of no more use.
    /// With no records, it still fails if another controller has taken over.
    pub async fn commit(&mut self, records: &[Record]) -> Result<(), StoreError> {
        for run in records.chunk_by(is_one_run_of_acls) {
            run.iter().for_each(|record| self.stage(record));
            for (path, data) in self.acls.take_changed() {
                match data {
                    Some(data) => self.put(path, data),
                    None => self.remove(path),
                }
            }
        }
        self.stage_changed_chunks();
        let ops = std::mem::take(&mut self.pending);
        match ops.is_empty() {
            true => self.fence.confirm(&*self.store).await,
            false => self.fence.write(&*self.store, ops).await,
        }
    }

    fn stage(&mut self, record: &Record) {
        if !matches!(record, Record::Partition(..)) {
            self.stage_changed_chunks();
        }
        match record {
            Record::Partition(id, state) => {
                let index = id.index as usize;
                self.topic(id.topic).partitions[index] = state.clone();
                (self.changed).insert((id.topic, index / PARTITIONS_PER_CHUNK));
            }
            Record::Topic(topic) => self.stage_topic(topic),
            Record::TopicSettings(id, overrides) => {
                self.topic(*id).overrides.clone_from(overrides);
                self.stage_topic_node(*id);
            }
            Record::Settings(scope, overrides) if overrides.is_empty() => {
                self.remove(settings_path(scope));
            }
            Record::Settings(scope, overrides) => {
                let node = SettingsNode {
                    scope: scope.clone(),
                    overrides: overrides.clone(),
                };
                self.put(settings_path(scope), encode(&node));
            }
            Record::Acl(acl) => self.acls.add(acl),
            Record::AclDeleted(acl) => self.acls.remove(acl),
            Record::ScramUser(name, user) => self.stage_client(name, record, user.is_empty()),
            Record::Quota(entity, quota) => self.stage_client(entity, record, quota.is_empty()),
            Record::Broker(broker) => {
                self.put(format!("{BROKER_RECORDS}/{}", broker.id), encode(broker));
            }
            Record::TopicDeleted(id, deletion) => {
                let mark = TopicNode::Deleted(deletion.clone());
                self.put(topic_path(*id), encode(&mark));
                let count = self.topics.remove(id).map_or(0, |old| old.partitions.len());
                for chunk in 0..count.div_ceil(PARTITIONS_PER_CHUNK) {
                    self.remove(chunk_path(*id, chunk));
                }
            }
            Record::TopicForgotten(id) => self.remove(topic_path(*id)),
            Record::ProducerIds { next } => self.put(PRODUCER_IDS.into(), encode(next)),
        }
    }

    /// The node holds the record as it is.
    fn stage_client(&mut self, key: &impl Serialize, record: &Record, is_gone: bool) {
        let digest = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(encode(key)));
        let path = format!("{CLIENT_SETTINGS}{digest}");
        match is_gone {
            true => self.remove(path),
            false => self.put(path, encode(record)),
        }
    }

    fn topic(&mut self, id: TopicId) -> &mut Topic {
        (self.topics.get_mut(&id)).expect("a topic comes before its changes")
    }

    fn stage_topic(&mut self, topic: &Topic) {
        let old = self.topics.insert(topic.id, topic.clone());
        let old = old.map(|old| old.partitions).unwrap_or_default();
        let mut old_chunks = old.chunks(PARTITIONS_PER_CHUNK);
        for (chunk, states) in topic.partitions.chunks(PARTITIONS_PER_CHUNK).enumerate() {
            if old_chunks.next() != Some(states) {
                self.put(chunk_path(topic.id, chunk), encode(&states));
            }
        }
        self.stage_topic_node(topic.id);
    }

    fn stage_topic_node(&mut self, id: TopicId) {
        let topic = self.topic(id);
        let node = TopicNode::Live {
            name: topic.name.clone(),
            partitions: topic.partitions.len(),
            overrides: topic.overrides.clone(),
        };
        self.put(topic_path(id), encode(&node));
    }

    fn stage_changed_chunks(&mut self) {
        for (id, chunk) in std::mem::take(&mut self.changed) {
            let states = self
                .topic(id)
                .partitions
                .chunks(PARTITIONS_PER_CHUNK)
                .nth(chunk);
            let data = encode(&states.expect("it holds a changed partition"));
            self.put(chunk_path(id, chunk), data);
        }
    }

    fn put(&mut self, path: String, data: Vec<u8>) {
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

    fn remove(&mut self, path: String) {
        let version = self.versions.remove(&path);
        self.pending
            .extend(version.map(|version| Op::Delete { path, version }));
    }
}

/// Whether the two may be stored in either order.
fn is_one_run_of_acls(a: &Record, b: &Record) -> bool {
    match (a, b) {
        (Record::Acl(a), Record::Acl(b)) | (Record::AclDeleted(a), Record::AclDeleted(b)) => {
            a.permission == b.permission
        }
        _ => false,
    }
}

fn topic_path(id: TopicId) -> String {
    format!("{TOPICS}/{id}")
}

fn chunk_path(id: TopicId, chunk: usize) -> String {
    format!("{PARTITIONS}/{id}.{chunk}")
}

fn settings_path(scope: &Scope) -> String {
    match scope {
        Scope::Cluster => format!("{SETTINGS}/cluster"),
        Scope::Broker(id) => format!("{SETTINGS}/broker-{id}"),
        // A group id may hold anything, and a node's name may not.
        Scope::Group(id) => {
            let digest = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(id.as_bytes()));
            format!("{SETTINGS}/group-{digest}")
        }
    }
}

fn damaged(path: &str, reason: impl ToString) -> LedgerError {
    LedgerError::Damaged {
        path: path.to_owned(),
        reason: reason.to_string(),
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("plain data always serializes")
}

fn decode<T: DeserializeOwned>(path: &str, node: &Node) -> Result<T, LedgerError> {
    serde_json::from_slice(&node.data).map_err(|error| damaged(path, error))
}
