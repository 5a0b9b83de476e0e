//! The table of groups: routes each event to its group, and keeps the queue of unfinished writes,
//! the deadlines and the count of bytes held.

mod deleted_topics;
mod inspect;
mod removal;
mod requests;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::rc::Rc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use slab::Slab;

pub use self::inspect::Filter;
use super::consumer::Records;
use super::deadlines::Deadlines;
use super::limits::{GROUP_BYTES, GROUPS_MAX, HELD_BYTES_MAX, ID_BYTES_MAX};
use super::membership::Membership;
use super::record::Change;
use super::step::{Step, Then, Write};
use super::stored::Stored;
use super::{Append, Effects, Input, RecordError, Reply, copy_text};
use crate::config::GroupConfig;
use crate::metadata::{TopicId, TopicName};
use crate::records::Record;

/// The groups of one partition of `__consumer_offsets`.
///
/// Call [`replay`](Self::replay) for every record in the log and then
/// [`on_loaded`](Self::on_loaded), before any other event.
pub struct Groups {
    config: GroupConfig,
    groups: Slab<Group>,
    /// Never iterated, so its order cannot show.
    keys: HashMap<StrBytes, Key>,
    /// Which groups have offsets for a topic, so that deleting one visits no others.
    committers: BTreeMap<(TopicId, Key), TopicName>,
    deadlines: Deadlines<Key>,
    /// In log order. The first always has changes.
    unfinished: VecDeque<Unfinished>,
    /// Lent to each step, and empty between them.
    decided: Vec<Write>,
    held_bytes: usize,
    appending_bytes: usize,
    warned_full: bool,
}

type Key = usize;

#[derive(Default)]
struct Group {
    id: StrBytes,
    stored: Stored,
    membership: Membership,
    /// The records of its consumer group, until the load ends.
    replayed: Records,
    unfinished_writes: usize,
    /// Set while it has no members and no offsets.
    forget_at: Option<Instant>,
    /// Its share of `Groups::held_bytes`.
    counted_bytes: usize,
}

struct Unfinished {
    key: Key,
    changes: Rc<Vec<Change>>,
    bytes: usize,
    then: Then,
}

impl Groups {
    pub fn new(config: GroupConfig) -> Self {
        Self {
            config,
            groups: Slab::new(),
            keys: HashMap::new(),
            committers: BTreeMap::new(),
            deadlines: Deadlines::default(),
            unfinished: VecDeque::new(),
            decided: Vec::new(),
            held_bytes: 0,
            appending_bytes: 0,
            warned_full: false,
        }
    }

    pub fn replay(&mut self, record: &Record<'_>) -> Result<(), RecordError> {
        let (group_id, change) = Change::decode(record)?;
        let key = self.find(group_id).unwrap_or_else(|| self.insert(group_id));
        match change {
            Change::Consumer(id, Some(value)) => drop(self.groups[key].replayed.insert(id, value)),
            Change::Consumer(id, None) => drop(self.groups[key].replayed.remove(&id)),
            change => self.apply(key, &change),
        }
        let Group {
            stored, replayed, ..
        } = &self.groups[key];
        if stored.metadata().is_none() && stored.topics().is_empty() && replayed.is_empty() {
            self.remove(key);
        }
        Ok(())
    }

    /// Resumes each group as it was stored, and drops the offsets of topics that are gone.
    pub fn on_loaded(&mut self, input: Input<'_>, out: &mut Effects) {
        let keys: Vec<Key> = self.groups.iter().map(|(key, _)| key).collect();
        for key in keys {
            self.step(key, input, out, |group, step| {
                let records = std::mem::take(&mut group.replayed);
                group
                    .membership
                    .restore(step, group.stored.metadata(), records);
            });
        }
        let topics: BTreeSet<TopicId> = self.committers.keys().map(|(topic, _)| *topic).collect();
        for topic in topics
            .into_iter()
            .filter(|topic| input.topics.with_id(*topic).is_none())
        {
            self.on_topic_deleted(input, topic, out);
        }
    }

    /// The oldest unreported append has committed, or has failed with this error for clients.
    pub fn on_appended(
        &mut self,
        input: Input<'_>,
        outcome: Result<(), ResponseError>,
        out: &mut Effects,
    ) {
        let write = self.unfinished.pop_front().expect("an append is in flight");
        self.finish(write, input, outcome, out);
        while let Some(read) = self
            .unfinished
            .pop_front_if(|write| write.changes.is_empty())
        {
            self.finish(read, input, Ok(()), out);
        }
    }

    /// When [`on_time`](Self::on_time) next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first()
    }

    /// Acts on the deadlines of the group that is most overdue, if any is.
    pub fn on_time(&mut self, input: Input<'_>, out: &mut Effects) {
        let Some(key) = self.deadlines.pop_due(input.now) else {
            return;
        };
        self.step(key, input, out, |group, step| {
            group.membership.on_time(step);
            if group.is_due_to_be_forgotten(step.now) {
                group.membership.drop_consumer();
                if group.stored.metadata().is_some() {
                    step.write(vec![Change::Metadata(None)], Then::Discard);
                }
            }
        });
    }

    fn finish(
        &mut self,
        write: Unfinished,
        input: Input<'_>,
        outcome: Result<(), ResponseError>,
        out: &mut Effects,
    ) {
        self.appending_bytes -= write.bytes;
        if outcome.is_ok() || matches!(write.then, Then::Discard) {
            for change in write.changes.iter() {
                self.apply(write.key, change);
            }
        }
        let mut goes_on = None;
        self.step(write.key, input, out, |group, step| {
            group.unfinished_writes -= 1;
            let Membership {
                classic, backlog, ..
            } = &mut group.membership;
            if group.unfinished_writes == 0 {
                classic.on_writes_finished(group.stored.metadata());
            }
            match write.then {
                Then::Nothing | Then::Discard => {}
                Then::Reply(ticket, reply) => step.reply(ticket, reply.unless_failed(outcome)),
                Then::Fetch(ticket, fetch) => {
                    step.reply(
                        ticket,
                        Reply::Fetch(fetch.answer(&group.stored, input.topics)),
                    );
                }
                Then::Backlog => backlog.on_written(step, outcome),
                Then::DeleteMore(ticket) if outcome.is_ok() => goes_on = Some(ticket),
                Then::DeleteMore(ticket) => step.reply(ticket, Reply::Delete(outcome)),
                Then::Delete(ticket) => group.on_deleted(step, ticket, outcome),
                Then::Assign { generation } => {
                    classic.on_assignment_stored(step, generation, outcome)
                }
                Then::Rename(renamed) => classic.on_rename_stored(step, renamed, outcome),
            }
        });
        match goes_on {
            Some(ticket) if self.groups.contains(write.key) => {
                self.delete(write.key, input, ticket, out)
            }
            Some(ticket) => out.replies.push((ticket, Reply::Delete(Ok(())))),
            None => {}
        }
    }

    /// The one way that stored state changes.
    fn apply(&mut self, key: Key, change: &Change) {
        let delta = self.groups[key].stored.apply(change);
        if let Some(topic) = delta.removed {
            self.committers.remove(&(topic, key));
        }
        if let (Some(topic), Change::Offset { topic: name, .. }) = (delta.added, change) {
            self.committers.insert((topic, key), name.clone());
        }
    }

    /// Lets `event` change one group, then queues its writes and brings the books up to date.
    fn step(
        &mut self,
        key: Key,
        input: Input<'_>,
        out: &mut Effects,
        event: impl FnOnce(&mut Group, &mut Step<'_>),
    ) {
        let mut step = Step {
            group_id: self.groups[key].id.clone(),
            now: input.now,
            wall_ms: input.wall_ms,
            topics: input.topics,
            settings: input.settings,
            config: &self.config,
            room_bytes: self.room_bytes(),
            out_of_room: false,
            replies: &mut out.replies,
            writes: &mut self.decided,
        };
        let group = &mut self.groups[key];
        event(group, &mut step);
        group.membership.flush(&mut step);
        let out_of_room = step.out_of_room;
        for Write { changes, then } in self.decided.drain(..) {
            let bytes = changes.iter().map(|change| change.size(&group.id)).sum();
            let changes = Rc::new(changes);
            if !changes.is_empty() {
                out.appends.push(Append {
                    group_id: group.id.clone(),
                    changes: changes.clone(),
                });
            }
            group.unfinished_writes += 1;
            self.appending_bytes += bytes;
            self.unfinished.push_back(Unfinished {
                key,
                changes,
                bytes,
                then,
            });
        }
        self.settle(key, input.now);
        if out_of_room {
            self.warn_full();
        }
    }

    fn settle(&mut self, key: Key, now: Instant) {
        let group = &mut self.groups[key];
        let bytes = GROUP_BYTES + group.id.len() + group.stored.bytes() + group.membership.bytes();
        self.held_bytes = self.held_bytes - group.counted_bytes + bytes;
        group.counted_bytes = bytes;

        // Kafka sweeps as often, so a group that empties for a moment counts its epochs on, as there.
        let grace = self.config.offsets_retention_check_interval;
        let vacant = group.membership.is_vacant() && group.stored.topics().is_empty();
        group.forget_at = vacant.then(|| group.forget_at.unwrap_or(now + grace));
        let has_records = group.stored.metadata().is_some() || group.membership.consumer.is_some();
        if group.is_due_to_be_forgotten(now) && !has_records {
            return self.remove(key);
        }
        let forget_at = group.forget_at.filter(|_| group.is_written());
        match group.membership.next_deadline().or(forget_at) {
            Some(deadline) => self.deadlines.set(&key, deadline),
            None => self.deadlines.cancel(&key),
        }
    }

    fn find(&self, group_id: &str) -> Option<Key> {
        self.keys.get(group_id.as_bytes()).copied()
    }

    /// Fails with `full` if the partition has no room for another group.
    fn create(&mut self, group_id: &str, full: ResponseError) -> Result<Key, ResponseError> {
        if group_id.len() > ID_BYTES_MAX {
            return Err(ResponseError::InvalidGroupId);
        }
        if self.groups.len() >= GROUPS_MAX || self.room_bytes() < GROUP_BYTES + group_id.len() {
            self.warn_full();
            return Err(full);
        }
        Ok(self.insert(group_id))
    }

    fn insert(&mut self, group_id: &str) -> Key {
        let id = copy_text(group_id);
        let key = self.groups.insert(Group {
            id: id.clone(),
            ..Group::default()
        });
        self.keys.insert(id, key);
        key
    }

    fn remove(&mut self, key: Key) {
        let group = self.groups.remove(key);
        self.keys.remove(&group.id);
        self.deadlines.cancel(&key);
        self.held_bytes -= group.counted_bytes;
    }

    /// What counts against `HELD_BYTES_MAX`.
    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes + self.appending_bytes
    }

    /// What the log should hold of a group, if it is a consumer group.
    #[cfg(test)]
    pub(super) fn consumer_records(&self, group_id: &str) -> Option<Records> {
        let consumer = self.groups[self.find(group_id)?]
            .membership
            .consumer
            .as_ref()?;
        let with_value = |key| consumer.value_of(&key).map(|value| (key, value));
        consumer.keys().map(with_value).collect()
    }

    fn room_bytes(&self) -> usize {
        HELD_BYTES_MAX.saturating_sub(self.held_bytes())
    }

    fn warn_full(&mut self) {
        if !std::mem::replace(&mut self.warned_full, true) {
            tracing::warn!(
                "refusing new groups, members or offsets: a partition of __consumer_offsets holds \
                 {} of {GROUPS_MAX} groups and {} of {HELD_BYTES_MAX} bytes",
                self.groups.len(),
                self.held_bytes,
            );
        }
    }
}

impl Group {
    fn is_written(&self) -> bool {
        self.unfinished_writes == 0 && self.membership.backlog.is_empty()
    }

    fn is_due_to_be_forgotten(&self, now: Instant) -> bool {
        self.is_written() && self.forget_at.is_some_and(|at| at <= now)
    }
}
