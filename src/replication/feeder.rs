//! The leader's end of a pull connection.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::rc::{Rc, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Replication;
use super::link::Link;
use super::throttle::Gate;
use crate::io::{Signal, Slices};
use crate::metadata::{BrokerEpoch, BrokerId, LeaderEpoch, LogEnd, PartitionId};
use crate::net::{Frame, Socket};
use crate::protocol::{Ending, Feed, FloorOrder, FloorReport, Pull, ResponseFrames};
use crate::replica::Agreement;
use crate::shard::{Partition, Shard, Tap};

/// A frame takes no more partitions once it has this much.
const FRAME_BYTES: usize = 4 * 1024 * 1024;
/// Of one partition, but for a larger first batch.
const PARTITION_BYTES: usize = 1024 * 1024;
/// A new high watermark waits this long for records that it can travel with.
const HIGH_WATERMARK_DELAY: Duration = Duration::from_millis(10);

type Item = (u32, Feed<Slices>);

struct Feeder {
    shard: Rc<Shard>,
    follower: BrokerId,
    follower_epoch: BrokerEpoch,
    subscriptions: RefCell<FxHashMap<u32, Rc<Subscription>>>,
    credits: Cell<u32>,
    /// Those that may have records to send, in the order of their turns.
    due: RefCell<VecDeque<Weak<Subscription>>>,
    /// Those that may have a new high watermark or floor.
    stale: RefCell<Vec<Weak<Subscription>>>,
    gate: Rc<Gate>,
    /// What needs no credit.
    notices: RefCell<Vec<Item>>,
    is_nudged: Cell<bool>,
    changed: Signal,
}

struct Subscription {
    feeder: Weak<Feeder>,
    slot: u32,
    partition: Rc<Partition>,
    epoch: LeaderEpoch,
    /// `None` after its last records.
    next_offset: Cell<Option<i64>>,
    high_watermark: Cell<i64>,
    floor: Cell<FloorOrder>,
    is_due: Cell<bool>,
    is_stale: Cell<bool>,
}

/// Returns when the connection is to be closed.
pub async fn serve_follower(
    shard: Rc<Shard>,
    socket: Socket,
    follower: BrokerId,
    follower_epoch: BrokerEpoch,
) {
    let link = Link::new(shard.mesh.service::<Replication>(), socket);
    let feeder = Rc::new(Feeder {
        shard,
        follower,
        follower_epoch,
        subscriptions: RefCell::default(),
        credits: Cell::new(0),
        due: RefCell::default(),
        stale: RefCell::default(),
        gate: Rc::default(),
        notices: RefCell::default(),
        is_nudged: Cell::new(false),
        changed: Signal::default(),
    });
    let on_frame = |frame: Frame| {
        let (credits, pulls) = Pull::decode_frame(frame.bytes)?;
        feeder
            .credits
            .update(|held| held.saturating_add(credits.into()));
        pulls
            .into_iter()
            .for_each(|(slot, pull)| feeder.on_pull(slot, pull));
        feeder.changed.notify();
        Ok(())
    };
    let nudge = || {
        feeder.is_nudged.set(true);
        feeder.changed.notify();
    };
    let error = link.run(on_frame, feeder.write(&link), nudge).await;
    tracing::debug!("broker {follower} no longer pulls: {error:#}");
}

impl Tap for Subscription {
    fn on_change(self: Rc<Self>, is_urgent: bool) {
        let Some(feeder) = self.feeder.upgrade() else {
            return;
        };
        if is_urgent && !self.is_due.replace(true) {
            feeder.due.borrow_mut().push_back(Rc::downgrade(&self));
            feeder.changed.notify();
        } else if !is_urgent && !self.is_stale.replace(true) {
            feeder.stale.borrow_mut().push(Rc::downgrade(&self));
            feeder.changed.notify();
        }
    }
}

impl Feeder {
    fn on_pull(self: &Rc<Self>, slot: u32, pull: Pull) {
        match pull {
            Pull::Subscribe {
                id,
                leader_epoch,
                end,
                settled,
                floor,
            } => match self.admit(id, leader_epoch, end, settled, floor) {
                Err(ending) => self.notices.borrow_mut().push((slot, Feed::Ended(ending))),
                Ok(partition) => {
                    let subscription = Rc::new(Subscription {
                        feeder: Rc::downgrade(self),
                        slot,
                        partition,
                        epoch: leader_epoch,
                        next_offset: Cell::new(Some(end.offset)),
                        high_watermark: Cell::new(0),
                        floor: Cell::new(FloorOrder {
                            deleted_below: floor.deleted_below,
                            ..FloorOrder::default()
                        }),
                        is_due: Cell::new(false),
                        is_stale: Cell::new(false),
                    });
                    let tap = Rc::downgrade(&subscription);
                    subscription.partition.add_tap(tap);
                    self.subscriptions
                        .borrow_mut()
                        .insert(slot, subscription.clone());
                    subscription.on_change(true);
                }
            },
            Pull::Settled(offset) => {
                if let Some(partition) = self.led(slot) {
                    partition.on_follower_progress(self.follower, self.follower_epoch, offset);
                }
            }
            Pull::Floor(floor) => {
                if let Some(partition) = self.led(slot) {
                    partition.on_follower_floor(self.follower, self.follower_epoch, floor);
                }
            }
            Pull::Unsubscribe => drop(self.subscriptions.borrow_mut().remove(&slot)),
            Pull::Failed => {
                let led = self.led(slot);
                self.subscriptions.borrow_mut().remove(&slot);
                if let Some(partition) = led {
                    partition.on_follower_failed(self.follower, self.follower_epoch);
                }
            }
        }
    }

    /// The subscription's partition, while its epoch lasts.
    fn led(&self, slot: u32) -> Option<Rc<Partition>> {
        let subscriptions = self.subscriptions.borrow();
        let current = subscriptions
            .get(&slot)
            .filter(|it| it.partition.leads_in(it.epoch));
        current.map(|it| it.partition.clone())
    }

    /// A follower's offset counts only once its log is known to be a prefix of the leader's.
    fn admit(
        &self,
        id: PartitionId,
        epoch: LeaderEpoch,
        end: LogEnd,
        settled: i64,
        floor: FloorReport,
    ) -> Result<Rc<Partition>, Ending> {
        let shard = &self.shard;
        let owner = shard
            .route_table()
            .by_id(id.topic)
            .and_then(|route| route.owner(id.index));
        if let Some(owner) = owner.filter(|owner| *owner != shard.mesh.here()) {
            return Err(Ending::Moved(owner.0));
        }
        let is_current = shard
            .members()
            .brokers
            .get(&self.follower)
            .is_some_and(|broker| broker.epoch == self.follower_epoch);
        let is_ready = |partition: &Rc<Partition>| {
            is_current && partition.leads_in(epoch) && partition.log.check_readable().is_ok()
        };
        let partition = shard.partition(id).filter(is_ready).ok_or(Ending::NotNow)?;
        let log = &partition.log;
        let restart = || {
            let (offset, mut producers) = (log.first_offset(), Vec::new());
            log.producers_before(offset).encode(&mut producers);
            Ending::Restart {
                offset,
                purge: log.floor().purge(),
                producers: producers.into(),
            }
        };
        match log.compare(end) {
            Agreement::Disjoint => return Err(restart()),
            Agreement::Diverged(shared) => return Err(Ending::Diverged(shared)),
            Agreement::Prefix if !log.floor().can_feed(floor, end.offset) => return Err(restart()),
            Agreement::Prefix => {}
        }
        partition.on_follower_floor(self.follower, self.follower_epoch, floor);
        let is_follower =
            partition.on_follower_progress(self.follower, self.follower_epoch, settled);
        is_follower.then_some(partition).ok_or(Ending::NotNow)
    }

    async fn write(&self, link: &Link) -> anyhow::Result<Infallible> {
        let io = &self.shard.io;
        let mut frames = ResponseFrames::default();
        let has_urgent = || {
            (self.credits.get() > 0 && !self.due.borrow().is_empty())
                || !self.notices.borrow().is_empty()
                || self.is_nudged.get()
        };
        let mut stale_deadline = None;
        loop {
            self.changed
                .until(|| (has_urgent() || !self.stale.borrow().is_empty()).then_some(()))
                .await;
            if !self.stale.borrow().is_empty() {
                let deadline = *stale_deadline.get_or_insert(io.now() + HIGH_WATERMARK_DELAY);
                io.within(deadline, self.changed.until(|| has_urgent().then_some(())))
                    .await;
            }
            let mut items = self.notices.take();
            let has_records = self.credits.get() > 0 && self.read_due(&mut items).await;
            if stale_deadline
                .take_if(|deadline| io.now() >= *deadline)
                .is_some()
            {
                for subscription in self.stale.take().iter().filter_map(Weak::upgrade) {
                    subscription.is_stale.set(false);
                    items.extend(subscription.take_high_watermark());
                    items.extend(subscription.take_floor());
                }
            }
            if self.is_nudged.replace(false) || !items.is_empty() {
                self.credits
                    .update(|credits| credits - u32::from(has_records));
                frames.push_feeds(has_records.into(), items);
                link.send(&mut frames).await?;
            }
        }
    }

    /// True if it found records.
    async fn read_due(&self, items: &mut Vec<Item>) -> bool {
        let (mut bytes, mut throttled_bytes) = (0, 0);
        while bytes < FRAME_BYTES && !(bytes > 0 && self.shard.storage.is_short_of_files()) {
            let Some(next) = self.due.borrow_mut().pop_front() else {
                break;
            };
            let Some(subscription) = next.upgrade() else {
                continue;
            };
            subscription.is_due.set(false);
            let is_throttled = subscription.partition.throttles(self.follower);
            let allowance = is_throttled.then(|| self.gate.allowance(&self.shard, throttled_bytes));
            if allowance == Some(0) {
                self.gate.hold(subscription.slot, next);
                continue;
            }
            match subscription.read(allowance).await {
                Ok(Some(feed)) => {
                    if let Feed::Records { records, .. } = &feed {
                        bytes += records.len();
                        throttled_bytes += if is_throttled { records.len() } else { 0 };
                    }
                    items.extend(subscription.take_replaced_below());
                    items.push((subscription.slot, feed));
                    items.extend(subscription.take_floor());
                }
                Ok(None) => subscription.on_change(false),
                Err(ending) => {
                    self.subscriptions.borrow_mut().remove(&subscription.slot);
                    items.push((subscription.slot, Feed::Ended(ending)));
                }
            }
        }
        if throttled_bytes > 0 {
            self.gate.charge(&self.shard, throttled_bytes);
        }
        bytes > 0
    }
}

impl Subscription {
    /// `allowance` is what the throttle lets through, if it applies.
    async fn read(
        self: &Rc<Self>,
        allowance: Option<usize>,
    ) -> Result<Option<Feed<Slices>>, Ending> {
        let log = &self.partition.log;
        let read = match self.next_offset.get() {
            Some(offset) if self.partition.leads_in(self.epoch) => {
                let max_bytes = PARTITION_BYTES.min(allowance.unwrap_or(usize::MAX));
                Some((offset, log.read_settled(offset, max_bytes).await))
            }
            _ => None,
        };
        if !self.partition.leads_in(self.epoch) {
            return Err(Ending::NotNow);
        }
        let Some((offset, read)) = read else {
            return Ok(None);
        };
        // If retention has overtaken the follower, its next subscription is told so.
        let read = read.map_err(|_| Ending::NotNow)?;
        let Some(epoch) = log.epoch_at(offset).filter(|_| !read.records.is_empty()) else {
            return Ok(None);
        };
        self.next_offset
            .set(read.next_offset.filter(|next| *next <= epoch.offset));
        if self
            .next_offset
            .get()
            .is_some_and(|next| next < log.settled_offset())
        {
            self.clone().on_change(true);
        }
        self.high_watermark.set(log.committed_offset());
        Ok(Some(Feed::Records {
            high_watermark: self.high_watermark.get(),
            epoch: epoch.last_epoch,
            is_last: self.next_offset.get().is_none(),
            has_gaps: read.has_gaps,
            records: read.records,
        }))
    }

    /// The one part of the floor that has to arrive before the records that it covers.
    fn take_replaced_below(&self) -> Option<Item> {
        self.take_order(FloorOrder {
            replaced_below: self.partition.log.floor().replaced_below(),
            ..self.floor.get()
        })
    }

    fn take_floor(&self) -> Option<Item> {
        let mut order = self.partition.log.floor().order();
        // A log cannot start past its end.
        if self.next_offset.get() < Some(order.deleted_below) {
            order.deleted_below = self.floor.get().deleted_below;
        }
        self.take_order(order)
    }

    fn take_order(&self, order: FloorOrder) -> Option<Item> {
        let is_news = self.partition.leads_in(self.epoch) && self.floor.replace(order) != order;
        is_news.then_some((self.slot, Feed::Floor(order)))
    }

    fn take_high_watermark(&self) -> Option<Item> {
        let offset = self.partition.log.committed_offset();
        let is_news =
            self.partition.leads_in(self.epoch) && self.high_watermark.replace(offset) != offset;
        is_news.then_some((self.slot, Feed::HighWatermark(offset)))
    }
}
