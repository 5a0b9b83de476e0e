//! What any broker may ask of the controller on behalf of a client, and the replies.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::{
    Alteration, Controller, Edit, Election, NewPartitions, NewTopic, PARTITIONS_PER_REQUEST_MAX,
    QuotaChange, Refusal, Resource, TopicRef, UserChange,
};
use crate::config::Config;
use crate::metadata::{
    Acl, AclFilter, BrokerId, CLIENT_NAME_BYTES_MAX, Scope, ScramUser, Topic, TopicId, TopicName,
};

/// About what one topic, partition or setting takes in memory, besides its text.
const ITEM_BYTES: usize = 256;
/// The most that a change of one user or one quota takes.
const CLIENT_CHANGE_BYTES: usize = ITEM_BYTES + 2 * CLIENT_NAME_BYTES_MAX;

/// Topics by name, each with a value for some of its partitions.
pub type ByTopic<T> = Vec<(String, Vec<(i32, T)>)>;

pub type PartitionResults = ByTopic<Result<(), Refusal>>;
pub type TopicResult = Result<TopicSummary, Refusal>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    CreateTopics {
        topics: Vec<NewTopic>,
        validate_only: bool,
    },
    DeleteTopics(Vec<TopicRef>),
    CreatePartitions {
        topics: Vec<NewPartitions>,
        validate_only: bool,
    },
    /// The reply comes once the elections have begun. `None` is for all partitions.
    ElectLeaders {
        election: Election,
        partitions: Option<ByTopic<()>>,
    },
    /// A target of `None` cancels.
    Reassign {
        targets: ByTopic<Option<Vec<BrokerId>>>,
        allow_factor_change: bool,
    },
    AlterSettings {
        alterations: Vec<Alteration>,
        validate_only: bool,
    },
    CreateAcls(Vec<Arc<Acl>>),
    DeleteAcls(Vec<AclFilter>),
    AlterUsers(Vec<UserChange>),
    AddInitialUser(String, ScramUser),
    AlterQuotas {
        changes: Vec<QuotaChange>,
        validate_only: bool,
    },
    /// A block that is never handed out again, even after a crash.
    AllocateProducerIds,
}

/// Results are in the order of the command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Topics(Vec<TopicResult>),
    Partitions(PartitionResults),
    Settings(Vec<Result<(), Refusal>>),
    /// What each filter selected.
    Acls(Vec<Vec<Arc<Acl>>>),
    ProducerIds(Range<i64>),
    /// Nothing was done.
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicSummary {
    pub name: TopicName,
    pub id: TopicId,
    pub partitions: usize,
    pub replication_factor: usize,
    pub overrides: BTreeMap<String, String>,
}

impl TopicSummary {
    pub(super) fn of(topic: &Topic) -> Self {
        TopicSummary {
            name: topic.name.clone(),
            id: topic.id,
            partitions: topic.partitions.len(),
            replication_factor: topic.partitions[0].replicas.len(),
            overrides: topic.overrides.clone(),
        }
    }
}

impl Controller {
    /// `random` supplies the ids of new topics.
    pub fn decide(&mut self, command: &Command, random: impl FnMut() -> u128) -> Reply {
        match command {
            Command::CreateTopics {
                topics,
                validate_only,
            } => self
                .create_topics(topics, *validate_only, random)
                .map_or_else(|error| Reply::Refused(error.into()), Reply::Topics),
            Command::DeleteTopics(topics) => Reply::Topics(self.delete_topics(topics)),
            Command::CreatePartitions {
                topics,
                validate_only,
            } => Reply::Topics(self.create_partitions(topics, *validate_only)),
            Command::ElectLeaders {
                election,
                partitions,
            } => Reply::Partitions(self.elect_leaders(*election, partitions.as_ref())),
            Command::Reassign {
                targets,
                allow_factor_change,
            } => Reply::Partitions(self.for_each_partition(
                targets,
                |this, name, index, target| {
                    this.reassign(name, index, target.as_deref(), *allow_factor_change)
                },
            )),
            Command::AlterSettings {
                alterations,
                validate_only,
            } => {
                let alter = |alteration| self.alter(alteration, *validate_only);
                Reply::Settings(alterations.iter().map(alter).collect())
            }
            Command::CreateAcls(acls) => Reply::Settings(self.create_acls(acls)),
            Command::DeleteAcls(filters) => self
                .delete_acls(filters)
                .map_or_else(Reply::Refused, Reply::Acls),
            Command::AlterUsers(changes) => {
                Reply::Settings(changes.iter().map(|it| self.alter_user(it)).collect())
            }
            Command::AddInitialUser(name, user) => {
                Reply::Settings(vec![self.add_initial_user(name, user)])
            }
            Command::AlterQuotas {
                changes,
                validate_only,
            } => {
                let alter = |change| self.alter_quota(change, *validate_only);
                Reply::Settings(changes.iter().map(alter).collect())
            }
            Command::AllocateProducerIds => Reply::ProducerIds(self.allocate_producer_ids()),
        }
    }

    pub(super) fn for_each_partition<T>(
        &mut self,
        asked: &ByTopic<T>,
        mut decide: impl FnMut(&mut Self, &str, i32, &T) -> Result<(), Refusal>,
    ) -> PartitionResults {
        let mut results = Vec::new();
        for (name, partitions) in asked {
            let decided = (partitions.iter())
                .map(|(index, value)| (*index, decide(self, name, *index, value)));
            results.push((name.clone(), decided.collect()));
        }
        results
    }
}

impl Command {
    /// About how many bytes it and its outcome take. A few bytes can ask for thousands of partitions.
    pub fn weight(&self, config: &Config) -> usize {
        let partitions =
            |count: i64| ITEM_BYTES * count.clamp(0, PARTITIONS_PER_REQUEST_MAX as i64) as usize;
        match self {
            Command::CreateTopics { topics, .. } => {
                let count = |new: &NewTopic| new.partitions.unwrap_or(config.num_partitions).max(0);
                partitions(topics.iter().map(count).map(i64::from).sum())
                    + topics.iter().map(creation_weight).sum::<usize>()
            }
            Command::DeleteTopics(topics) => {
                let weight = |topic: &TopicRef| match topic {
                    TopicRef::Name(name) => ITEM_BYTES + name.len(),
                    TopicRef::Id(_) => ITEM_BYTES,
                };
                topics.iter().map(weight).sum()
            }
            Command::CreatePartitions { topics, .. } => {
                let weight = |new: &NewPartitions| {
                    let assignments = new.assignments.iter().flatten();
                    ITEM_BYTES
                        + new.topic.len()
                        + assignments.map(|ids| replicas_weight(ids)).sum::<usize>()
                };
                partitions(topics.iter().map(|new| i64::from(new.count.max(0))).sum())
                    + topics.iter().map(weight).sum::<usize>()
            }
            Command::ElectLeaders {
                partitions: None, ..
            } => partitions(i64::MAX),
            Command::ElectLeaders {
                partitions: Some(asked),
                ..
            } => by_topic_weight(asked, |_| ITEM_BYTES),
            Command::Reassign { targets, .. } => by_topic_weight(targets, |ids| {
                replicas_weight(ids.as_deref().unwrap_or_default())
            }),
            Command::AlterSettings { alterations, .. } => {
                alterations.iter().map(alteration_weight).sum()
            }
            Command::CreateAcls(acls) => acls.iter().map(|it| ITEM_BYTES + it.text_bytes()).sum(),
            Command::DeleteAcls(filters) => filters.iter().map(filter_weight).sum(),
            Command::AlterUsers(changes) => changes.len() * CLIENT_CHANGE_BYTES,
            Command::AlterQuotas { changes, .. } => changes.len() * CLIENT_CHANGE_BYTES,
            Command::AddInitialUser(..) => CLIENT_CHANGE_BYTES,
            Command::AllocateProducerIds => 0,
        }
    }
}

fn creation_weight(new: &NewTopic) -> usize {
    let assignments = new.assignments.iter().map(|(_, ids)| replicas_weight(ids));
    let settings = (new.settings.iter())
        .map(|(key, value)| ITEM_BYTES + key.len() + value.as_ref().map_or(0, String::len));
    ITEM_BYTES + new.name.len() + assignments.chain(settings).sum::<usize>()
}

fn alteration_weight(alteration: &Alteration) -> usize {
    let name = match &alteration.resource {
        Resource::Topic(name) | Resource::Scope(Scope::Group(name)) => name.len(),
        Resource::Scope(_) => 0,
    };
    let edit = |(key, edit): &(String, Edit)| match edit {
        Edit::Set(text) | Edit::Append(text) | Edit::Subtract(text) => key.len() + text.len(),
        Edit::Delete => key.len(),
    };
    let edits = alteration.edits.iter().map(|it| ITEM_BYTES + edit(it));
    ITEM_BYTES + name + edits.sum::<usize>()
}

fn filter_weight(filter: &AclFilter) -> usize {
    let texts = [&filter.name, &filter.principal, &filter.host];
    ITEM_BYTES + texts.into_iter().flatten().map(String::len).sum::<usize>()
}

fn replicas_weight(ids: &[BrokerId]) -> usize {
    ITEM_BYTES + size_of_val(ids)
}

fn by_topic_weight<T>(asked: &ByTopic<T>, of_value: impl Fn(&T) -> usize) -> usize {
    let of_topic = |(name, partitions): &(String, Vec<(i32, T)>)| {
        let values = partitions.iter().map(|(_, value)| of_value(value));
        ITEM_BYTES + name.len() + values.sum::<usize>()
    };
    asked.iter().map(of_topic).sum()
}

impl Reply {
    pub fn into_topics(self) -> Result<Vec<TopicResult>, Refusal> {
        match self {
            Reply::Topics(results) => Ok(results),
            other => Err(other.into_refusal()),
        }
    }

    pub fn into_partitions(self) -> Result<PartitionResults, Refusal> {
        match self {
            Reply::Partitions(results) => Ok(results),
            other => Err(other.into_refusal()),
        }
    }

    pub fn into_settings(self) -> Result<Vec<Result<(), Refusal>>, Refusal> {
        match self {
            Reply::Settings(results) => Ok(results),
            other => Err(other.into_refusal()),
        }
    }

    pub fn into_acls(self) -> Result<Vec<Vec<Arc<Acl>>>, Refusal> {
        match self {
            Reply::Acls(selections) => Ok(selections),
            other => Err(other.into_refusal()),
        }
    }

    pub fn into_producer_ids(self) -> Result<Range<i64>, Refusal> {
        match self {
            Reply::ProducerIds(ids) => Ok(ids),
            other => Err(other.into_refusal()),
        }
    }

    fn into_refusal(self) -> Refusal {
        match self {
            Reply::Refused(refusal) => refusal,
            _ => Refusal::new(
                ResponseError::UnknownServerError,
                "The controller answered another question.",
            ),
        }
    }
}
