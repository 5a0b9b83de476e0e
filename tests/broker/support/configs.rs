//! Requests about settings.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::*;

use super::client::Client;
use super::requests::text;
use super::wait_to_see;

/// A type, as on the wire, and a name.
pub type Resource<'a> = (i8, &'a str);

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const GROUP: i8 = 32;
pub const CLUSTER: Resource = (BROKER, "");

/// Where a value comes from.
pub mod source {
    pub const TOPIC: i8 = 1;
    pub const BROKER: i8 = 2;
    pub const CLUSTER: i8 = 3;
    pub const FILE: i8 = 4;
    pub const DEFAULT: i8 = 5;
    pub const GROUP: i8 = 8;
}

/// With synonyms. No `keys` asks for all.
pub fn describe(resources: &[Resource], keys: &[&str]) -> DescribeConfigsRequest {
    let keys = (!keys.is_empty()).then(|| keys.iter().map(|key| text(key)).collect::<Vec<_>>());
    let resource = |&(kind, name): &Resource| {
        DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configuration_keys(keys.clone())
    };
    DescribeConfigsRequest::default()
        .with_resources(resources.iter().map(resource).collect())
        .with_include_synonyms(true)
}

/// Each edit is `KEY=VALUE`, `KEY+=ITEMS`, `KEY-=ITEMS`, or `KEY` to delete it.
pub fn edit(resources: &[Resource], edits: &[&str]) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let config = |edit: &&str| {
        let (key, operation, value) = match edit.split_once('=') {
            None => (*edit, 1, None),
            Some((key, value)) if key.ends_with('+') => (key, 2, Some(value)),
            Some((key, value)) if key.ends_with('-') => (key, 3, Some(value)),
            Some((key, value)) => (key, 0, Some(value)),
        };
        AlterableConfig::default()
            .with_name(text(key.trim_end_matches(['+', '-'])))
            .with_config_operation(operation)
            .with_value(value.map(text))
    };
    let resource = |&(kind, name): &Resource| {
        AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configs(edits.iter().map(config).collect())
    };
    IncrementalAlterConfigsRequest::default()
        .with_resources(resources.iter().map(resource).collect())
}

/// Each setting is `KEY=VALUE`, or `KEY` for a null value.
pub fn replace(resources: &[Resource], settings: &[&str]) -> AlterConfigsRequest {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let resources = edit(resources, settings).resources.into_iter().map(|one| {
        let configs = one.configs.into_iter();
        let configs =
            configs.map(|it| (AlterableConfig::default().with_name(it.name)).with_value(it.value));
        AlterConfigsResource::default()
            .with_configs(configs.collect())
            .with_resource_name(one.resource_name)
            .with_resource_type(one.resource_type)
    });
    AlterConfigsRequest::default().with_resources(resources.collect())
}

/// No `names` asks for all topics.
pub fn page(
    names: &[&str],
    limit: i32,
    from: Option<(&str, i32)>,
) -> DescribeTopicPartitionsRequest {
    let topic = |name: &&str| TopicRequest::default().with_name(text(name));
    let cursor = |(name, index)| {
        let cursor = Cursor::default().with_topic_name(text(name));
        cursor.with_partition_index(index)
    };
    DescribeTopicPartitionsRequest::default()
        .with_topics(names.iter().map(topic).collect())
        .with_response_partition_limit(limit)
        .with_cursor(from.map(cursor))
}

impl Client {
    #[track_caller]
    pub fn configure(&mut self, resource: Resource, edits: &[&str]) {
        let answer = self.call(&edit(&[resource], edits)).responses.remove(0);
        assert_eq!(answer.error_code, 0, "{answer:?}");
    }

    /// The keys that have values, each with its source.
    #[track_caller]
    pub fn settings(&mut self, resource: Resource) -> BTreeMap<String, (String, i8)> {
        let answer = self.call(&describe(&[resource], &[])).results.remove(0);
        assert_eq!(answer.error_code, 0, "{answer:?}");
        let settings = answer.configs.into_iter().filter_map(|one| {
            let value = (one.value?.to_string(), one.config_source);
            Some((one.name.to_string(), value))
        });
        settings.collect()
    }

    /// `setting` is `KEY=VALUE`.
    #[track_caller]
    pub fn await_setting(&mut self, resource: Resource, setting: &str, source: i8) {
        let (key, value) = setting.split_once('=').unwrap();
        let look = || self.settings(resource).remove(key);
        wait_to_see(setting, look, |found| {
            *found == Some((value.into(), source))
        });
    }
}
