//! ConsumerGroupHeartbeat: the one request with which a member joins, stays, rebalances and leaves.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ConsumerGroupHeartbeatResponse;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::protocol::StrBytes;

use super::enrol::Admission;
use super::reconcile::Report;
use super::{AWAY_EPOCH, Consumer, JOIN_EPOCH, LEAVE_EPOCH};
use crate::config::{Assignor, GroupConfig};
use crate::group::limits::{ID_BYTES_MAX, MEMBER_METADATA_BYTES_MAX};
use crate::group::record::{Current, MemberState, Profile, Subscription};
use crate::group::step::Step;
use crate::group::{ConsumerHeartbeat, Reply, by_topic, copy_text};
use crate::metadata::{PartitionId, TopicId};

/// A member that waits for partitions asks again this soon, so they lie idle no longer than that.
const WAITING_INTERVAL: Duration = Duration::from_millis(500);

const NO_TIMEOUT: i32 = -1;

/// An error, with words for those that clients show to their users.
pub struct Denial {
    pub error: ResponseError,
    message: Option<String>,
}

impl Denial {
    pub fn new(error: ResponseError, message: impl Into<String>) -> Self {
        Self {
            error,
            message: Some(message.into()),
        }
    }

    pub fn into_reply(self) -> Reply {
        Reply::ConsumerHeartbeat(
            ConsumerGroupHeartbeatResponse::default()
                .with_error_code(self.error.code())
                .with_error_message(self.message.map(Into::into)),
        )
    }
}

impl From<ResponseError> for Denial {
    fn from(error: ResponseError) -> Self {
        Self {
            error,
            message: None,
        }
    }
}

impl ConsumerHeartbeat {
    pub(in crate::group) fn joins(&self) -> bool {
        self.request.member_epoch == JOIN_EPOCH
    }

    pub(in crate::group) fn leaves(&self) -> bool {
        [LEAVE_EPOCH, AWAY_EPOCH].contains(&self.request.member_epoch)
    }

    /// The checks that need no group.
    pub(in crate::group) fn check(&self, config: &GroupConfig) -> Result<(), Denial> {
        let request = &self.request;
        let invalid = |message: String| Err(Denial::new(ResponseError::InvalidRequest, message));
        for (field, id) in [
            ("MemberId", Some(&request.member_id)),
            ("GroupId", Some(&*request.group_id)),
            ("InstanceId", request.instance_id.as_ref()),
            ("RackId", request.rack_id.as_ref()),
        ] {
            if id.is_some_and(|id| id.bytes().all(|byte| byte <= b' ')) {
                return invalid(format!("{field} can't be empty."));
            } else if id.is_some_and(|id| id.len() > ID_BYTES_MAX) {
                return invalid(format!("{field} is longer than {ID_BYTES_MAX} bytes."));
            }
        }
        if let Some(fault) = self.fault() {
            return invalid(fault.into());
        }
        let offered = &config.consumer.assignors;
        if let Some(name) = &request.server_assignor
            && Assignor::named(name).is_none_or(|assignor| !offered.contains(&assignor))
        {
            let offered: Vec<_> = offered.iter().map(|assignor| assignor.name()).collect();
            let message = format!(
                "ServerAssignor {:.200} is not supported. Supported assignors: {}.",
                name.as_str(),
                offered.join(", ")
            );
            return Err(Denial::new(ResponseError::UnsupportedAssignor, message));
        }
        Ok(())
    }

    fn fault(&self) -> Option<&'static str> {
        let request = &self.request;
        let lengths = || (request.subscribed_topic_names.iter().flatten()).map(|name| name.len());
        Some(match request.member_epoch {
            ..AWAY_EPOCH => "MemberEpoch is invalid.",
            AWAY_EPOCH if request.instance_id.is_none() => "InstanceId can't be null.",
            JOIN_EPOCH if !self.is_full() => {
                "A join needs RebalanceTimeoutMs, TopicPartitions, and topic names or a regex."
            }
            JOIN_EPOCH if request.topic_partitions.iter().flatten().next().is_some() => {
                "TopicPartitions must be empty in a join."
            }
            _ if lengths().any(|length| length > ID_BYTES_MAX)
                || lengths().map(|length| length + 2).sum::<usize>()
                    > MEMBER_METADATA_BYTES_MAX =>
            {
                "SubscribedTopicNames is too long."
            }
            _ => return None,
        })
    }

    /// Clients send every field when they join, and after an error.
    fn is_full(&self) -> bool {
        let request = &self.request;
        request.rebalance_timeout_ms != NO_TIMEOUT
            && request.topic_partitions.is_some()
            && (request.subscribed_topic_names.is_some()
                || request.subscribed_topic_regex.is_some())
    }

    fn owned(&self) -> Option<Vec<PartitionId>> {
        let topics = self.request.topic_partitions.as_ref()?.iter();
        let ids = topics.flat_map(|owned| {
            let topic = TopicId(owned.topic_id);
            (owned.partitions.iter()).map(move |&index| PartitionId { topic, index })
        });
        Some(ids.collect())
    }

    /// A field that is left out is as it was.
    fn profile(&self, old: &Profile) -> Profile {
        let request = &self.request;
        let updated = |new: &Option<StrBytes>, old: &Option<StrBytes>| match new {
            Some(text) if new != old => Some(copy_text(text)),
            _ => old.clone(),
        };
        let (names, pattern) = (
            &request.subscribed_topic_names,
            &request.subscribed_topic_regex,
        );
        let subscription = match (names, pattern) {
            (None, None) => old.subscription.clone(),
            _ => Subscription::new(
                match names {
                    Some(names) => names.iter().map(|name| name.0.clone()).collect(),
                    None => old.subscription.names.clone(),
                },
                pattern
                    .as_ref()
                    .unwrap_or(&old.subscription.pattern)
                    .clone(),
            ),
        };
        let assignor = request.server_assignor.as_deref().and_then(Assignor::named);
        Profile {
            instance_id: updated(&request.instance_id, &old.instance_id),
            rack_id: updated(&request.rack_id, &old.rack_id),
            client_id: self.client.id(),
            client_host: self.client.host(),
            subscription,
            rebalance_timeout_ms: match request.rebalance_timeout_ms {
                NO_TIMEOUT => old.rebalance_timeout_ms,
                given => given,
            },
            assignor: assignor.or(old.assignor),
            classic: None,
        }
    }
}

impl Consumer {
    pub fn admit_heartbeat(
        &self,
        step: &mut Step<'_>,
        beat: &ConsumerHeartbeat,
    ) -> Result<Admission, Denial> {
        let (member_id, instance_id) = (&beat.request.member_id, beat.request.instance_id.as_ref());
        if !beat.joins() {
            let id = self.identify(member_id, instance_id)?;
            let member = &self.members[&id];
            check_epoch(&member.current, beat)?;
            return self.admit(step, id.clone(), Some(id), beat.profile(&member.profile));
        }
        let holder = instance_id.and_then(|id| self.members.id_of_instance(id));
        // The same id is a join sent again, after its reply was lost.
        if let Some(holder) = holder.filter(|holder| *holder != member_id)
            && let member = &self.members[holder]
            && member.current.epoch != AWAY_EPOCH
            && member.profile.classic.is_none()
        {
            let message =
                format!("The instance id belongs to member {holder}, which has not left.");
            return Err(Denial::new(ResponseError::UnreleasedInstanceId, message));
        }
        let known = holder.or(self.members.id(member_id));
        let profile = match known {
            Some(known) => beat.profile(&self.members[known].profile),
            None => beat.profile(&Profile::default()),
        };
        self.admit(step, copy_text(member_id), known.cloned(), profile)
    }

    pub fn on_heartbeat(
        &mut self,
        step: &mut Step<'_>,
        beat: &ConsumerHeartbeat,
        admission: Admission,
    ) -> Reply {
        if !admission.profile.subscription.pattern.is_empty() {
            self.planner.view_as(&beat.client);
        }
        let (id, owned) = (admission.id.clone(), beat.owned());
        let report = Report {
            epoch: beat.request.member_epoch,
            owned: owned.as_deref(),
            is_resubscribed: self.enrol(step, admission),
        };
        let before = self.members[&id].current.clone();
        self.reconcile(step, &id, &report);

        let current = &self.members[&id].current;
        let is_news = !Rc::ptr_eq(&before, current) && before.assigned != current.assigned;
        let must_tell = is_news || beat.is_full() || report.epoch != before.epoch;
        let mut interval = step.heartbeat_interval();
        if current.state == MemberState::Unreleased || !self.has_fresh_target() {
            interval = interval.min(WAITING_INTERVAL);
        }
        Reply::ConsumerHeartbeat(
            ConsumerGroupHeartbeatResponse::default()
                .with_member_id(Some(id))
                .with_member_epoch(current.epoch)
                .with_heartbeat_interval_ms(interval.as_millis() as i32)
                .with_assignment(must_tell.then(|| assignment(current))),
        )
    }

    pub fn on_leaving_heartbeat(&mut self, beat: &ConsumerHeartbeat) -> Result<Reply, Denial> {
        let request = &beat.request;
        let id = self.identify(&request.member_id, request.instance_id.as_ref())?;
        if request.member_epoch == AWAY_EPOCH {
            let current = &self.members[&id].current;
            let away = Current {
                epoch: AWAY_EPOCH,
                previous_epoch: current.previous_epoch,
                state: current.state,
                assigned: current.assigned_ids().map(|id| (id, JOIN_EPOCH)).collect(),
                revoking: Vec::new(),
            };
            self.members.set_current(&id, away);
            self.rebalances.cancel(&id);
        } else {
            self.remove(&id);
        }
        Ok(Reply::ConsumerHeartbeat(
            ConsumerGroupHeartbeatResponse::default()
                .with_member_id(Some(id))
                .with_member_epoch(request.member_epoch),
        ))
    }
}

/// A member may be one reply behind, if it has nothing that has since gone to another.
fn check_epoch(current: &Current, beat: &ConsumerHeartbeat) -> Result<(), ResponseError> {
    let epoch = beat.request.member_epoch;
    let still_holds =
        |owned: Vec<PartitionId>| owned.iter().all(|id| current.epoch_of(id).is_some());
    let missed_a_reply = || {
        epoch == current.previous_epoch
            && current.epoch != AWAY_EPOCH
            && beat.owned().is_some_and(still_holds)
    };
    if epoch == current.epoch || missed_a_reply() {
        Ok(())
    } else {
        Err(ResponseError::FencedMemberEpoch)
    }
}

fn assignment(current: &Current) -> Assignment {
    let topics = by_topic(current.assigned_ids()).into_iter();
    let topics = topics.map(|(topic, indexes)| {
        TopicPartitions::default()
            .with_topic_id(topic.0)
            .with_partitions(indexes)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
