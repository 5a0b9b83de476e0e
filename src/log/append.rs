//! Appending: the sequence check, offsets, rolling, and the choice between journal and segment.
//!
//! It all happens in one step with no wait, so a retry cannot slip past its original.

use std::cmp::Ordering;
use std::rc::Rc;

use bytes::Bytes;

use super::journal::Origin;
use super::progress::Route;
use super::segment::{Piece, Segment};
use super::upkeep::Chore;
use super::{Health, Log, LogError, State, transactions};
use crate::metadata::{LeaderEpoch, Rule};
use crate::records::{BatchHeader, Marker, ValidBatch};
use crate::replica::{SequenceError, Terms, Verdict};

#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub base_offset: i64,
    /// The batch may be acknowledged once the log is committed up to here.
    pub end_offset: i64,
    pub max_timestamp: i64,
}

impl Log {
    /// A batch that is already in the log gets the offsets that it has there.
    pub fn append(
        self: &Rc<Self>,
        batch: ValidBatch,
        epoch: LeaderEpoch,
        mut terms: Terms,
    ) -> Result<Appended, LogError> {
        let (mut header, body) = batch.into_parts();
        // A coordinator cannot split its batch, so that gets a segment to itself.
        if header.size() as u64 > self.config().segment_bytes && !self.spec.is_internal {
            return Err(LogError::LargerThanSegment);
        }
        self.check_room_for(&header)?;
        let marker = Marker::parse(&header, &body);
        terms.is_crowded = self.storage.crowd.is_full();
        let verdict = match &marker {
            Some(marker) => {
                (self.producers().check_marker(marker, terms)).map(|()| Verdict::Append)
            }
            None => self.producers().check(&header, terms),
        };
        if verdict == Err(SequenceError::TooManyProducers) {
            self.storage.crowd.note(0, self.producers().len());
        }
        if let Verdict::Duplicate {
            base_offset,
            last_offset,
            max_timestamp,
        } = verdict?
        {
            let end_offset = last_offset + 1;
            return Ok(Appended {
                base_offset,
                end_offset,
                max_timestamp,
            });
        }
        let base_offset = self.state.borrow().end().offset;
        header.assign(base_offset, epoch.0);
        self.place(&header, body);
        let end_offset = header.last_offset() + 1;
        // A marker that raises the epoch fences by that. Its own epoch is the next transaction's.
        if marker.is_some() && !terms.bumps_epoch && Rule::CancelVerifications.holds() {
            let producers = &mut self.state.borrow_mut().producers;
            producers.cancel_verifications(header.producer_id(), end_offset);
        }
        Ok(Appended {
            base_offset,
            end_offset,
            max_timestamp: header.max_timestamp(),
        })
    }

    /// Appends a batch from the leader's log, which has its offsets and has been checked there.
    ///
    /// Where compaction has left a gap before it, an empty batch takes those offsets. So what is
    /// appended has no gaps, and recovery can still tell that a batch is missing.
    pub fn append_replica(
        self: &Rc<Self>,
        header: &BatchHeader,
        body: Bytes,
        may_follow_gap: bool,
    ) -> Result<(), LogError> {
        self.check_room_for(header)?;
        let (end, epoch) = (self.log_end(), header.leader_epoch());
        if header.last_offset() < end.offset.max(header.base_offset()) || epoch < end.last_epoch {
            return Err(LogError::NotNext);
        }
        let fill_to = |offset| {
            let filler = BatchHeader::filler(end.offset..offset, epoch);
            (filler.map(|filler| self.place(&filler, Bytes::new()))).ok_or(LogError::NotNext)
        };
        match header.base_offset().cmp(&end.offset) {
            Ordering::Equal => {}
            Ordering::Greater if may_follow_gap => fill_to(header.base_offset())?,
            // The leader filled a gap itself, and this log has the first of its offsets.
            Ordering::Less if header.record_count() == 0 => {
                return fill_to(header.last_offset() + 1);
            }
            _ => return Err(LogError::NotNext),
        }
        self.place(header, body);
        Ok(())
    }

    /// Whether the disk has space for more than a last few batches.
    pub fn has_room(&self) -> bool {
        const ROOM_BYTES: usize = 2 << 20;
        !matches!(self.check_writable(ROOM_BYTES), Err(LogError::DiskFull))
    }

    /// A marker may use the disk's reserve, so that a full disk holds no transaction open.
    fn check_room_for(&self, header: &BatchHeader) -> Result<(), LogError> {
        match self.check_writable(header.size()) {
            Err(LogError::DiskFull) if header.is_control() && self.health.get() == Health::Good => {
                Ok(())
            }
            result => result,
        }
    }

    fn check_writable(&self, size: usize) -> Result<(), LogError> {
        self.check_readable()?;
        if self.storage.is_stopping() {
            Err(LogError::Stopping)
        } else if self.health.get() == Health::Stalled
            || !(self.spec.is_internal || self.disk.has_room(self.io(), size))
        {
            Err(LogError::DiskFull)
        } else {
            Ok(())
        }
    }

    /// Puts a batch that has its offsets at the end of the log.
    pub(super) fn place(self: &Rc<Self>, header: &BatchHeader, body: Bytes) {
        let now_ms = self.io().wall_ms();
        if self
            .state
            .borrow_mut()
            .active()
            .must_roll_for(header, &self.config(), now_ms)
        {
            self.roll();
        }
        self.disk.on_appended(header.size());
        let is_durable = self.config().has_flush_policy();
        let origin = Origin {
            id: self.spec.id,
            generation: self.state.borrow().generation,
            previous_epoch: self.log_end().last_epoch,
        };
        let entry = self
            .disk
            .journal()
            .and_then(|journal| journal.append(origin, header, &body, is_durable));
        let journal_lap = entry.as_ref().map(|entry| entry.lap);
        let must_flush = self.count_towards_flush(header);

        self.advance(
            |State {
                 segments,
                 progress,
                 producers,
                 epochs,
                 ..
             }| {
                epochs.note(header.leader_epoch(), header.base_offset());
                let segment = segments.back_mut().expect("a log has an active segment");
                if header.has_producer_id() {
                    let had = producers.len();
                    if header.is_control() {
                        producers.on_committed(progress.committed().offset);
                    }
                    transactions::apply(producers, segment, (header, &body), now_ms);
                    if producers.len() > had {
                        self.storage.crowd.note(1, producers.len());
                    }
                }
                let start = segment.end();
                let batch = segment.add(header, self.config().index_interval_bytes, now_ms);
                segment.note_tombstones(header);
                let end_offset = segment.summary.end_offset;
                let mut push = |lap, bytes| {
                    segment.tail.push_back(Piece {
                        end_offset,
                        batch: batch.clone(),
                        lap,
                        bytes,
                    })
                };
                let route = match entry {
                    Some(entry) => {
                        push(entry.lap, entry.batch);
                        let durable = |chunk| Route::DurableJournal {
                            chunk,
                            lap: entry.lap,
                        };
                        entry.chunk.map_or(Route::Journal, durable)
                    }
                    None => {
                        push(
                            Piece::NOT_JOURNALED,
                            Bytes::copy_from_slice(header.as_bytes()).into(),
                        );
                        push(Piece::NOT_JOURNALED, body.into());
                        Route::Direct
                    }
                };
                progress.on_appended(start, segment.end(), route, must_flush);
            },
        );

        match journal_lap {
            Some(lap) => self.write_behind(lap),
            None => self.write_all(),
        }
        if is_durable {
            self.schedule_flush(must_flush);
        }
    }

    /// Closes the active segment, which is not empty, and starts the next.
    pub(super) fn roll(self: &Rc<Self>) {
        let mut state = self.state.borrow_mut();
        state.active().index_max_timestamp();
        let next = Segment::new(state.end().offset, self.io().wall_ms());
        state.segments.push_back(next);
        drop(state);
        self.request(Chore::Checkpoint);
    }
}
