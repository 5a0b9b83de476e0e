//! Decides the cluster's metadata. Each call changes the controller's own image at once and
//! leaves records behind; the caller stores those, publishes them, and only then replies.
//! No clock, disk or randomness.
//!
//! Any prefix of the records is a safe state, and a new controller finishes the rest.

mod acls;
mod brokers;
mod command;
mod create;
mod delete;
mod draft;
mod error;
mod grow;
mod image;
mod leaders;
mod placement;
mod quotas;
mod reassign;
mod recovery;
mod settings;
#[cfg(test)]
mod tests;
mod users;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use crate::config::Config;
use crate::metadata::{BrokerId, PARTITIONS_PER_TOPIC_MAX, PartitionId, PartitionState, TopicId};
pub use acls::{ACLS_MAX, ACLS_PER_REQUEST_MAX};
pub use brokers::Registration;
pub use command::{ByTopic, Command, PartitionResults, Reply, TopicResult, TopicSummary};
pub use create::NewTopic;
pub use delete::{DELETION_MARKS_MAX, TopicRef};
use draft::Draft;
pub use error::{AssignmentError, Refusal, TopicError};
pub use grow::NewPartitions;
pub use image::{Deletion, Image, Record};
pub use leaders::{Election, HAND_OVER_TIME_MAX};
pub use quotas::QuotaChange;
pub use recovery::LogEndQuery;
pub use settings::{Alteration, CONFIGURED_GROUPS_MAX, Edit, Resource, TOPIC_SETTINGS_BYTES_MAX};
pub use users::{SCRAM_USERS_MAX, UserChange};

/// As in Kafka.
pub const PARTITIONS_PER_REQUEST_MAX: usize = PARTITIONS_PER_TOPIC_MAX;

/// Over all topics.
pub const PARTITIONS_MAX: usize = 200_000;

pub const PRODUCER_IDS_PER_BLOCK: i64 = 1000;

/// Only `image` is stored. A new controller works the rest out again.
pub struct Controller {
    config: Arc<Config>,
    image: Image,
    records: Vec<Record>,
    /// The partitions that have a successor. The next tick gives each its deadline.
    moves: BTreeMap<PartitionId, Option<Instant>>,
    next_imbalance_check: Option<Instant>,
    /// The partitions whose next leader will be chosen by comparing logs.
    recoveries: BTreeMap<PartitionId, recovery::Recovery>,
    /// For each deleted topic, the brokers that may still hold its data.
    holders: BTreeMap<TopicId, BTreeSet<BrokerId>>,
}

impl Controller {
    /// Takes over from `image`, which may leave records to be stored.
    pub fn new(config: Arc<Config>, image: Image) -> Controller {
        let holders = image
            .deletions()
            .map(|(id, deletion)| (id, deletion.holders.clone()));
        let mut controller = Controller {
            holders: holders.collect(),
            config,
            image,
            records: Vec::new(),
            moves: BTreeMap::new(),
            next_imbalance_check: None,
            recoveries: BTreeMap::new(),
        };
        controller.change_where(|_| true, |_| {});
        controller
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    /// What has been decided since the last call, in the order in which it must be stored.
    pub fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.records)
    }

    fn record(&mut self, record: Record) {
        self.image.apply(&record);
        self.records.push(record);
    }

    /// A block that no broker has had before.
    fn allocate_producer_ids(&mut self) -> Range<i64> {
        let first = self.image.next_producer_id();
        let next = first + PRODUCER_IDS_PER_BLOCK;
        self.record(Record::ProducerIds { next });
        first..next
    }

    /// Every change to a partition goes through here, so that it always ends in a settled state.
    fn change(&mut self, id: PartitionId, edit: impl FnOnce(&mut Draft)) {
        let (Some(topic), Some(old)) = (self.image.topic(id.topic), self.image.partition(id))
        else {
            return;
        };
        let mut draft = Draft::new(topic, old, &self.image);
        edit(&mut draft);
        if let Some(new) = draft.finish() {
            if new.leader_epoch != old.leader_epoch {
                self.moves.remove(&id);
                self.recoveries.remove(&id);
            }
            self.record(Record::Partition(id, new));
        }
        self.track_move(id);
        self.track_recovery(id);
    }

    fn change_where(
        &mut self,
        wanted: impl Fn(&PartitionState) -> bool,
        edit: impl Fn(&mut Draft),
    ) {
        let partitions = self.image.partitions();
        let ids = partitions.filter_map(|(id, state)| wanted(state).then_some(id));
        for id in ids.collect::<Vec<_>>() {
            self.change(id, &edit);
        }
    }
}
