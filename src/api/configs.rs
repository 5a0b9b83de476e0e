//! What the APIs that describe and change settings have in common.

use std::collections::{HashMap, HashSet};

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::Node;
use super::topics::{CONTROLLER_WAIT_MS, TOPICS_MAX, ask_controller};
use crate::controller::{Alteration, Command, Edit, Refusal, Resource};
use crate::group::limits::ID_BYTES_MAX;
use crate::metadata::Scope;

// The types of resource, as on the wire.
pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
pub(super) const BROKER_LOGGER: i8 = 8;
pub(super) const CLIENT_METRICS: i8 = 16;
pub(super) const GROUP: i8 = 32;

/// Resources that one request may change.
pub(super) const ALTERATIONS_MAX: usize = 10_000;

/// Clients send what concerns one broker to that broker, since only it knows its own files.
pub(super) fn resource(node: &Node, kind: i8, name: &str) -> Result<Resource, Refusal> {
    let own_id = node.shard.config.node_id;
    let reason = match kind {
        TOPIC => return Ok(Resource::Topic(name.to_owned())),
        BROKER if name.is_empty() => return Ok(Resource::Scope(Scope::Cluster)),
        BROKER if name.parse() == Ok(own_id.0) => {
            return Ok(Resource::Scope(Scope::Broker(own_id)));
        }
        GROUP if (1..=ID_BYTES_MAX).contains(&name.len()) => {
            return Ok(Resource::Scope(Scope::Group(name.to_owned())));
        }
        BROKER => format!("Unexpected broker id, expected {own_id} but received {name}"),
        GROUP => format!("A group's name must have from 1 to {ID_BYTES_MAX} bytes."),
        BROKER_LOGGER => "This broker has no loggers to configure.".to_owned(),
        CLIENT_METRICS => "Client metrics are not supported.".to_owned(),
        _ => format!("Unknown resource type {kind}"),
    };
    Err(Refusal::invalid(&reason))
}

pub(super) fn too_many_resources(limit: usize) -> Refusal {
    let message = format!("A request can name at most {limit} resources.");
    Refusal::new(ResponseError::PolicyViolation, message)
}

/// One resource of a request that changes settings.
pub(super) struct Asked {
    pub kind: i8,
    pub name: StrBytes,
    pub edits: Result<Vec<(String, Edit)>, Refusal>,
}

pub(super) struct Altered {
    pub kind: i8,
    pub name: StrBytes,
    pub result: Result<(), Refusal>,
}

/// The text of a value that must not be null.
pub(super) fn required(key: &str, value: Option<&StrBytes>) -> Result<String, Refusal> {
    let null = || Refusal::invalid(&format!("Null value not supported for {key}"));
    value.map(|value| value.to_string()).ok_or_else(null)
}

/// Returns once the changes are stored and every shard of this broker has applied them.
pub(super) async fn alter(
    node: &Node,
    asked: impl Iterator<Item = Asked>,
    replaces: bool,
    validate_only: bool,
) -> Vec<Altered> {
    let asked: Vec<Asked> = asked.take(TOPICS_MAX).collect();
    let is_too_large = asked.len() > ALTERATIONS_MAX;
    let mut mentions: HashMap<_, usize> = HashMap::new();
    for one in &asked {
        *mentions.entry((one.kind, one.name.clone())).or_default() += 1;
    }
    let (mut resources, mut checked) = (Vec::new(), Vec::new());
    for Asked { kind, name, edits } in asked {
        checked.push(if is_too_large {
            Err(too_many_resources(ALTERATIONS_MAX))
        } else if mentions[&(kind, name.clone())] > 1 {
            Err(Refusal::invalid("Each resource must appear at most once."))
        } else {
            edits.and_then(|edits| alteration(node, kind, &name, edits, replaces))
        });
        resources.push((kind, name));
    }
    let command = |alterations| Command::AlterSettings {
        alterations,
        validate_only,
    };
    let results = decide_each(node, checked, command).await;
    let altered = |((kind, name), result)| Altered { kind, name, result };
    resources.into_iter().zip(results).map(altered).collect()
}

/// Sends the controller the changes that have passed their checks, and gives a result for each.
pub(super) async fn decide_each<T>(
    node: &Node,
    checked: Vec<Result<T, Refusal>>,
    command: impl FnOnce(Vec<T>) -> Command,
) -> Vec<Result<(), Refusal>> {
    let mut changes = Vec::new();
    let pass_on = |one: Result<T, Refusal>| one.map(|change| changes.push(change));
    let mut results: Vec<_> = checked.into_iter().map(pass_on).collect();
    let count = changes.len();
    if count > 0 {
        let reply = ask_controller(node, CONTROLLER_WAIT_MS, command(changes)).await;
        let decided = reply.and_then(|reply| reply.into_settings());
        let decided = decided.unwrap_or_else(|refusal| vec![Err(refusal); count]);
        for (result, decided) in results.iter_mut().filter(|it| it.is_ok()).zip(decided) {
            *result = decided;
        }
    }
    results
}

fn alteration(
    node: &Node,
    kind: i8,
    name: &str,
    edits: Vec<(String, Edit)>,
    replaces: bool,
) -> Result<Alteration, Refusal> {
    let mut keys = HashSet::new();
    if !edits.iter().all(|(key, _)| keys.insert(key)) {
        return Err(Refusal::invalid("Error due to duplicate config keys"));
    }
    if kind == TOPIC && name.is_empty() {
        return Err(Refusal::invalid("Default topic resources are not allowed."));
    }
    Ok(Alteration {
        resource: resource(node, kind, name)?,
        edits,
        replaces,
    })
}
