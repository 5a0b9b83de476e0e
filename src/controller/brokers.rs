//! Brokers come and go.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Controller, Draft, Record};
use crate::metadata::{
    BrokerEpoch, BrokerId, BrokerInfo, BrokerStatus, DirectoryId, Endpoint, Endpoints,
    PartitionState,
};

/// What a broker says each time the controller reaches it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub id: BrokerId,
    pub incarnation: Uuid,
    pub listeners: Endpoints,
    pub replication: Option<Endpoint>,
    pub rack: Option<String>,
    pub directories: Vec<DirectoryId>,
    /// The epoch in which it last stopped, if that stop was clean.
    pub clean_epoch: Option<BrokerEpoch>,
    pub min_insync_replicas: usize,
    pub stopping: bool,
}

impl Registration {
    fn info(&self, epoch: BrokerEpoch) -> BrokerInfo {
        BrokerInfo {
            id: self.id,
            epoch,
            status: match self.stopping {
                true => BrokerStatus::Stopping,
                false => BrokerStatus::Live,
            },
            incarnation: self.incarnation,
            listeners: self.listeners.clone(),
            replication: self.replication.clone(),
            rack: self.rack.clone(),
            directories: self.directories.clone(),
            min_insync_replicas: self.min_insync_replicas,
        }
    }

    /// Whether it still has everything that it had in its previous run.
    fn is_clean_after(&self, previous: &BrokerInfo) -> bool {
        self.clean_epoch == Some(previous.epoch)
            && (previous.directories.iter()).all(|id| self.directories.contains(id))
    }
}

impl Controller {
    /// Unfences the broker, and gives it a new epoch if its process is new.
    pub fn register(&mut self, broker: &Registration) {
        let id = broker.id;
        let previous = self.image.brokers().get(&id);
        let epoch = match previous {
            Some(known) if known.incarnation == broker.incarnation => known.epoch,
            _ => {
                let epoch = BrokerEpoch(previous.map_or(0, |previous| previous.epoch.0) + 1);
                let is_clean = previous.is_some_and(|previous| broker.is_clean_after(previous));
                self.forget_log_ends(id);
                // Ahead of the broker's own record, which is what lets it lead and follow.
                self.change_held_by(id, |draft| draft.restart(id, is_clean));
                epoch
            }
        };
        self.put_broker(broker.info(epoch));
    }

    /// For a single node whose store cannot be written. It must start all the same, or retention
    /// could never free its disk. It leads in the stored epochs, in which no one else has led.
    /// Nothing is recorded.
    pub fn presume_registered(&mut self, broker: &Registration) {
        let stored = self.image.brokers().get(&broker.id);
        let epoch = stored.map_or(BrokerEpoch(0), |stored| stored.epoch);
        let mut presumed = vec![Record::Broker(broker.info(epoch))];
        for (id, state) in self.image.partitions() {
            if state.leader.is_none() && state.replicas == [broker.id] {
                let state = PartitionState {
                    leader_epoch: state.leader_epoch,
                    partition_epoch: state.partition_epoch,
                    ..PartitionState::new(vec![broker.id])
                };
                presumed.push(Record::Partition(id, state));
                self.recoveries.remove(&id);
            }
        }
        presumed.iter().for_each(|record| self.image.apply(record));
    }

    /// The broker cannot be reached. Others take over its partitions.
    pub fn fence(&mut self, id: BrokerId) {
        self.set_status(id, BrokerStatus::Fenced);
    }

    /// The broker leaves the ISRs in which it follows, and successors are named where it leads.
    pub fn begin_shutdown(&mut self, id: BrokerId) {
        if self.image.is_live(id) {
            self.set_status(id, BrokerStatus::Stopping);
        }
    }

    fn set_status(&mut self, id: BrokerId, status: BrokerStatus) {
        if let Some(broker) = self.image.brokers().get(&id).cloned() {
            self.put_broker(BrokerInfo { status, ..broker });
        }
    }

    fn put_broker(&mut self, broker: BrokerInfo) {
        let id = broker.id;
        if self.image.brokers().get(&id) != Some(&broker) {
            self.record(Record::Broker(broker));
            self.change_held_by(id, |_| {});
        }
    }

    fn change_held_by(&mut self, id: BrokerId, edit: impl Fn(&mut Draft)) {
        self.change_where(|state| state.replicas.contains(&id), edit);
    }
}
