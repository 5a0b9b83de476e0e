//! The follower's end of a pull connection.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use futures::channel::oneshot;
use futures::future::{Either, select};
use rustc_hash::FxHashMap;

use super::Replication;
use super::link::Link;
use super::throttle::pay;
use crate::config::Side;
use crate::io::{Queue, Signal};
use crate::log::LogError;
use crate::metadata::BrokerId;
use crate::net::{Frame, Permit, Socket};
use crate::peer::{self, Purpose};
use crate::protocol::{Ending, Feed, Pull, ResponseFrames};
use crate::records;
use crate::shard::{Following, Partition};

/// Frames with records that may be on their way or unsettled at once.
const PULLS_IN_FLIGHT: u16 = 3;
const REDIAL_PAUSE_MIN: Duration = Duration::from_millis(10);
const REDIAL_PAUSE_MAX: Duration = Duration::from_millis(640);

/// Throttled replicas have connections of their own, so that they hold up no others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub leader: BrokerId,
    pub shard: u16,
    pub is_throttled: bool,
}

/// Why a partition is no longer pulled.
#[derive(Debug)]
pub enum Stop {
    /// It only takes a new subscription to go on.
    Again,
    Leader(Ending),
    /// A batch that fails its checksum, or does not follow the log's last.
    BadBatch,
    /// The log takes no appends.
    Refused,
}

/// Lasts as long as one connection, from the first attempt to make it.
pub struct Puller {
    replication: Rc<Replication>,
    source: Source,
    pulled: RefCell<FxHashMap<u32, Pulled>>,
    next_slot: Cell<u32>,
    unsettled: Queue<Unsettled>,
    outbox: RefCell<Outbox>,
    outbox_changed: Signal,
}

struct Pulled {
    partition: Rc<Partition>,
    following: Following,
    stop: oneshot::Sender<Stop>,
}

/// What the leader has yet to be told.
#[derive(Default)]
struct Outbox {
    credits: u16,
    items: Vec<(u32, Pull)>,
    is_due: bool,
}

/// Records that are appended, and the offsets to report once they are settled.
#[derive(Default)]
struct Unsettled {
    ends: Vec<Awaited>,
    credits: u16,
    bytes: usize,
    _permit: Option<Permit>,
}

struct Awaited {
    slot: u32,
    partition: Rc<Partition>,
    following: Following,
    end: i64,
}

impl Awaited {
    /// For all that the log has now.
    fn new(slot: u32, partition: Rc<Partition>, following: Following) -> Awaited {
        let end = partition.log.log_end().offset;
        Awaited {
            slot,
            partition,
            following,
            end,
        }
    }

    /// Whether the records have settled. `None` while that is open.
    fn outcome(&self) -> Option<bool> {
        let log = &self.partition.log;
        // Only settled records are ever truncated.
        let is_settled = log.settled_offset() >= self.end.min(log.log_end().offset);
        let is_void =
            log.check_sound().is_err() || self.partition.following() != Some(self.following);
        (is_settled || is_void).then_some(is_settled)
    }
}

impl Replication {
    /// Pulls the partition until something stops that, or `following` is outdated.
    pub(super) async fn pull(
        self: &Rc<Self>,
        source: Source,
        partition: &Rc<Partition>,
        following: Following,
    ) -> Stop {
        let running = self.pullers.borrow().get(&source).and_then(Weak::upgrade);
        let puller = running.unwrap_or_else(|| Puller::start(self, source));
        let (stop, stopped) = oneshot::channel();
        let slot = puller.subscribe(Pulled {
            partition: partition.clone(),
            following,
            stop,
        });
        match select(
            stopped,
            pin!(puller.report_floor(slot, partition, following)),
        )
        .await
        {
            Either::Left((stop, _)) => stop.unwrap_or(Stop::Again),
            Either::Right(_) => {
                puller.stop(slot, Stop::Again);
                Stop::Again
            }
        }
    }
}

impl Puller {
    fn start(replication: &Rc<Replication>, source: Source) -> Rc<Puller> {
        let puller = Rc::new(Puller {
            replication: replication.clone(),
            source,
            pulled: RefCell::default(),
            next_slot: Cell::new(0),
            unsettled: Queue::default(),
            outbox: RefCell::new(Outbox {
                credits: PULLS_IN_FLIGHT,
                ..Outbox::default()
            }),
            outbox_changed: Signal::default(),
        });
        (replication.pullers.borrow_mut()).insert(source, Rc::downgrade(&puller));
        replication.shard.io.spawn(puller.clone().run());
        puller
    }

    fn post(&self, fill: impl FnOnce(&mut Outbox)) {
        let outbox = &mut *self.outbox.borrow_mut();
        fill(outbox);
        outbox.is_due = true;
        self.outbox_changed.notify();
    }

    fn subscribe(&self, pulled: Pulled) -> u32 {
        let (slot, partition) = (
            self.next_slot.replace(self.next_slot.get().wrapping_add(1)),
            &pulled.partition,
        );
        let (end, settled) = (partition.log.log_end(), partition.log.settled_offset());
        let subscribe = Pull::Subscribe {
            id: partition.id,
            leader_epoch: pulled.following.leader_epoch,
            end,
            settled,
            floor: partition.log.floor().report(),
        };
        self.post(|outbox| outbox.items.push((slot, subscribe)));
        if settled < end.offset {
            self.unsettled.push(Unsettled {
                ends: vec![Awaited::new(slot, partition.clone(), pulled.following)],
                ..Unsettled::default()
            });
        }
        self.pulled.borrow_mut().insert(slot, pulled);
        slot
    }

    /// Tells the leader of each change since the subscription, until `following` is outdated.
    async fn report_floor(&self, slot: u32, partition: &Partition, following: Following) {
        let is_outdated = || partition.following() != Some(following);
        let floor = || partition.log.floor().report();
        loop {
            let reported = floor();
            partition
                .until_state(|| is_outdated() || floor() != reported)
                .await;
            if is_outdated() {
                return;
            }
            self.post(|outbox| outbox.items.push((slot, Pull::Floor(floor()))));
        }
    }

    fn stop(&self, slot: u32, stop: Stop) {
        if let Some(pulled) = self.pulled.borrow_mut().remove(&slot) {
            let last = match stop {
                Stop::Refused => Pull::Failed,
                _ => Pull::Unsubscribe,
            };
            self.post(|outbox| outbox.items.push((slot, last)));
            // Its task may have moved on already.
            let _ = pulled.stop.send(stop);
        }
    }

    /// `None` once the partition follows someone else, also if its task has yet to notice.
    fn partition(&self, slot: u32) -> Option<(Rc<Partition>, Following)> {
        let pulled = self.pulled.borrow();
        let pulled = pulled
            .get(&slot)
            .filter(|pulled| pulled.partition.following() == Some(pulled.following))?;
        Some((pulled.partition.clone(), pulled.following))
    }

    async fn run(self: Rc<Self>) {
        if let Some(socket) = self.dial().await {
            let link = Link::new(self.replication.clone(), socket);
            let write = async {
                select(pin!(self.write(&link)), pin!(self.report()))
                    .await
                    .factor_first()
                    .0
            };
            let error = link
                .run(|frame| self.on_frame(frame), write, || self.post(|_| {}))
                .await;
            tracing::debug!(
                "no longer pulling from broker {}: {error:#}",
                self.source.leader
            );
            drop(link);
            self.replication.shard.io.sleep(REDIAL_PAUSE_MIN).await;
        }
        self.replication.pullers.borrow_mut().remove(&self.source);
        self.pulled.take();
    }

    /// Tries for as long as a partition needs it.
    async fn dial(&self) -> Option<Socket> {
        let (
            Replication {
                shard, credentials, ..
            },
            leader,
        ) = (&*self.replication, self.source.leader);
        let mut pause = REDIAL_PAUSE_MIN;
        while !self.pulled.borrow().is_empty() {
            let endpoint = shard
                .members()
                .brokers
                .get(&leader)
                .and_then(|broker| broker.replication.clone());
            if let Some((endpoint, epoch)) = endpoint.zip(shard.own_epoch()) {
                let purpose = Purpose::Pull {
                    shard: self.source.shard,
                    epoch,
                };
                match peer::dial(&shard.io, credentials, leader, &endpoint, purpose).await {
                    Ok(socket) => return Some(socket),
                    Err(error) if pause == REDIAL_PAUSE_MAX / 2 => tracing::warn!(
                        "cannot reach broker {leader} at {endpoint} to pull from it: {error}"
                    ),
                    Err(_) => {}
                }
            }
            shard.io.sleep(pause).await;
            pause = REDIAL_PAUSE_MAX.min(pause * 2);
        }
        None
    }

    fn on_frame(&self, frame: Frame) -> anyhow::Result<()> {
        let bytes = frame.bytes.len();
        let (credits, feeds) = Feed::decode_frame(frame.bytes)?;
        let mut ends = Vec::new();
        for (slot, feed) in feeds {
            let Some((partition, following)) = self.partition(slot) else {
                continue;
            };
            match feed {
                Feed::Ended(ending) => self.stop(slot, Stop::Leader(ending)),
                Feed::HighWatermark(offset) => partition.log.set_replicated(offset),
                Feed::Floor(order) => partition.log.follow_floor(order),
                Feed::Records {
                    high_watermark,
                    epoch,
                    is_last,
                    has_gaps,
                    records,
                } => {
                    partition.log.set_replicated(high_watermark);
                    if let Err(stop) = append(&partition, epoch, &records, is_last, has_gaps) {
                        self.stop(slot, stop);
                    }
                    // Also for a subscription that has ended, or catching up could outrun the disk.
                    ends.push(Awaited::new(slot, partition, following));
                }
            }
        }
        if credits > 0 {
            self.unsettled.push(Unsettled {
                ends,
                credits,
                bytes,
                _permit: frame.permit,
            });
        }
        Ok(())
    }

    /// Credit goes back only for what is settled, so a slow disk slows the pulls.
    async fn report(&self) -> anyhow::Result<Infallible> {
        loop {
            for unsettled in self.unsettled.next().await {
                for awaited in &unsettled.ends {
                    let is_settled = awaited.partition.until(|| awaited.outcome()).await;
                    let (slot, end) = (awaited.slot, awaited.end);
                    match self.partition(slot) {
                        None => {}
                        Some(_) if is_settled => {
                            self.post(|outbox| outbox.items.push((slot, Pull::Settled(end))))
                        }
                        Some(_) => self.stop(slot, Stop::Refused),
                    }
                }
                if self.source.is_throttled {
                    pay(&self.replication.shard, Side::Follower, unsettled.bytes).await;
                }
                self.post(|outbox| outbox.credits += unsettled.credits);
            }
        }
    }

    async fn write(&self, link: &Link) -> anyhow::Result<Infallible> {
        let mut frames = ResponseFrames::default();
        loop {
            self.outbox_changed
                .until(|| self.outbox.borrow().is_due.then_some(()))
                .await;
            let Outbox { credits, items, .. } = self.outbox.take();
            ensure!(
                credits > 0 || !items.is_empty() || !self.pulled.borrow().is_empty(),
                "no partition needs it"
            );
            frames.push_pulls(credits, items);
            link.send(&mut frames).await?;
        }
    }
}

/// Appends the whole batches of `epoch` that `records` start with. An error ends the subscription.
fn append(
    partition: &Partition,
    epoch: i32,
    records: &Bytes,
    is_last: bool,
    has_gaps: bool,
) -> Result<(), Stop> {
    let mut taken = 0;
    for batch in records::batches(records) {
        let (header, body) = batch.map_err(|_| Stop::BadBatch)?;
        if header.leader_epoch() != epoch {
            break;
        }
        if !header.crc_matches(body) {
            return Err(Stop::BadBatch);
        }
        partition
            .log
            .append_replica(&header, records.slice_ref(body), has_gaps)
            .map_err(|error| match error {
                LogError::NotNext => Stop::BadBatch,
                _ => Stop::Refused,
            })?;
        taken += header.size();
    }
    match taken {
        0 => Err(Stop::BadBatch),
        _ if is_last || taken < records.len() => Err(Stop::Again),
        _ => Ok(()),
    }
}
