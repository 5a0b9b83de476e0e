//! The cluster's brokers, as clients are told of them.

use std::collections::BTreeMap;

use kafka_protocol::messages;
use kafka_protocol::protocol::StrBytes;

use super::Context;
use crate::metadata::{BrokerId, BrokerStatus, Endpoint, PartitionState};

pub(super) struct Broker {
    pub id: BrokerId,
    pub host: StrBytes,
    pub port: i32,
    pub rack: Option<StrBytes>,
    pub is_fenced: bool,
}

pub(super) struct Brokers {
    /// Those that have the listener that the client asks on.
    by_id: BTreeMap<BrokerId, Broker>,
    /// Where admin clients send their requests. Any broker takes them, so while there is no
    /// controller this one stands in.
    pub controller: BrokerId,
}

impl Brokers {
    /// This broker always counts as serving, even before it has joined: the client has reached
    /// it, and some clients give up on an empty list.
    pub fn of(cx: &Context) -> Brokers {
        let (node, listener) = (&cx.node, &*cx.caller.listener);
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
            if let Some(endpoint) = other.listeners.get(listener) {
                add(
                    other.id,
                    endpoint,
                    &other.rack,
                    other.status == BrokerStatus::Fenced,
                );
            }
        }
        if let Some(endpoint) = node.endpoints.get(listener) {
            add(config.node_id, endpoint, &config.rack, false);
        }
        let controller = members
            .controller
            .filter(|id| by_id.get(id).is_some_and(|it: &Broker| !it.is_fenced));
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
