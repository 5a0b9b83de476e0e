//! The cluster's brokers, as clients are told of them.

use std::collections::BTreeMap;

use kafka_protocol::messages;
use kafka_protocol::protocol::StrBytes;

use super::Node;
use crate::metadata::{BrokerId, BrokerStatus, Endpoint, PartitionState};

pub(super) struct Broker {
    pub id: BrokerId,
    pub host: StrBytes,
    pub port: i32,
    pub rack: Option<StrBytes>,
    pub is_fenced: bool,
}

pub(super) struct Brokers {
    by_id: BTreeMap<BrokerId, Broker>,
    /// Where admin clients send their requests. Any broker takes them, so while there is no
    /// controller this one stands in.
    pub controller: BrokerId,
}

impl Brokers {
    /// This broker always counts as serving, even before it has joined: the client has reached
    /// it, and some clients give up on an empty list.
    pub fn of(node: &Node) -> Brokers {
        let (members, config) = (node.shard.members(), &node.shard.config);
        let mut by_id = BTreeMap::new();
        let mut add = |id, endpoint: &Endpoint, rack: &Option<String>, is_fenced| {
            let broker = Broker {
                id,
                host: endpoint.host.clone().into(),
                port: endpoint.port.into(),
                rack: rack.clone().map(StrBytes::from),
                is_fenced,
            };
            by_id.insert(id, broker);
        };
        for other in members.brokers.values() {
            add(
                other.id,
                &other.client,
                &other.rack,
                other.status == BrokerStatus::Fenced,
            );
        }
        add(config.node_id, &node.endpoint, &config.rack, false);
        let controller = members
            .controller
            .filter(|&id| members.serving(id).is_some());
        Brokers {
            by_id,
            controller: controller.unwrap_or(config.node_id),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Broker> {
        self.by_id.values()
    }

    /// The replicas whose broker does not serve, or whose log has failed.
    pub fn offline(&self, state: &PartitionState) -> Vec<messages::BrokerId> {
        let is_offline =
            |id: &&BrokerId| self.serving(**id).is_none() || state.offline.contains(id);
        let offline = state.replicas.iter().filter(is_offline);
        offline.map(|id| id.0.into()).collect()
    }

    pub fn serving(&self, id: BrokerId) -> Option<&Broker> {
        self.by_id.get(&id).filter(|broker| !broker.is_fenced)
    }
}
