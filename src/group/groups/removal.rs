//! Removes offsets and groups: at an administrator's wish, or once nobody has used them for long.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::{Group, Groups, Key};
use crate::group::limits::{APPENDING_BYTES_MAX, COMMIT_BYTES_MAX};
use crate::group::message::error_code;
use crate::group::record::{Change, Committed};
use crate::group::step::{Step, Then};
use crate::group::{Effects, Input, Reply, Ticket, Usage};
use crate::metadata::TopicName;

/// Groups and offsets that a sweep looks at before the shard's other work gets a turn.
const SWEPT_PER_TURN: usize = 4096;

type Offsets = BTreeSet<(TopicName, i32)>;

impl Groups {
    /// A group's offsets that are on their way to the log, or wait there for a transaction to end.
    fn arriving(&self, key: Key) -> Offsets {
        let staged = self.groups[key].staged.partitions();
        let mut arriving: Offsets = staged
            .map(|(name, _, index)| (name.clone(), index))
            .collect();
        if self.groups[key].unfinished_writes > 0 {
            let writes = self.writes().filter(|write| write.key == key);
            let offsets = writes
                .flat_map(|write| write.changes.iter())
                .filter_map(Change::committed);
            arriving.extend(offsets.map(|(name, id)| (name.clone(), id.index)));
        }
        arriving
    }

    pub(super) fn delete(&mut self, key: Key, input: Input<'_>, ticket: Ticket, out: &mut Effects) {
        let mut doomed = self.arriving(key);
        self.step(key, input, out, |group, step| {
            if !group.membership.is_empty() {
                return step.reply(ticket, Reply::Delete(Err(ResponseError::NonEmptyGroup)));
            }
            let stored = group.stored.all_offsets();
            doomed.extend(stored.map(|(name, index, _)| (name.clone(), index)));
            let (mut changes, is_whole) = tombstones(&group.id, doomed);
            if is_whole {
                changes.push(Change::Metadata(None));
                step.write(changes, Then::Delete(Some(ticket)));
            } else {
                step.write(changes, Then::DeleteMore(ticket));
            }
        });
    }

    pub(super) fn delete_offsets(
        &mut self,
        key: Key,
        input: Input<'_>,
        ticket: Ticket,
        request: &OffsetDeleteRequest,
        out: &mut Effects,
    ) {
        let arriving = self.arriving(key);
        self.step(key, input, out, |group, step| {
            match group.plan_offset_delete(step, request, &arriving) {
                Ok((changes, response)) if changes.is_empty() => {
                    step.reply(ticket, Reply::DeleteOffsets(response));
                }
                Ok((changes, response)) => {
                    step.write(changes, Then::Reply(ticket, Reply::DeleteOffsets(response)));
                }
                Err(error) => step.reply(ticket, Reply::delete_offsets_error(error)),
            }
        });
    }

    /// Removes the expired offsets of some groups. Start at 0, and go on from what it returns.
    pub fn sweep(&mut self, input: Input<'_>, from: usize, out: &mut Effects) -> Option<usize> {
        let mut looked_at = 0;
        for key in from..self.groups.capacity() {
            if self.appending_bytes >= APPENDING_BYTES_MAX {
                return None;
            } else if looked_at >= SWEPT_PER_TURN {
                return Some(key);
            }
            let Some(Group { stored, .. }) = self.groups.get(key) else {
                continue;
            };
            looked_at += 1 + stored.all_offsets().count();
            let retention_ms = self.config.offsets_retention_ms;
            // Most groups have nothing old enough, and then who uses what does not matter.
            if (stored.all_offsets())
                .any(|(_, _, it)| it.has_expired(0, retention_ms, input.wall_ms))
            {
                let arriving = self.arriving(key);
                self.step(key, input, out, |group, step| group.expire(step, &arriving));
            }
        }
        None
    }
}

impl Committed {
    fn has_expired(&self, unused_since_ms: i64, retention_ms: i64, now_ms: i64) -> bool {
        let by_default = self
            .timestamp_ms
            .max(unused_since_ms)
            .saturating_add(retention_ms);
        self.expiry_ms.unwrap_or(by_default) <= now_ms
    }
}

impl Group {
    fn expire(&mut self, step: &mut Step<'_>, arriving: &Offsets) {
        let (since_ms, in_use) = match self.membership.usage(step) {
            Usage::None { since_ms } if self.membership.is_vacant() => (since_ms, BTreeSet::new()),
            Usage::Consumers {
                topics: Some(topics),
                is_rebalancing: false,
            } => (0, topics),
            _ => return,
        };
        let expired = self.stored.all_offsets().filter(|(name, _, committed)| {
            committed.has_expired(since_ms, step.config.offsets_retention_ms, step.wall_ms)
                && !in_use.contains(name.as_bytes())
        });
        let expired = expired.map(|(name, index, _)| (name.clone(), index));
        let (mut changes, _) = tombstones(&self.id, expired.filter(|it| !arriving.contains(it)));
        if changes.len() == self.stored.all_offsets().count() && self.membership.is_vacant() {
            changes.push(Change::Metadata(None));
            step.write(changes, Then::Delete(None));
        } else if !changes.is_empty() {
            step.write(changes, Then::Nothing);
        }
    }

    fn plan_offset_delete(
        &mut self,
        step: &Step<'_>,
        request: &OffsetDeleteRequest,
        arriving: &Offsets,
    ) -> Result<(Vec<Change>, OffsetDeleteResponse), ResponseError> {
        let in_use = match self.membership.usage(step) {
            Usage::None { .. } => Some(BTreeSet::new()),
            Usage::Consumers { topics, .. } => topics,
            Usage::Opaque => return Err(ResponseError::NonEmptyGroup),
        };
        let mut doomed = Offsets::new();
        let mut response = OffsetDeleteResponse::default();
        for asked in request.topics.iter().filter(|it| !it.partitions.is_empty()) {
            let topic = step.topics.named(&asked.name);
            let mut delete = |index| {
                let topic = topic
                    .as_ref()
                    .filter(|topic| topic.partition(index).is_some());
                let topic = topic.ok_or(ResponseError::UnknownTopicOrPartition)?;
                if in_use.as_ref().is_none_or(|it| it.contains(&*asked.name)) {
                    return Err(ResponseError::GroupSubscribedToTopic);
                }
                let offset = (topic.name.clone(), index);
                let stored = self.stored.offsets(topic);
                if stored.is_some_and(|it| it.contains_key(&index)) || arriving.contains(&offset) {
                    doomed.insert(offset);
                }
                Ok(())
            };
            let partitions = asked.partitions.iter().map(|partition| {
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(error_code(delete(partition.partition_index)))
            });
            let answer = OffsetDeleteResponseTopic::default().with_name(asked.name.clone());
            response
                .topics
                .push(answer.with_partitions(partitions.collect()));
        }
        match tombstones(&self.id, doomed) {
            (changes, true) => Ok((changes, response)),
            _ => Err(ResponseError::InvalidRequest),
        }
    }

    /// Once its offsets and its classic record are gone from the log the rest follows, unless the
    /// group has been taken up again meanwhile.
    pub(super) fn on_deleted(
        &mut self,
        step: &Step<'_>,
        ticket: Option<Ticket>,
        outcome: Result<(), ResponseError>,
    ) {
        if outcome.is_ok() && self.membership.is_empty() && !self.has_offsets() {
            self.membership.classic = Default::default();
            self.membership.drop_consumer();
            self.forget_at = Some(step.now);
        }
        if let Some(ticket) = ticket {
            self.membership
                .backlog
                .reply(ticket, Reply::Delete(outcome));
        }
    }
}

/// As many as fit in one write, and whether that is all of them.
fn tombstones(
    group_id: &str,
    offsets: impl IntoIterator<Item = (TopicName, i32)>,
) -> (Vec<Change>, bool) {
    let (mut changes, mut bytes) = (Vec::new(), 0);
    for (name, index) in offsets {
        let change = Change::offset_tombstone(&name, index);
        bytes += change.size(group_id);
        if bytes > COMMIT_BYTES_MAX {
            return (changes, false);
        }
        changes.push(change);
    }
    (changes, true)
}
