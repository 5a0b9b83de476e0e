//! A partition on its owner: its log, its leader epoch, and the fetches that wait for it.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use rustc_hash::FxHashSet;

use super::Shard;
use super::fetch::Watch;
use crate::log::{Appended, Log, LogError, Observer};
use crate::metadata::LeaderEpoch;
use crate::records::ValidBatch;
use crate::replica::{Refusals, SequenceError};

pub struct Partition {
    pub log: Rc<Log>,
    pub leader_epoch: LeaderEpoch,
    shard: Rc<Shard>,
    refusals: RefCell<Refusals<()>>,
    /// Each is told of the next change only.
    pub(super) watches: RefCell<FxHashSet<Watch>>,
}

impl Partition {
    pub(super) fn new(shard: Rc<Shard>, log: Rc<Log>, leader_epoch: LeaderEpoch) -> Rc<Partition> {
        let partition = Rc::new(Partition {
            log,
            leader_epoch,
            shard,
            refusals: RefCell::default(),
            watches: RefCell::default(),
        });
        let observer = Rc::downgrade(&partition);
        partition.log.set_observer(observer);
        partition
    }

    /// `is_overtaking` says that an earlier batch of its producer was refused before it got here.
    pub fn append(&self, batch: ValidBatch, is_overtaking: bool) -> Result<Appended, LogError> {
        let (header, now_ms) = (*batch.header(), self.shard.io.wall_ms());
        let is_overtaking = is_overtaking
            || self
                .refusals
                .borrow_mut()
                .is_overtaking(|| (), &header, now_ms);
        let result = self.log.append(batch, self.leader_epoch, is_overtaking);
        if let Err(LogError::DiskFull | LogError::Sequence(SequenceError::TooManyProducers)) =
            result
        {
            self.refusals.borrow_mut().note((), &header, now_ms);
        }
        result
    }

    /// Checks the epoch that a client believes to be current. It sends -1 if it knows none.
    pub fn check_epoch(&self, believed: i32) -> Result<(), ResponseError> {
        match believed.cmp(&self.leader_epoch.0) {
            _ if believed == -1 => Ok(()),
            Ordering::Less => Err(ResponseError::FencedLeaderEpoch),
            Ordering::Equal => Ok(()),
            Ordering::Greater => Err(ResponseError::UnknownLeaderEpoch),
        }
    }
}

impl Observer for Partition {
    fn on_log_changed(&self) {
        let mut watches = self.watches.borrow_mut();
        if !watches.is_empty() {
            watches.drain().for_each(|watch| watch.fire(&self.shard));
        }
    }
}

pub fn log_error_code(error: &LogError) -> ResponseError {
    match error {
        LogError::Deleted => ResponseError::UnknownTopicOrPartition,
        LogError::Stopping => ResponseError::NotLeaderOrFollower,
        LogError::DiskFull | LogError::Offline | LogError::Unreadable(_) => {
            ResponseError::KafkaStorageError
        }
        // The one code that tells a client that its batch may or may not be in the log.
        LogError::Unfinished => ResponseError::RequestTimedOut,
        LogError::LargerThanSegment => ResponseError::RecordListTooLarge,
        LogError::OffsetOutOfRange => ResponseError::OffsetOutOfRange,
        LogError::Sequence(error) => error.error_code(),
    }
}
