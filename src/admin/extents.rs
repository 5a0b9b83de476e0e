//! Asks partitions' leaders, wherever they are, what their logs hold and what a consumer has yet to read.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::join_all;
use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::view::{PATIENCE, View};
use crate::calls::{Call, Kind, wire_struct};
use crate::metadata::{BrokerId, PartitionId};
use crate::shard::{ByOwner, Partition, Shard};

const PARTITIONS_PER_CALL: usize = 512;
const PARTITIONS_PER_TURN: usize = 128;
/// Reading a log costs as much as looking at this many partitions.
const READ_WEIGHT: usize = 16;
/// On each shard.
const TIMESTAMPS_MAX: usize = 100_000;

/// A partition, and the offset of a consumer if that is of interest.
pub type Position = (PartitionId, Option<i64>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent {
    pub start: i64,
    /// The high watermark.
    pub end: i64,
    pub bytes: i64,
    /// Offsets from the consumer's to the end, or 0 if none of them is a record.
    pub unread: i64,
    /// Of the first of them.
    pub unread_timestamp: Option<i64>,
}

wire_struct!(Extent {
    start,
    end,
    bytes,
    unread,
    unread_timestamp
});

/// In the order asked. `None` where no leader answered.
pub async fn look_up(view: &View, positions: &[Position]) -> Vec<Option<Extent>> {
    let mut by_leader = BTreeMap::<BrokerId, Vec<usize>>::new();
    for (place, (id, _)) in positions.iter().enumerate() {
        if let Some(leader) = view.leader(*id) {
            by_leader.entry(leader).or_default().push(place);
        }
    }
    let ask = async |(leader, places): (&BrokerId, &Vec<usize>)| {
        let mut answers = Vec::with_capacity(places.len());
        for places in places.chunks(PARTITIONS_PER_CALL) {
            let positions = places.iter().map(|place| positions[*place]).collect();
            match view.call(*leader, Inspect { positions }, PATIENCE).await {
                Ok(extents) => answers.extend(places.iter().copied().zip(extents)),
                Err(_) => break,
            }
        }
        answers
    };
    let answers = join_all(by_leader.iter().map(ask)).await;
    in_order(positions.len(), answers.into_iter().flatten())
}

fn in_order(
    count: usize,
    answers: impl Iterator<Item = (usize, Option<Extent>)>,
) -> Vec<Option<Extent>> {
    let mut extents = vec![None; count];
    answers.for_each(|(place, extent)| extents[place] = extent);
    extents
}

pub struct Inspect {
    positions: Vec<Position>,
}

wire_struct!(Inspect { positions });

impl Call for Inspect {
    const KIND: Kind = Kind::Inspect;
    type Reply = Vec<Option<Extent>>;

    async fn serve(self, shard: Rc<Shard>) -> Self::Reply {
        let mut shares = ByOwner::new(&shard.mesh, self.positions.len());
        for (place, &(id, offset)) in self.positions.iter().enumerate() {
            let routes = shard.route_table();
            if let Some(owner) = routes.by_id(id.topic).and_then(|it| it.owner(id.index)) {
                shares.push(owner, (place, (id, offset)));
            }
        }
        let answers = shares.call(&shard.mesh, inspect_all).await;
        in_order(self.positions.len(), answers.into_iter())
    }
}

async fn inspect_all(
    shard: Rc<Shard>,
    positions: Vec<(usize, Position)>,
) -> Vec<(usize, Option<Extent>)> {
    let timestamps = shard.mesh.service::<Timestamps>();
    let (mut answers, mut work) = (Vec::with_capacity(positions.len()), 0);
    for (place, (id, offset)) in positions {
        if let Some(partition) = shard.partition(id).filter(|it| it.knows_high_watermark()) {
            let extent = inspect(&partition, offset, &timestamps, &mut work).await;
            answers.push((place, extent));
        }
        work += 1;
        if work >= PARTITIONS_PER_TURN {
            work = 0;
            shard.io.yield_now().await;
        }
    }
    answers
}

async fn inspect(
    partition: &Partition,
    offset: Option<i64>,
    timestamps: &Timestamps,
    work: &mut usize,
) -> Option<Extent> {
    let log = &partition.log;
    let (start, end) = (log.start_offset(), log.committed_offset());
    let next = offset.map_or(end, |offset| offset.max(start));
    let mut unread_timestamp = None;
    if next < end {
        let key = (partition.id, next, log.rewrites());
        let known = timestamps.0.borrow_mut().get(&key).copied();
        unread_timestamp = match known {
            Some((timestamp, seen_to)) if timestamp.is_some() || seen_to == end => timestamp,
            _ => {
                *work += READ_WEIGHT;
                let timestamp = log.timestamp_from(next).await.ok()?;
                timestamps.insert(key, (timestamp, end));
                timestamp
            }
        };
    }
    Some(Extent {
        start,
        end,
        bytes: log.size_bytes() as i64,
        unread: unread_timestamp.map_or(0, |_| end - next),
        unread_timestamp,
    })
}

/// A partition, an offset, and the log's count of rewrites.
type Key = (PartitionId, i64, u64);
/// The next record's timestamp, and the end of the log when that was looked for.
type Found = (Option<i64>, i64);

/// What a shard has found before, so that a group that stands still costs no reads.
pub struct Timestamps(RefCell<LruCache<Key, Found, FxBuildHasher>>);

impl Default for Timestamps {
    fn default() -> Self {
        // It takes no memory until it is used.
        Timestamps(LruCache::unbounded_with_hasher(FxBuildHasher).into())
    }
}

impl Timestamps {
    fn insert(&self, key: Key, found: Found) {
        let mut cache = self.0.borrow_mut();
        if cache.len() >= TIMESTAMPS_MAX {
            cache.pop_lru();
        }
        cache.put(key, found);
    }
}
