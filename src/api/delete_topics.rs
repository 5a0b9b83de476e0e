//! DeleteTopics. Replies once the deletions are stored and this broker's logs are gone.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{self, DeleteTopicsRequest, DeleteTopicsResponse};
use uuid::Uuid;

use super::Context;
use super::topics::{TOPICS_MAX, ask_controller, split_repeated, wire_name};
use crate::controller::{Command, Refusal, TopicError, TopicRef};
use crate::metadata::TopicId;

/// As in Kafka.
const DELETIONS_MAX: usize = 10_000;

const FIRST_VERSION_WITH_DELETION_DISABLED: i16 = 3;

/// One entry of a request. A valid one has a name or an id, and not both.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Target<'a> {
    name: Option<&'a messages::TopicName>,
    id: Uuid,
}

pub(super) async fn handle(cx: Context, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let results = delete(&cx, &request).await.unwrap_or_else(|refusal| {
        targets(&request)
            .take(TOPICS_MAX)
            .map(|target| target.refused(refusal.clone()))
            .collect()
    });
    DeleteTopicsResponse::default().with_responses(results)
}

fn targets(request: &DeleteTopicsRequest) -> impl Iterator<Item = Target<'_>> + Clone {
    let old = request.topic_names.iter().map(|name| Target {
        name: Some(name),
        id: Uuid::nil(),
    });
    let new = request.topics.iter().map(|topic| Target {
        name: topic.name.as_ref(),
        id: topic.topic_id,
    });
    old.chain(new)
}

async fn delete(
    cx: &Context,
    request: &DeleteTopicsRequest,
) -> Result<Vec<DeletableTopicResult>, Refusal> {
    if !cx.node.shard.config.delete_topic_enable {
        let error = match cx.version {
            FIRST_VERSION_WITH_DELETION_DISABLED.. => ResponseError::TopicDeletionDisabled,
            _ => ResponseError::InvalidRequest,
        };
        return Err(Refusal::bare(error));
    }
    if targets(request).nth(DELETIONS_MAX).is_some() {
        let message = format!("A request can delete at most {DELETIONS_MAX} topics.");
        return Err(Refusal::new(ResponseError::PolicyViolation, message));
    }
    let (valid, mut results) = screen(cx, request);
    let command = Command::DeleteTopics(valid.iter().map(Target::topic_ref).collect());
    let decided = ask_controller(&cx.node, request.timeout_ms, command)
        .await?
        .into_topics()?;
    results.extend(valid.iter().zip(decided).map(|(target, result)| {
        match result {
            Ok(topic) => DeletableTopicResult::default()
                .with_name(Some(wire_name(&topic.name)))
                .with_topic_id(topic.id.0),
            Err(refusal) => target.refused(refusal),
        }
    }));
    Ok(results)
}

/// The targets to delete, and the results for the rest. As in Kafka, a topic that is mentioned
/// twice, in either form, is not deleted.
fn screen<'a>(
    cx: &Context,
    request: &'a DeleteTopicsRequest,
) -> (Vec<Target<'a>>, Vec<DeletableTopicResult>) {
    let mut refused = Vec::new();
    for target in targets(request) {
        refused.extend(
            target
                .fault()
                .map(|fault| target.refused(Refusal::invalid(fault))),
        );
    }
    let well_formed = targets(request).filter(|target| target.fault().is_none());
    let ids: HashSet<Uuid> = well_formed.clone().map(|target| target.id).collect();
    let (mut valid, repeated) = split_repeated(well_formed, |target| *target);
    refused.extend(repeated.iter().map(|target| {
        target.refused(Refusal::invalid(match target.name {
            Some(_) => "Duplicate topic name.",
            None => "Duplicate topic id.",
        }))
    }));
    let mut also_named = HashSet::new();
    valid.retain(|target| {
        let route = target
            .name
            .and_then(|name| cx.node.shard.route_by_name(name));
        let Some(id) = route
            .map(|route| route.topic.id.0)
            .filter(|id| ids.contains(id))
        else {
            return true;
        };
        also_named.insert(id);
        refused.push(Target { id, ..*target }.refused(TopicError::AlreadySupplied.into()));
        false
    });
    valid.retain(|target| !also_named.contains(&target.id));
    (valid, refused)
}

impl Target<'_> {
    fn fault(&self) -> Option<&'static str> {
        match (self.name, self.id.is_nil()) {
            (None, true) => Some("Neither topic name nor id were specified."),
            (Some(_), false) => Some("You may not specify both topic name and topic id."),
            _ => None,
        }
    }

    fn topic_ref(&self) -> TopicRef {
        match self.name {
            Some(name) => TopicRef::Name(name.to_string()),
            None => TopicRef::Id(TopicId(self.id)),
        }
    }

    fn result(&self) -> DeletableTopicResult {
        DeletableTopicResult::default()
            .with_name(self.name.cloned())
            .with_topic_id(self.id)
    }

    fn refused(&self, refusal: Refusal) -> DeletableTopicResult {
        self.result()
            .with_error_code(refusal.code)
            .with_error_message(refusal.message.map(Into::into))
    }
}
