//! The brokers of a cluster.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{BrokerEpoch, BrokerId, DirectoryId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// A name or an address, without brackets.
    pub host: String,
    /// In a listener, zero lets the kernel choose.
    pub port: u16,
}

/// Where clients reach a broker, by the name of the listener.
pub type Endpoints = BTreeMap<String, Endpoint>;

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BrokerStatus {
    Live,
    /// Still serving, but handing its partitions over. It is not elected and joins no ISR.
    Stopping,
    /// Stopped, or out of the controller's reach.
    Fenced,
}

/// The latest run of a broker that the controller has heard from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerInfo {
    pub id: BrokerId,
    pub epoch: BrokerEpoch,
    pub status: BrokerStatus,
    /// Random, and new at each start of the process.
    pub incarnation: Uuid,
    pub listeners: Endpoints,
    /// `None` on a single node.
    pub replication: Option<Endpoint>,
    pub rack: Option<String>,
    pub directories: Vec<DirectoryId>,
    /// From its own file. It holds where it leads, unless the topic or the cluster has a value.
    pub min_insync_replicas: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members {
    pub controller: Option<BrokerId>,
    /// Fenced brokers too.
    pub brokers: BTreeMap<BrokerId, BrokerInfo>,
}

impl Members {
    /// The broker, if clients can be sent to it.
    pub fn serving(&self, id: BrokerId) -> Option<&BrokerInfo> {
        let broker = self.brokers.get(&id)?;
        (broker.status != BrokerStatus::Fenced).then_some(broker)
    }

    /// Neither fenced nor stopping.
    pub fn is_live(&self, id: BrokerId) -> bool {
        let broker = self.brokers.get(&id);
        broker.is_some_and(|broker| broker.status == BrokerStatus::Live)
    }
}
