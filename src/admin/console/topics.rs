//! Topics, their partitions and their settings.

use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use serde_json::{Value, json};

use super::{Listing, POSITIONS_MAX};
use crate::admin::extents::{self, Extent};
use crate::admin::failure::Failure;
use crate::admin::view::{Health, View};
use crate::metadata::PartitionState;
use crate::shard::Route;

const DESCRIBE_CONFIGS_VERSION: i16 = 4;
const TOPIC_RESOURCE: i8 = 2;
const TOPIC_SOURCE: i8 = 1;

fn health(view: &View, route: &Route, states: &[PartitionState]) -> Health {
    let mut health = Health::default();
    (states.iter()).for_each(|state| health.add(view, route, state));
    health
}

fn is_wanted(listing: &Listing, health: Health) -> bool {
    !listing.unhealthy || health.offline + health.under_replicated > 0
}

pub async fn list(view: &View, listing: &Listing) -> Value {
    let (matches, mut topics) = (listing.matcher(), view.topics());
    let health_of = |route: &Route| health(view, route, &route.topic.partitions);
    topics.retain(|route| matches(&route.topic.name) && is_wanted(listing, health_of(route)));
    topics.sort_by_key(|route| route.topic.is_internal());
    let (topics, mut page) = listing.page(&topics);

    let ids = topics.iter().flat_map(|route| route.topic.partition_ids());
    let positions: Vec<_> = ids.map(|id| (id, None)).take(POSITIONS_MAX).collect();
    let extents = extents::look_up(view, &positions).await;
    // As in Kafka, sizes on disk are for those who may describe the cluster.
    let (shows_sizes, mut first) = (view.may_describe_cluster(), 0);
    let rows = topics.iter().map(|route| {
        let topic = &route.topic;
        let own = extents.get(first..first + topic.partitions.len());
        first += topic.partitions.len();
        let sum = |part: fn(Extent) -> i64| own?.iter().map(|it| it.map(part)).sum::<Option<i64>>();
        json!({
            "name": topic.name,
            "is_internal": topic.is_internal(),
            "replicas": topic.partitions.iter().map(|it| it.replicas.len() - it.adding.len()).max(),
            "health": health_of(route),
            "offsets": sum(|it| it.end - it.start),
            "bytes": sum(|it| it.bytes).filter(|_| shows_sizes),
        })
    });
    page["rows"] = rows.collect();
    page
}

pub async fn partitions(view: &View, listing: &Listing) -> Result<Value, Failure> {
    let route = view.topic(&listing.name)?;
    let health_of = |state| health(view, route, std::slice::from_ref(state));
    let all = route.topic.partition_ids().zip(&route.topic.partitions);
    let all: Vec<_> = all
        .filter(|it| is_wanted(listing, health_of(it.1)))
        .collect();
    let (partitions, mut page) = listing.page(&all);

    let positions: Vec<_> = partitions.iter().map(|(id, _)| (*id, None)).collect();
    let extents = extents::look_up(view, &positions).await;
    let shows_sizes = view.may_describe_cluster();
    let rows = partitions
        .iter()
        .zip(extents)
        .map(|(&(id, state), extent)| {
            json!({
                "index": id.index,
                "leader": view.leader_of(state),
                "replicas": state.replicas,
                "isr": state.isr,
                "health": health_of(state),
                "start": extent.map(|it| it.start),
                "end": extent.map(|it| it.end),
                "bytes": extent.map(|it| it.bytes).filter(|_| shows_sizes),
            })
        });
    page["rows"] = rows.collect();
    Ok(page)
}

pub async fn settings(view: &View, listing: &Listing) -> Result<Value, Failure> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(view.topic(&listing.name)?.topic.name.to_string().into())
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let response = view.ask(view.config.node_id, DESCRIBE_CONFIGS_VERSION, request);
    let mut settings = Vec::new();
    for mut result in response.await?.results {
        Failure::check(result.error_code)?;
        settings.append(&mut result.configs);
    }
    settings.sort_by_key(|it| (it.config_source != TOPIC_SOURCE, it.name.clone()));
    let rows = settings.iter().map(|it| {
        let is_own = it.config_source == TOPIC_SOURCE;
        json!({ "key": *it.name, "value": it.value.as_deref(), "is_own": is_own })
    });
    Ok(rows.collect())
}
