//! One pass over a log, in slices between which the shard serves its clients.

use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::Halt;
use super::key_map::KeyMap;
use super::outcomes::Outcomes;
use super::output::Output;
use super::sieve::Sieve;
use crate::io::OpenMode;
use crate::log::Log;
use crate::log::aborts::Abort;
use crate::log::scanner::Scanner;
use crate::log::seek::damaged;
use crate::log::segment::{FileKind, Summary};
use crate::records::{BatchHeader, HEADER_BYTES, Retained};

/// A slice takes a quarter of the time that the shard's last turn took, within these bounds. So it
/// adds little to a quiet shard's latency, and still keeps up with a busy one's writes.
const SLICE_MIN: Duration = Duration::from_micros(50);
const SLICE_MAX: Duration = Duration::from_millis(1);
/// Work is counted in bytes, with this many for each record, to know when to look at the clock.
const WORK_PER_RECORD: usize = 256;
const WORK_PER_LOOK: usize = 16 * 1024;

pub struct Pass<'a> {
    log: &'a Rc<Log>,
    /// What [`Log::rewrites`] gives unless the log has been truncated.
    rewrites: u64,
    outcomes: Outcomes,
    work: usize,
    slice_end: Instant,
}

/// A closed segment.
#[derive(Clone, Copy)]
pub struct Input {
    pub base_offset: i64,
    pub summary: Summary,
    pub newest_ms: i64,
}

/// The next batch, which starts at or after `offset`, and its body. It is the caller's to skip.
async fn peek_batch<'a>(
    scanner: &'a mut Scanner<'_>,
    offset: i64,
    input: &Input,
) -> io::Result<(BatchHeader, &'a [u8])> {
    let misplaced = || damaged(format_args!("no good batch follows offset {offset}"));
    let header = scanner.peek(HEADER_BYTES).await?.ok_or_else(misplaced)?;
    let header = BatchHeader::parse(header).map_err(damaged)?;
    // The checksum leaves out the offset.
    let base_offset = header.base_offset();
    let follows = base_offset == offset || (input.summary.has_gaps && base_offset > offset);
    if !(follows && (base_offset..input.summary.end_offset).contains(&header.last_offset())) {
        return Err(misplaced());
    }
    let batch = scanner.peek(header.size()).await?.ok_or_else(misplaced)?;
    Ok((header, &batch[HEADER_BYTES..]))
}

impl<'a> Pass<'a> {
    pub fn new(log: &'a Rc<Log>) -> Pass<'a> {
        Pass {
            log,
            rewrites: log.rewrites(),
            outcomes: Outcomes::default(),
            work: 0,
            slice_end: log.io().now(),
        }
    }

    /// Gives the offset below which the log is now clean: `dirty.end`, unless the map filled.
    pub async fn run(&mut self, dirty: Range<i64>, map_bytes: usize) -> Result<i64, Halt> {
        let log = self.log;
        let records_max = log.state.borrow().records_max(&dirty);
        let mut map = KeyMap::new(
            dirty.clone(),
            records_max,
            map_bytes,
            log.io().random() as u64,
        )?;
        while map.prepare() {
            self.spend(WORK_PER_LOOK).await?;
        }
        let purge = log.floor().purge();
        let mut sieve = Sieve::new(map, purge, log.producers().decided().is_some());
        self.outcomes = Outcomes::default();
        self.map_keys(&mut sieve).await?;

        let (mut next, end) = (0, sieve.map.offsets().end);
        if !dirty.is_empty() {
            self.check()?;
            // The checkpoint that commits a swap has this too.
            let markers_below = log.producers().decided().map_or(0, |it| it.markers_below);
            log.change_floor(|floor| floor.replace_below(end.max(markers_below)));
        }
        while let Some(first) = self.input_at(next, end)? {
            let has_tombstones = log.with_segment(first.base_offset, |segment| {
                segment.has_tombstones_to_purge(log.io().wall_ms(), purge)
            });
            next = first.summary.end_offset;
            if has_tombstones || !dirty.is_empty() {
                let mut output = Output::new(log, first, self.rewrites);
                let result = self.rewrite(&mut sieve, first, &mut output).await;
                if result.is_err() {
                    output.discard().await;
                }
                next = result?;
            }
        }
        Ok(end)
    }

    fn check(&self) -> Result<(), Halt> {
        let is_current = self.log.may_compact() && self.log.rewrites() == self.rewrites;
        is_current.then_some(()).ok_or(Halt::Outdated)
    }

    async fn spend(&mut self, work: usize) -> Result<(), Halt> {
        self.work += work;
        if self.work < WORK_PER_LOOK {
            return Ok(());
        }
        self.work = 0;
        let io = self.log.io();
        let stopped = io.driver().now();
        if stopped >= self.slice_end {
            io.yield_now().await;
            let resumed = io.driver().now();
            self.slice_end = resumed + ((resumed - stopped) / 4).clamp(SLICE_MIN, SLICE_MAX);
        }
        self.check()
    }

    async fn spend_on(&mut self, header: &BatchHeader, sieve: &mut Sieve) -> Result<(), Halt> {
        let records = header.record_count().max(1) as usize;
        let bytes = header.size() + sieve.take_bytes_inflated();
        self.spend(bytes + records * WORK_PER_RECORD).await
    }

    async fn abort_of(&mut self, header: &BatchHeader) -> Result<Option<Abort>, Halt> {
        let abort = self.outcomes.abort_of(self.log, header).await;
        if header.is_transactional() {
            self.check()?;
        }
        Ok(abort?)
    }

    /// The segment that holds `offset`, or the first that retention has left, if that is below `end`.
    fn input_at(&self, offset: i64, end: i64) -> Result<Option<Input>, Halt> {
        self.check()?;
        let state = self.log.state.borrow();
        let offset = offset.max(state.first_offset());
        let segment = &state.segments[state.segment_index(offset)];
        let is_closed = segment.summary.end_offset <= state.end().segment;
        let is_stable = segment.summary.end_offset <= state.stable_offset();
        let is_wanted = offset < end.min(segment.summary.end_offset);
        Ok((is_wanted && is_closed && is_stable).then(|| Input {
            base_offset: segment.base_offset,
            summary: segment.summary,
            newest_ms: segment.newest_ms(),
        }))
    }

    async fn map_keys(&mut self, sieve: &mut Sieve) -> Result<(), Halt> {
        let (log, mut next) = (self.log, sieve.map.offsets().start);
        while let Some(input) = self.input_at(next, sieve.map.offsets().end)? {
            let found = log
                .seek(input.base_offset, next.max(input.base_offset))
                .await;
            self.check()?;
            let (file, first) = found?;
            let range = first.start.into()..input.summary.size.into();
            let mut scanner = Scanner::new(log.io(), file, range);
            let header = scanner.peek(HEADER_BYTES).await?.unwrap_or_default();
            next = BatchHeader::parse(header).map_err(damaged)?.base_offset();
            sieve.map.skip_to(next);
            while next < sieve.map.offsets().end.min(input.summary.end_offset) {
                let (header, body) = peek_batch(&mut scanner, next, &input).await?;
                let abort = self.abort_of(&header).await?;
                sieve.map_keys(&header, body, abort.is_some())?;
                scanner.skip(header.size());
                next = header.last_offset() + 1;
                self.spend_on(&header, sieve).await?;
            }
        }
        sieve.map.flush();
        Ok(())
    }

    /// Makes one segment of `input` and as many after it as fit, and gives the offset after them.
    async fn rewrite(
        &mut self,
        sieve: &mut Sieve,
        mut input: Input,
        output: &mut Output<'_>,
    ) -> Result<i64, Halt> {
        let mapped = sieve.map.offsets();
        loop {
            self.copy(sieve, &input, output).await?;
            let next = self.input_at(input.summary.end_offset, mapped.end)?;
            match next.filter(|next| !mapped.is_empty() && output.has_room_for(next)) {
                Some(next) => input = next,
                None => break,
            }
        }
        let is_swapped = output.finish().await?;
        self.rewrites += u64::from(is_swapped);
        // If retention took the first of them meanwhile, the rest are done again.
        let first_offset = self.log.first_offset();
        Ok(match first_offset > output.base_offset() {
            true => first_offset,
            false => input.summary.end_offset,
        })
    }

    async fn copy(
        &mut self,
        sieve: &mut Sieve,
        input: &Input,
        output: &mut Output<'_>,
    ) -> Result<(), Halt> {
        // A follower may have been given this input's markers since the last stretch was read.
        self.outcomes = Outcomes::default();
        let log = self.log;
        let file = log.file(input.base_offset, FileKind::Log, OpenMode::Existing);
        let file = file.await;
        self.check()?;
        let file = file?;
        output.start_input(input, &file).await?;
        let mut scanner = Scanner::new(log.io(), file, 0..input.summary.size.into());
        let (mut next, retention_ms) = (input.base_offset, log.config().delete_retention_ms);
        while next < input.summary.end_offset {
            let position = Some(scanner.position());
            let (header, body) = peek_batch(&mut scanner, next, input).await?;
            let abort = self.abort_of(&header).await?;
            // Some of the records that it aborts may lie past the pass's end too.
            let is_listed = header.is_control() && header.base_offset() >= sieve.map.offsets().end;
            if let Some(abort) = abort.filter(|_| is_listed) {
                output.note_abort(abort);
            }
            let times = (log.io().wall_ms(), retention_ms);
            let sifted = sieve.sift(&header, body, abort.is_some(), times)?;
            let has_tombstone = sifted.has_tombstone;
            match sifted.retained {
                Retained::Whole => output.keep(&header, body, position, has_tombstone).await?,
                Retained::Rewritten(header, body) => {
                    output.keep(&header, body, None, has_tombstone).await?;
                }
                Retained::Nothing => {
                    output.drop_batch(&header, position);
                    if self.must_stay(&header) {
                        output.keep_dropped().await?;
                    }
                }
            }
            scanner.skip(header.size());
            next = header.last_offset() + 1;
            self.spend_on(&header, sieve).await?;
        }
        Ok(())
    }

    /// A replica that is rebuilt from this log learns from the headers where each leader epoch ends,
    /// and which of a producer's batches are retries.
    fn must_stay(&self, header: &BatchHeader) -> bool {
        let epoch = self.log.epoch_at(header.base_offset());
        epoch.is_some_and(|epoch| epoch.offset == header.last_offset() + 1)
            || self.log.producers().remembers(header)
    }
}
