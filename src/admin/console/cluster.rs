//! The brokers, and how busy they are.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};

use crate::admin::failure::Failure;
use crate::admin::view::{Health, View};
use crate::admin::vitals::AskVitals;
use crate::metadata::BrokerId;
use crate::metrics::BOUNDS_MICROS;

/// The charts go on without a broker that takes longer.
const VITALS_PATIENCE: Duration = Duration::from_millis(800);

pub fn caller(view: &View) -> Value {
    json!({
        "principal": view.caller.principal.name(),
        "cluster_id": view.cluster_id,
        "node_id": view.config.node_id,
        "version": env!("CARGO_PKG_VERSION"),
    })
}

/// Topics that the caller may not see are in none of the counts.
pub fn describe(view: &View) -> Value {
    let (topics, mut health) = (view.topics(), Health::default());
    let mut held = BTreeMap::<BrokerId, (usize, usize)>::new();
    for route in &topics {
        for state in &route.topic.partitions {
            health.add(view, route, state);
            for id in &state.replicas {
                let (replicas, leaders) = held.entry(*id).or_default();
                *replicas += 1;
                *leaders += usize::from(state.leader == Some(*id));
            }
        }
    }
    let brokers = view.members.brokers.values().map(|broker| {
        let (replicas, leaders) = held.get(&broker.id).copied().unwrap_or_default();
        let listeners = (broker.listeners.iter()).map(|(name, at)| format!("{name}://{at}"));
        json!({
            "id": broker.id,
            "status": broker.status,
            "rack": broker.rack,
            "listeners": listeners.collect::<Vec<_>>(),
            "replicas": replicas,
            "leaders": leaders,
        })
    });
    json!({
        "controller": view.members.controller,
        "brokers": brokers.collect::<Vec<_>>(),
        "topics": topics.len(),
        "health": health,
        "has_vitals": view.may_describe_cluster(),
    })
}

pub async fn vitals(view: &View) -> Result<Value, Failure> {
    view.check_cluster()?;
    let ask = async |id: BrokerId| {
        let text = view.call(id, AskVitals, VITALS_PATIENCE).await.ok()?;
        Some((id.0, serde_json::from_slice::<Value>(&text).ok()?))
    };
    let answers = join_all(view.serving().map(ask)).await;
    let brokers: BTreeMap<_, _> = answers.into_iter().flatten().collect();
    Ok(json!({ "bounds_micros": BOUNDS_MICROS, "brokers": brokers }))
}
