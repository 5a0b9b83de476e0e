//! The checker's copy of one replica's batch headers, kept up by reading only what is new.

use std::collections::VecDeque;
use std::rc::Rc;

use super::{History, Invariant};
use crate::metadata::LogEnd;
use crate::records::{BatchHeader, batches};
use crate::shard::Partition;
use crate::sim::machine::{Host, Thread};

const READ_BYTES: usize = 4 << 20;

/// While these stay the same, so does the replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marks {
    start: i64,
    committed: i64,
    settled: i64,
    end: LogEnd,
    leader_epoch: i32,
    is_leader: bool,
}

pub struct Replica {
    pub shard: usize,
    pub history: Rc<History>,
    host: Host,
    partition: Rc<Partition>,
    /// `None` while the log cannot be read.
    seen: Option<Marks>,
    /// Its batches from `agreed` on. All before that are known to be the history's.
    rest: VecDeque<BatchHeader>,
    agreed: i64,
}

impl Replica {
    pub fn new(host: Host, shard: usize, partition: Rc<Partition>, history: Rc<History>) -> Self {
        Replica {
            shard,
            history,
            host,
            partition,
            seen: None,
            rest: VecDeque::new(),
            agreed: 0,
        }
    }

    pub fn is_of(&self, partition: &Rc<Partition>) -> bool {
        Rc::ptr_eq(&self.partition, partition)
    }

    pub fn marks(&self) -> Marks {
        let log = &self.partition.log;
        Marks {
            start: log.start_offset(),
            committed: log.committed_offset(),
            settled: log.settled_offset(),
            end: log.log_end(),
            leader_epoch: self.partition.leader_epoch().0,
            is_leader: self.partition.is_leader(),
        }
    }

    pub fn end(&self) -> i64 {
        let last = self.rest.back();
        last.map_or(self.agreed, |last| last.last_offset() + 1)
    }

    /// Up to where it has the committed log. `None` if that cannot be told just now.
    pub fn held(&mut self) -> Option<i64> {
        while let Some(header) = self.rest.pop_front_if(|header| self.history.has(header)) {
            self.agreed = header.last_offset() + 1;
        }
        self.seen.map(|_| self.agreed)
    }

    /// It has the whole history and nothing else, and knows that.
    pub fn is_complete(&self) -> bool {
        let offsets = |marks: Marks| [self.agreed, marks.committed, marks.end.offset];
        self.seen.map(offsets) == Some([self.history.end_offset(); 3])
    }

    /// True if it has changed.
    pub fn look(&mut self, thread: &Thread) -> bool {
        let (marks, host) = (self.marks(), self.host);
        if self.seen == Some(marks) {
            return false;
        }
        tracing::debug!("{}: {marks:?}", self.history);
        self.history.on_epoch_known(marks.leader_epoch, host);
        if marks.is_leader {
            self.history.on_led(marks.leader_epoch, host);
        }
        self.seen = self.read(thread, marks).map(|()| marks);
        if self.seen.is_some() {
            self.commit(marks.committed);
            self.history.on_started_at(marks.start, host);
        }
        true
    }

    pub fn take_last_look(&mut self) {
        if self.seen.is_some() {
            self.commit(self.marks().committed.min(self.end()));
        }
    }

    fn read(&mut self, thread: &Thread, marks: Marks) -> Option<()> {
        // A truncation and an append in one turn show only in the epoch.
        let is_same_epoch = |seen: Marks| seen.end.last_epoch == marks.end.last_epoch;
        if marks.settled < self.end() || !self.seen.is_some_and(is_same_epoch) {
            self.rest.clear();
            self.agreed = self.agreed.min(marks.settled);
        }
        if marks.start > self.agreed {
            self.rest
                .retain(|header| header.base_offset() >= marks.start);
            self.agreed = marks.start;
        }
        let log = self.partition.log.clone();
        while self.end() < marks.settled {
            let from = self.end();
            let bytes = thread.observe(async {
                let read = log.read_settled(from, READ_BYTES).await?;
                anyhow::Ok(read.records.load(thread.io()).await?)
            })?;
            let bytes = bytes.inspect_err(|error| tracing::debug!("{error}")).ok()?;
            for (header, body) in batches(&bytes).map_while(Result::ok) {
                if header.base_offset() == self.end() && header.crc_matches(body) {
                    self.rest.push_back(header);
                }
            }
            if self.end() == from {
                let detail = format!("has no good batch at {from} on broker {}", self.host);
                self.history.fail(Invariant::ReplicasAgree, detail);
                return None;
            }
        }
        Some(())
    }

    fn commit(&mut self, high_watermark: i64) {
        self.held();
        while self.agreed < high_watermark {
            let Some(header) = self.rest.pop_front() else {
                let detail = format!("is committed past its end on broker {}", self.host);
                return self.history.fail(Invariant::ReplicasAgree, detail);
            };
            self.history.on_committed(&header, self.host);
            self.agreed = header.last_offset() + 1;
        }
    }
}
