//! The table of groups: routes each event to its group, and keeps the queue of unfinished writes,
//! the deadlines and the count of bytes held.

mod census;
mod deleted_topics;
mod inspect;
mod removal;
mod requests;
mod transactions;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::rc::Rc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use slab::Slab;

pub use self::census::Census;
pub use self::inspect::Filter;
use super::consumer::Records;
use super::deadlines::Deadlines;
use super::limits::{GROUP_BYTES, GROUPS_MAX, HELD_BYTES_MAX, ID_BYTES_MAX};
use super::membership::Membership;
use super::record::Change;
use super::staged::Staged;
use super::step::{Step, Then, Write};
use super::stored::Stored;
use super::{Append, Effects, Input, NewRecords, RecordError, Reply, Ticket, copy_text};
use crate::config::GroupConfig;
use crate::metadata::{TopicId, TopicName};
use crate::records::{Marker, Record};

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
    /// Which groups each producer id has staged offsets in.
    stagers: BTreeSet<(i64, Key)>,
    deadlines: Deadlines<Key>,
    /// In log order. The first always has a batch.
    unfinished: VecDeque<Queued>,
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
    staged: Staged,
    membership: Membership,
    /// The records of its consumer group, until the load ends.
    replayed: Records,
    unfinished_writes: usize,
    /// Set while it has no members and no offsets.
    forget_at: Option<Instant>,
    /// Its share of `Groups::held_bytes`.
    counted_bytes: usize,
}

#[expect(clippy::large_enum_variant, reason = "most are writes")]
enum Queued {
    Write(Unfinished),
    Marker(Ticket, Marker),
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
            stagers: BTreeSet::new(),
            deadlines: Deadlines::default(),
            unfinished: VecDeque::new(),
            decided: Vec::new(),
            held_bytes: 0,
            appending_bytes: 0,
            warned_full: false,
        }
    }

    /// `producer_id` is given for a record in a transaction.
    pub fn replay(
        &mut self,
        record: &Record<'_>,
        producer_id: Option<i64>,
    ) -> Result<(), RecordError> {
        let (group_id, change) = Change::decode(record)?;
        let key = self.find(group_id).unwrap_or_else(|| self.insert(group_id));
        match change {
            Change::Consumer(id, Some(value)) => drop(self.groups[key].replayed.insert(id, value)),
            Change::Consumer(id, None) => drop(self.groups[key].replayed.remove(&id)),
            change => self.apply(key, producer_id, &change),
        }
        self.remove_if_bare(key);
        Ok(())
    }

    /// During a replay, a group lasts only while it has records.
    fn remove_if_bare(&mut self, key: Key) {
        let group = &self.groups[key];
        if group.stored.metadata().is_none() && !group.has_offsets() && group.replayed.is_empty() {
            self.remove(key);
        }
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
        let mut topics: BTreeSet<TopicId> =
            self.committers.keys().map(|(topic, _)| *topic).collect();
        for key in self.staging() {
            topics.extend(self.groups[key].staged.partitions().map(|(_, id, _)| id));
        }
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
        match self.unfinished.pop_front().expect("an append is in flight") {
            Queued::Write(write) => self.finish(write, input, outcome, out),
            Queued::Marker(ticket, marker) => {
                self.finish_marker(ticket, marker, input, outcome, out)
            }
        }
        let is_read =
            |next: &mut Queued| matches!(next, Queued::Write(it) if it.changes.is_empty());
        while let Some(Queued::Write(read)) = self.unfinished.pop_front_if(is_read) {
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
            let producer_id = write.then.producer().map(|(id, _)| id);
            for change in write.changes.iter() {
                self.apply(write.key, producer_id, change);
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
                Then::Reply(ticket, reply) | Then::Stage(ticket, reply, _) => {
                    step.reply(ticket, reply.unless_failed(outcome))
                }
                Then::Fetch(ticket, fetch) => {
                    step.reply(
                        ticket,
                        Reply::Fetch(fetch.answer(&group.stored, &group.staged, input.topics)),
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

    /// A record has committed, live or in a replay.
    fn apply(&mut self, key: Key, producer_id: Option<i64>, change: &Change) {
        if let Some(producer_id) = producer_id {
            return self.stage(key, producer_id, change);
        }
        self.groups[key].staged.overrule(change);
        self.store(key, change);
    }

    /// The one way that stored state changes.
    fn store(&mut self, key: Key, change: &Change) {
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
                out.appends.push(Append::Records(NewRecords {
                    group_id: group.id.clone(),
                    changes: changes.clone(),
                    producer: then.producer(),
                }));
            }
            group.unfinished_writes += 1;
            self.appending_bytes += bytes;
            self.unfinished.push_back(Queued::Write(Unfinished {
                key,
                changes,
                bytes,
                then,
            }));
        }
        self.settle(key, input.now);
        if out_of_room {
            self.warn_full();
        }
    }

    fn settle(&mut self, key: Key, now: Instant) {
        let group = &mut self.groups[key];
        let offset_bytes = group.stored.bytes() + group.staged.bytes();
        let bytes = GROUP_BYTES + group.id.len() + offset_bytes + group.membership.bytes();
        self.held_bytes = self.held_bytes - group.counted_bytes + bytes;
        group.counted_bytes = bytes;

        // Kafka sweeps as often, so a group that empties for a moment counts its epochs on, as there.
        let grace = self.config.offsets_retention_check_interval;
        let vacant = group.membership.is_vacant() && !group.has_offsets();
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
        for producer_id in group.staged.producer_ids() {
            self.stagers.remove(&(producer_id, key));
        }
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

    fn writes(&self) -> impl Iterator<Item = &Unfinished> {
        self.unfinished.iter().filter_map(|queued| match queued {
            Queued::Write(write) => Some(write),
            Queued::Marker(..) => None,
        })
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
    fn has_offsets(&self) -> bool {
        !self.stored.topics().is_empty() || !self.staged.is_empty()
    }

    fn is_written(&self) -> bool {
        self.unfinished_writes == 0 && self.membership.backlog.is_empty()
    }

    fn is_due_to_be_forgotten(&self, now: Instant) -> bool {
        self.is_written() && self.forget_at.is_some_and(|at| at <= now)
    }
}
