//! The partitions that a connection fetches, and what it knows of each.

use std::collections::HashMap;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use slab::Slab;

use super::owner::unwatch_all;
use super::watch::{Watch, Woken};
use crate::io::ShardId;
use crate::log::Read;
use crate::metadata::{NAME_BYTES_MAX, PartitionId};
use crate::protocol::{PartitionOffsets, TopicKey};
use crate::shard::{ByOwner, Shard};

/// How many more partitions than the broker has a set may keep between requests.
const UNKNOWN_PARTITIONS_MAX: usize = 1000;

/// What the client asks of one partition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Wanted {
    pub offset: i64,
    pub max_bytes: usize,
    pub leader_epoch: i32,
    /// Of the record before `offset`, if the client wants that checked.
    pub last_fetched_epoch: Option<i32>,
}

pub(super) struct Slot {
    pub topic: TopicKey,
    pub index: i32,
    pub wanted: Wanted,
    /// Partitions are served in this order, and one that gave records goes to the back.
    pub turn: u64,
    /// Where its watch may be.
    pub place: Option<(ShardId, PartitionId)>,
    /// The log ended here when it was read, and the watch has not fired since.
    pub quiet_at: Option<i64>,
    /// It is in the set's `due`.
    pub is_due: bool,
    /// What the client was last told.
    pub reported: Option<PartitionOffsets>,
    /// What the fetch under way has found.
    pub found: Option<Found>,
}

pub(super) struct Found {
    pub offsets: Result<PartitionOffsets, ResponseError>,
    pub read: Read,
    /// Bytes that were read and let go again while the fetch waits for more.
    pub counted_bytes: usize,
}

impl Slot {
    /// From where and how much to read next, unless that is known to give nothing.
    pub fn unread(&self) -> Option<(i64, usize)> {
        let (offset, counted_bytes) = match &self.found {
            Some(found) => (found.read.next_offset?, found.counted_bytes),
            None => (self.wanted.offset, 0),
        };
        let max_bytes = self.wanted.max_bytes.checked_sub(counted_bytes)?;
        (self.quiet_at != Some(offset)).then_some((offset, max_bytes))
    }
}

pub struct FetchSet {
    pub(super) shard: Rc<Shard>,
    id: u64,
    pub(super) woken: Rc<Woken>,
    pub(super) slots: Slab<Slot>,
    /// Clients choose these keys, so the hash is a keyed one.
    keys: HashMap<(TopicKey, i32), u32>,
    /// The slots that the next read has to look at. Some may have been removed since.
    pub(super) due: Vec<u32>,
    next_turn: u64,
    has_long_name: bool,
    pub(super) is_read_committed: bool,
}

impl FetchSet {
    pub fn new(shard: Rc<Shard>) -> FetchSet {
        let (id, woken) = shard.watchers.register();
        FetchSet {
            shard,
            id,
            woken,
            slots: Slab::new(),
            keys: HashMap::new(),
            due: Vec::new(),
            next_turn: 0,
            has_long_name: false,
            is_read_committed: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Whether it holds too much that does not exist to be kept between requests.
    pub fn is_oversized(&self) -> bool {
        self.has_long_name
            || self.slots.len()
                > self.shard.route_table().partition_count() + UNKNOWN_PARTITIONS_MAX
    }

    /// Each request of a session names its isolation level anew.
    pub fn set_read_committed(&mut self, is_read_committed: bool) {
        if std::mem::replace(&mut self.is_read_committed, is_read_committed) != is_read_committed {
            let keys = self.slots.iter().map(|(key, _)| key as u32);
            self.woken.slots.borrow_mut().extend(keys);
        }
    }

    /// Makes it hold just these, in this order, and report on all of them.
    pub fn replace(&mut self, partitions: impl Iterator<Item = (TopicKey, i32, Wanted)>) {
        let first_turn = self.next_turn;
        for (topic, index, wanted) in partitions {
            let (key, turn) = (self.want(topic, index, wanted), self.take_turn());
            let slot = &mut self.slots[key as usize];
            (slot.turn, slot.quiet_at, slot.reported) = (turn, None, None);
        }
        let unlisted = self.slots.iter().filter(|(_, slot)| slot.turn < first_turn);
        let unlisted: Vec<_> = unlisted
            .map(|(_, slot)| (slot.topic.clone(), slot.index))
            .collect();
        self.forget(unlisted.into_iter());
    }

    /// Adds these, or changes what is asked of them.
    pub fn update(&mut self, partitions: impl Iterator<Item = (TopicKey, i32, Wanted)>) {
        for (topic, index, wanted) in partitions {
            self.want(topic, index, wanted);
        }
    }

    /// Has the next fetch look at every partition, changed or not.
    pub fn reconsider(&mut self) {
        let keys: Vec<u32> = self.keys.values().copied().collect();
        for key in keys {
            self.slots[key as usize].quiet_at = None;
            self.make_due(key);
        }
    }

    pub fn forget(&mut self, partitions: impl Iterator<Item = (TopicKey, i32)>) {
        let mut watches = ByOwner::new(&self.shard.mesh, 0);
        for partition in partitions {
            if let Some(key) = self.keys.remove(&partition)
                && let Some((owner, id)) = self.slots.remove(key as usize).place
            {
                watches.push(owner, (id, self.watch(key)));
            }
        }
        watches.tell(&self.shard.mesh, unwatch_all);
    }

    fn want(&mut self, topic: TopicKey, index: i32, wanted: Wanted) -> u32 {
        let partition = (topic, index);
        let key = self
            .keys
            .get(&partition)
            .copied()
            .unwrap_or_else(|| self.add(partition.0.detached(), index, wanted));
        let slot = &mut self.slots[key as usize];
        if slot.wanted.leader_epoch != wanted.leader_epoch {
            slot.quiet_at = None;
        }
        slot.wanted = wanted;
        self.make_due(key);
        key
    }

    fn add(&mut self, topic: TopicKey, index: i32, wanted: Wanted) -> u32 {
        self.has_long_name |= matches!(&topic, TopicKey::Name(name) if name.len() > NAME_BYTES_MAX);
        let turn = self.take_turn();
        let slot = Slot {
            topic: topic.clone(),
            index,
            wanted,
            turn,
            place: None,
            quiet_at: None,
            is_due: false,
            reported: None,
            found: None,
        };
        let key = self.slots.insert(slot) as u32;
        self.keys.insert((topic, index), key);
        key
    }

    pub(super) fn make_due(&mut self, key: u32) {
        if !std::mem::replace(&mut self.slots[key as usize].is_due, true) {
            self.due.push(key);
        }
    }

    pub(super) fn take_turn(&mut self) -> u64 {
        self.next_turn += 1;
        self.next_turn - 1
    }

    pub(super) fn watch(&self, slot: u32) -> Watch {
        Watch {
            shard: self.shard.mesh.here(),
            set: self.id,
            slot,
        }
    }
}

impl Drop for FetchSet {
    fn drop(&mut self) {
        self.replace(std::iter::empty());
        self.shard.watchers.unregister(self.id);
    }
}
