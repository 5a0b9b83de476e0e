//! One producer's loop: which request follows which.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use fastrand::Rng;

use super::{Transactions, contents};
use crate::client::{Step, TransactionVersion, Transactor};
use crate::records::{BatchBuilder, Compression, Decoder, batches, sequence_after};

pub struct Lane<'a> {
    job: &'a Transactions,
    pub transactor: Transactor,
    pub partition: i32,
    version: TransactionVersion,
    /// The request under way, or the one to send next.
    pub step: Step,
    /// When the open transaction began or was due, and when its end was first asked for.
    pub began_at: Instant,
    pub ending_at: Instant,
    pub committed: u64,
    /// Fetched batches, from the first that is not committed.
    input: Bytes,
    /// The size of that batch, and what became of it in the open transaction.
    taken_bytes: usize,
    output: Bytes,
    commits: bool,
    sequence: i32,
    builder: BatchBuilder,
    decoder: Decoder,
    rng: Rng,
}

/// What a lane does after an answer.
pub enum Next {
    /// It sends its new step.
    Send,
    /// It has input, and no open transaction.
    Begin,
    Done,
}

impl<'a> Lane<'a> {
    pub fn new(
        job: &'a Transactions,
        transactor: Transactor,
        partition: i32,
        version: TransactionVersion,
    ) -> Self {
        let mut builder = BatchBuilder::new(Compression::None);
        builder.transactional(true);
        Self {
            job,
            transactor,
            partition,
            version,
            step: Step::Fetch(0),
            began_at: Instant::now(),
            ending_at: Instant::now(),
            committed: 0,
            input: Bytes::new(),
            taken_bytes: 0,
            output: Bytes::new(),
            commits: true,
            sequence: 0,
            builder,
            decoder: Decoder::new(),
            rng: Rng::with_seed(partition as u64),
        }
    }

    /// Transforms the next batch of the input, and makes the transaction's first request the step.
    pub fn begin(&mut self) -> Result<()> {
        let (header, body) = batches(&self.input).next().context("no input is left")??;
        let (position, records) = (self.position(), self.job.transaction_records as i32);
        ensure!(
            (header.base_offset(), header.record_count()) == (position, records),
            "the input's batch at offset {position} is not the one that was written"
        );
        self.commits = self.rng.u8(..100) >= self.job.abort_percent;
        let (id, epoch) = self.transactor.producer();
        self.builder.producer(id, epoch, self.sequence);
        for record in self.decoder.records(&header, body)? {
            contents::transform(&record?, self.partition, self.commits, &mut self.builder)?;
        }
        self.sequence = sequence_after(self.sequence, records);
        self.taken_bytes = header.size();
        self.output = self.builder.finish().to_bytes();
        self.step = match self.version {
            TransactionVersion::One => Step::AddPartition,
            TransactionVersion::Two => Step::Produce(self.output.clone()),
        };
        Ok(())
    }

    /// The step has succeeded at `now`, and `fetched` is what it gave.
    pub fn advance(&mut self, fetched: Bytes, now: Instant) -> Next {
        let is_old = self.version == TransactionVersion::One;
        self.step = match self.step {
            Step::AddPartition => Step::Produce(self.output.clone()),
            Step::Produce(_) if is_old => Step::AddOffsets,
            Step::Produce(_) | Step::AddOffsets => {
                Step::CommitOffset(self.position() + self.job.transaction_records as i64)
            }
            Step::CommitOffset(_) => {
                self.ending_at = now;
                Step::End {
                    commit: self.commits,
                }
            }
            Step::Fetch(_) => {
                self.input = fetched;
                return self.between_transactions();
            }
            Step::End { commit } => {
                // A new epoch starts its sequence afresh.
                if !is_old {
                    self.sequence = 0;
                }
                if commit {
                    self.input.advance(self.taken_bytes);
                    self.committed += 1;
                }
                return self.between_transactions();
            }
        };
        Next::Send
    }

    fn between_transactions(&mut self) -> Next {
        if self.committed == self.job.transactions {
            return Next::Done;
        }
        // The last batch of a fetch may be cut short.
        if matches!(batches(&self.input).next(), Some(Ok(_))) {
            return Next::Begin;
        }
        self.step = Step::Fetch(self.position());
        Next::Send
    }

    /// The first offset of the input that is not committed.
    fn position(&self) -> i64 {
        (self.committed * self.job.transaction_records) as i64
    }
}
