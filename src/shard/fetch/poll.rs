//! One fetch over a set: reading what is due, waiting for enough, and keeping to the byte limits.

use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use super::owner::{ReadOrder, read_all};
use super::set::{FetchSet, Found};
use crate::log::Read;
use crate::protocol::{FetchedPartition, PartitionOffsets, TopicKey};
use crate::shard::ByOwner;

pub struct FetchLimits {
    pub min_bytes: usize,
    pub max_bytes: usize,
    /// A batch that is cut short would use up a quota for nothing.
    pub whole_batches: bool,
    pub deadline: Instant,
    /// The consumer's, if it may be sent to a follower there.
    pub rack: Option<Arc<str>>,
}

/// Asked before each read of a partition.
type Admit<'a> = &'a mut dyn FnMut(&TopicKey) -> Result<(), ResponseError>;

/// What one fetch has come to so far.
#[derive(Default)]
struct Tally {
    /// The slots that have something in `found`, and those of them that hold records.
    touched: Vec<u32>,
    holding: Vec<u32>,
    bytes: usize,
    /// Partitions that do not exist. As in Kafka, they do not end the wait for the others.
    unknown: usize,
    /// An error, or records that no wait would add to.
    is_urgent: bool,
}

impl FetchSet {
    /// The partitions that the client has to hear of. If this is dropped, the set must be too.
    pub async fn fetch(&mut self, limits: FetchLimits, admit: Admit<'_>) -> Vec<FetchedPartition> {
        let io = self.shard.io.clone();
        let mut tally = Tally::default();
        let mut has_let_go = false;
        loop {
            self.read_due(&mut tally, &limits, admit).await;
            let is_enough = tally.bytes >= limits.min_bytes || tally.is_urgent;
            if is_enough || tally.unknown >= self.slots.len() || io.now() >= limits.deadline {
                break;
            }
            // A parked fetch only counts its records, so that it holds no memory and no file.
            for key in tally.holding.drain(..) {
                let found = self.slots[key as usize]
                    .found
                    .as_mut()
                    .expect("it was touched");
                found.counted_bytes += std::mem::take(&mut found.read.records).len();
                has_let_go = true;
            }
            let has_woken = || (!self.woken.slots.borrow().is_empty()).then_some(());
            if io
                .within(limits.deadline, self.woken.signal.until(has_woken))
                .await
                .is_none()
            {
                break;
            }
        }
        if has_let_go {
            for key in std::mem::take(&mut tally).touched {
                self.slots[key as usize].found = None;
                self.slots[key as usize].quiet_at = None;
                self.make_due(key);
            }
            self.read_due(&mut tally, &limits, admit).await;
        }
        self.report(tally.touched, &limits)
    }

    async fn read_due(&mut self, tally: &mut Tally, limits: &FetchLimits, admit: Admit<'_>) {
        let budget = limits.max_bytes;
        let (shard, woken) = (self.shard.clone(), self.woken.clone());
        for key in woken.slots.borrow_mut().drain(..) {
            if let Some(slot) = self.slots.get_mut(key as usize) {
                slot.quiet_at = None;
                self.make_due(key);
            }
        }
        let mut due = std::mem::take(&mut self.due);
        due.retain(|key| {
            self.slots
                .get_mut(*key as usize)
                .is_some_and(|slot| std::mem::take(&mut slot.is_due))
        });
        due.sort_unstable_by_key(|key| self.slots[*key as usize].turn);

        let mut orders = ByOwner::new(&shard.mesh, due.len());
        for key in due.drain(..) {
            let watch = self.watch(key);
            let slot = &mut self.slots[key as usize];
            let Some((offset, max_bytes)) = slot.unread() else {
                continue;
            };
            let was_known = slot.place.take().is_some();
            let place = admit(&slot.topic)
                .and_then(|()| shard.route_table().find(&slot.topic)?.locate(slot.index));
            match place {
                Ok((owner, id)) => {
                    slot.place = Some((owner, id));
                    let leader_epoch = slot.wanted.leader_epoch;
                    let last_fetched_epoch = slot
                        .wanted
                        .last_fetched_epoch
                        .filter(|_| offset == slot.wanted.offset);
                    orders.push(
                        owner,
                        ReadOrder {
                            rack: limits.rack.clone(),
                            whole_batches: limits.whole_batches,
                            is_read_committed: self.is_read_committed,
                            watch,
                            id,
                            leader_epoch,
                            last_fetched_epoch,
                            offset,
                            max_bytes,
                        },
                    );
                }
                Err(error) => {
                    tally.unknown += 1;
                    tally.is_urgent |= was_known || error == ResponseError::NotLeaderOrFollower;
                    self.note(tally, key, Err(error));
                }
            }
        }
        self.due = due;

        for result in orders
            .call(&shard.mesh, move |shard, orders| {
                read_all(shard, orders, budget)
            })
            .await
        {
            // Reading stops short of the end at a segment's end, and once the response is full.
            tally.is_urgent |=
                result
                    .outcome
                    .as_ref()
                    .map_or(true, |(offsets, read)| match read.next_offset {
                        Some(next_offset) => next_offset < offsets.end(self.is_read_committed),
                        None => read.records.is_empty(),
                    });
            self.note(tally, result.slot, result.outcome);
        }
    }

    fn note(
        &mut self,
        tally: &mut Tally,
        key: u32,
        outcome: Result<(PartitionOffsets, Read), ResponseError>,
    ) {
        let slot = &mut self.slots[key as usize];
        let (offsets, read) = match outcome {
            Ok((offsets, read)) => (Ok(offsets), read),
            Err(error) => (Err(error), Read::default()),
        };
        if slot.found.is_none() {
            tally.touched.push(key);
        }
        if !read.records.is_empty() {
            tally.holding.push(key);
            tally.bytes += read.records.len();
        }
        slot.quiet_at = read.next_offset.filter(|next| {
            offsets.is_ok_and(|offsets| *next >= offsets.end(self.is_read_committed))
        });
        let counted_bytes = slot.found.as_ref().map_or(0, |found| found.counted_bytes);
        slot.found = Some(Found {
            offsets,
            read,
            counted_bytes,
        });
    }

    fn report(&mut self, mut touched: Vec<u32>, limits: &FetchLimits) -> Vec<FetchedPartition> {
        touched.sort_unstable_by_key(|key| self.slots[*key as usize].turn);
        let mut partitions = Vec::with_capacity(touched.len());
        let mut bytes = 0;
        for key in touched {
            let turn = self.take_turn();
            let slot = &mut self.slots[key as usize];
            let Found { offsets, read, .. } = slot.found.take().expect("it was touched");
            let (mut records, mut aborted) = (read.records, read.aborted);
            // The first batch goes out whatever its size, so that a consumer can always go on.
            let limit = slot
                .wanted
                .max_bytes
                .min(limits.max_bytes.saturating_sub(bytes));
            records.truncate(match bytes {
                0 => limit.max(read.first_batch_bytes),
                _ if read.first_batch_bytes > limit => 0,
                _ if limits.whole_batches && records.len() > limit => 0,
                _ => limit,
            });
            bytes += records.len();
            match (offsets, slot.place) {
                (Err(error), _) => self.shard.metrics.on_partition_error(ApiKey::Fetch, error),
                (_, Some((_, id))) if !records.is_empty() => {
                    self.shard.metrics.on_fetched(id.topic, records.len());
                }
                _ => {}
            }
            if records.is_empty() {
                aborted.clear();
            } else {
                slot.turn = turn;
            }
            let reported = std::mem::replace(&mut slot.reported, offsets.ok());
            let is_redirected = offsets.is_ok_and(|offsets| offsets.is_redirection());
            if !records.is_empty()
                || is_redirected
                || reported.is_none()
                || reported != slot.reported
            {
                let (topic, index) = (slot.topic.clone(), slot.index);
                partitions.push(FetchedPartition {
                    leader: None,
                    topic,
                    index,
                    offsets,
                    records,
                    aborted,
                });
            }
            if slot.unread().is_some() {
                self.make_due(key);
            }
        }
        partitions
    }
}
