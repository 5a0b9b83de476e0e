//! DescribeConfigs. Answers from this shard's copy of the settings.

use std::borrow::Cow;
use std::collections::HashSet;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::configs::{resource, too_many_resources};
use super::topics::{TOPICS_MAX, wire_error};
use super::{Context, Node};
use crate::config::{Defaults, Described, Layers, Synonym, ValueType};
use crate::controller::{Refusal, Resource, TopicError};
use crate::metadata::{Scope, StoredSettings, TopicName};

/// The description of a topic takes several kilobytes.
const RESOURCES_MAX: usize = 50_000;

/// After this many, the shard's other work has a turn.
const RESOURCES_PER_TURN: usize = 64;

const FIRST_VERSION_WITH_TYPES: i16 = 3;

struct Describer<'a> {
    node: &'a Node,
    stored: &'a StoredSettings,
    layers: Layers<'a>,
    topics: Defaults,
    groups: Defaults,
    with_synonyms: bool,
    with_types: bool,
}

pub(super) async fn handle(
    cx: Context,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let shard = &cx.node.shard;
    let stored = shard.settings();
    let layers = shard.config.layers(&stored);
    let describer = Describer {
        node: &cx.node,
        stored: &stored,
        layers,
        topics: layers.describe_topics(),
        groups: layers.describe_groups(),
        with_synonyms: request.include_synonyms,
        with_types: cx.version >= FIRST_VERSION_WITH_TYPES,
    };
    let (mut results, mut seen) = (Vec::new(), HashSet::new());
    for (place, asked) in request.resources.iter().take(TOPICS_MAX).enumerate() {
        if (place + 1).is_multiple_of(RESOURCES_PER_TURN) {
            shard.io.yield_now().await;
        }
        // Each is answered once, or a few bytes could ask for a large answer many times over.
        let name = match resource(&cx.node, asked.resource_type, &asked.resource_name) {
            Ok(Resource::Scope(Scope::Broker(_))) => None,
            _ => Some(&asked.resource_name),
        };
        if !seen.insert((asked.resource_type, name)) {
            continue;
        }
        let mut result = DescribeConfigsResult::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone());
        let described = match request.resources.len() {
            ..=RESOURCES_MAX => describer.describe(asked),
            _ => Err(too_many_resources(RESOURCES_MAX)),
        };
        match described {
            Ok(settings) => result.configs = settings,
            refused => (result.error_code, result.error_message) = wire_error(refused),
        }
        results.push(result);
    }
    DescribeConfigsResponse::default().with_results(results)
}

impl Describer<'_> {
    fn describe(
        &self,
        asked: &DescribeConfigsResource,
    ) -> Result<Vec<DescribeConfigsResourceResult>, Refusal> {
        let owned = |settings: Vec<Described>| settings.into_iter().map(Cow::Owned).collect();
        let settings: Vec<Cow<Described>> =
            match resource(self.node, asked.resource_type, &asked.resource_name)? {
                Resource::Topic(name) => {
                    TopicName::new(&name).map_err(TopicError::from)?;
                    let route = self.node.shard.route_by_name(&name);
                    let route = route.ok_or(TopicError::UnknownName)?;
                    self.topics.under(&route.topic.overrides).collect()
                }
                Resource::Scope(Scope::Group(id)) => {
                    self.groups.under(self.stored.of_group(&id)).collect()
                }
                Resource::Scope(Scope::Broker(_)) => owned(self.layers.describe_broker()),
                Resource::Scope(Scope::Cluster) => owned(self.layers.describe_cluster()),
            };
        let keys = asked.configuration_keys.iter().flatten();
        let keys: HashSet<&str> = keys.map(|key| key.as_str()).collect();
        let wanted = (settings.iter()).filter(|it| keys.is_empty() || keys.contains(it.name));
        Ok(wanted.map(|setting| self.entry(setting)).collect())
    }

    fn entry(&self, setting: &Described) -> DescribeConfigsResourceResult {
        let mut entry = DescribeConfigsResourceResult::default()
            .with_name(setting.name.into())
            .with_value(setting.value.clone().map(Into::into))
            .with_read_only(setting.is_read_only)
            .with_is_sensitive(setting.value_type == ValueType::Password)
            .with_config_source(setting.source as i8);
        if self.with_synonyms {
            entry.synonyms = setting.synonyms.iter().map(synonym).collect();
        }
        if self.with_types {
            (entry.config_type, entry.documentation) = (setting.value_type as i8, None);
        }
        entry
    }
}

fn synonym(synonym: &Synonym) -> DescribeConfigsSynonym {
    DescribeConfigsSynonym::default()
        .with_name(synonym.name.into())
        .with_value(synonym.value.clone().map(Into::into))
        .with_source(synonym.source as i8)
}
