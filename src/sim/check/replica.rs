//! The checker's copy of one replica's batch headers, kept up by reading only what is new.

use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;

use super::history::Contents;
use super::keys::keyed;
use super::{History, Invariant};
use crate::metadata::LogEnd;
use crate::records::{BatchHeader, Marker, batches};
use crate::shard::Partition;
use crate::sim::machine::{Host, Thread};

const READ_BYTES: usize = 4 << 20;

/// While these stay the same, so does the replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marks {
    first: i64,
    pub start: i64,
    stable: i64,
    committed: i64,
    settled: i64,
    end: LogEnd,
    leader_epoch: i32,
    is_leader: bool,
}

impl Marks {
    pub fn is_stable(&self) -> bool {
        self.stable == self.committed
    }
}

pub struct Replica {
    pub shard: usize,
    pub history: Rc<History>,
    host: Host,
    partition: Rc<Partition>,
    /// `None` while the log cannot be read.
    seen: Option<Marks>,
    /// Its batches from `agreed` on. All before that are known to be the history's.
    rest: VecDeque<(BatchHeader, Contents)>,
    agreed: i64,
    /// The log's rewrites when its keys were last checked, unless it has gained remnants since.
    audited: Option<u64>,
    /// How far it has been read as by a `read_committed` consumer, and the log's rewrites then.
    consumed: (i64, u64),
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
            audited: None,
            consumed: (0, 0),
        }
    }

    pub fn is_of(&self, partition: &Rc<Partition>) -> bool {
        Rc::ptr_eq(&self.partition, partition)
    }

    pub fn marks(&self) -> Marks {
        let log = &self.partition.log;
        Marks {
            first: log.first_offset(),
            start: log.start_offset(),
            stable: log.last_stable_offset(),
            committed: log.committed_offset(),
            settled: log.settled_offset(),
            end: log.log_end(),
            leader_epoch: self.partition.leader_epoch().0,
            is_leader: self.partition.is_leader(),
        }
    }

    pub fn end(&self) -> i64 {
        let last = self.rest.back();
        last.map_or(self.agreed, |(last, _)| last.last_offset() + 1)
    }

    /// Up to where it has the committed log. `None` if that cannot be told just now.
    pub fn held(&mut self) -> Option<i64> {
        while let Some((header, _)) = self
            .rest
            .pop_front_if(|it| self.history.accounts_for(&it.0))
        {
            if header.base_offset() != self.agreed || !self.history.has(&header) {
                self.audited = None;
            }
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
            self.audit(thread);
            self.consume(thread);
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
            self.audit(thread);
            self.consume(thread);
        }
        true
    }

    /// Reads all of a compacted log again. That fails during a swap, and is then left to the next look.
    fn audit(&mut self, thread: &Thread) -> Option<()> {
        let log = &self.partition.log;
        if !self.history.is_compacted || self.audited == Some(log.rewrites()) {
            return None;
        }
        let (offsets, mut held) = (log.first_offset()..self.agreed, Vec::new());
        let mut next = offsets.start;
        while next < offsets.end {
            let bytes = self.read_at(thread, next)?;
            let whole = batches(&bytes).map(Result::unwrap);
            for (header, body) in whole.take_while(|it| it.0.base_offset() < offsets.end) {
                let is_good = header.crc_matches(body) && self.history.accounts_for(&header);
                assert!(
                    is_good && header.base_offset() >= next,
                    "{header:?} at {next}"
                );
                held.extend(keyed(&header, body));
                next = header.last_offset() + 1;
            }
        }
        self.history.on_read_whole(offsets, &held, self.host);
        self.audited = Some(log.rewrites());
        Some(())
    }

    fn consume(&mut self, thread: &Thread) -> Option<()> {
        let log = &self.partition.log;
        if self.consumed.1 != log.rewrites() {
            self.consumed = (0, log.rewrites());
        }
        loop {
            let next = self.consumed.0.max(log.start_offset());
            if self.history.outcomes().is_empty() || next >= log.last_stable_offset() {
                return None;
            }
            // Some reads end inside a batch.
            let max_bytes = if next % 3 == 0 { 1500 } else { READ_BYTES };
            let (bytes, aborted) = thread.observe(async {
                let read = log.read_committed(next, max_bytes).await.ok()?;
                Some((read.records.load(thread.io()).await.ok()?, read.aborted))
            })??;
            let aborted =
                Vec::from_iter(aborted.iter().map(|it| (it.producer_id, it.first_offset)));
            self.consumed.0 = self
                .history
                .on_read_committed(&bytes, &aborted, self.host)?;
        }
    }

    fn read_at(&self, thread: &Thread, offset: i64) -> Option<Bytes> {
        let bytes = thread.observe(async {
            let read = self.partition.log.read_settled(offset, READ_BYTES).await?;
            anyhow::Ok(read.records.load(thread.io()).await?)
        })?;
        bytes.inspect_err(|error| tracing::debug!("{error}")).ok()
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
        if marks.first > self.agreed {
            self.rest.retain(|it| it.0.base_offset() >= marks.first);
            self.agreed = marks.first;
        }
        let is_compacted = self.history.is_compacted;
        while self.end() < marks.settled {
            let from = self.end();
            let bytes = self.read_at(thread, from)?;
            for (header, body) in batches(&bytes).map_while(Result::ok) {
                let gap = header.base_offset() - self.end();
                if (gap == 0 || (gap > 0 && is_compacted)) && header.crc_matches(body) {
                    let records = is_compacted.then(|| keyed(&header, body));
                    let contents = (records.unwrap_or_default(), Marker::parse(&header, body));
                    self.rest.push_back((header, contents));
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
            let Some((header, contents)) = self.rest.pop_front() else {
                let detail = format!("is committed past its end on broker {}", self.host);
                return self.history.fail(Invariant::ReplicasAgree, detail);
            };
            self.history.on_committed(&header, contents, self.host);
            self.agreed = header.last_offset() + 1;
        }
    }
}
