//! How far a log is written, flushed, settled and committed. It is told what happened, and does no I/O.

use std::collections::VecDeque;

use crate::io::buffer::Hold;

/// Past this many, the batches that wait for followers are committed in runs.
const UNREPLICATED_MAX: usize = 1024;

/// A place between two batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    /// The offset of the record that follows.
    pub offset: i64,
    /// The base offset of the segment.
    pub segment: i64,
    pub position: u32,
}

/// A batch that cannot be committed before something has happened to it.
#[derive(Debug)]
struct Barrier {
    start: Mark,
    end_offset: i64,
}

/// A journal chunk whose entries are the only durable copy of offsets below `end_offset`.
#[derive(Debug)]
struct Kept {
    _chunk: Hold,
    lap: u64,
    end_offset: i64,
}

/// Where an appended batch went.
pub enum Route {
    /// Into the journal, until it is stored.
    Journal,
    /// Into the journal, until it is synced, so that a sync of the journal can flush it.
    DurableJournal { chunk: Hold, lap: u64 },
    /// Nowhere yet: it is written when it is stored.
    Direct,
}

#[derive(Debug)]
pub struct Progress {
    end: Mark,
    synced: i64,
    flushed: i64,
    /// Every batch from here on is kept in the journal until it is synced.
    kept_from: i64,
    kept: VecDeque<Kept>,
    unwritten: VecDeque<Barrier>,
    unflushed: VecDeque<Barrier>,
    /// The other replicas that count hold everything below this.
    replicated: i64,
    unreplicated: VecDeque<Barrier>,
}

impl Progress {
    /// For a log that is stored up to `end`, and synced below the offset `synced`.
    pub fn new(end: Mark, synced: i64, committed: Mark) -> Progress {
        let uncommitted = Barrier {
            start: committed,
            end_offset: end.offset,
        };
        Progress {
            end,
            synced,
            flushed: synced,
            kept_from: end.offset,
            kept: VecDeque::new(),
            unwritten: VecDeque::new(),
            unflushed: VecDeque::new(),
            replicated: 0,
            unreplicated: (committed.offset < end.offset)
                .then_some(uncommitted)
                .into_iter()
                .collect(),
        }
    }

    fn first(&self, barriers: &VecDeque<Barrier>) -> Mark {
        barriers.front().map_or(self.end, |barrier| barrier.start)
    }

    pub fn settled(&self) -> Mark {
        self.first(&self.unwritten).min(self.first(&self.unflushed))
    }

    pub fn committed(&self) -> Mark {
        self.settled().min(self.first(&self.unreplicated))
    }

    pub fn set_replicated(&mut self, offset: i64) {
        self.replicated = offset;
        while self
            .unreplicated
            .pop_front_if(|barrier| barrier.end_offset <= offset)
            .is_some()
        {}
        // Batches that had only the disk to wait for must now wait for a follower too.
        let (start, end_offset) = (self.settled(), self.first(&self.unreplicated).offset);
        if start.offset.max(offset) < end_offset {
            self.unreplicated.push_front(Barrier { start, end_offset });
        }
    }

    /// The log, all of which was settled, now ends at `end`.
    pub fn on_truncated(&mut self, end: Mark) {
        self.end = end;
        let kept_ends = self.kept.iter_mut().map(|kept| &mut kept.end_offset);
        self.unreplicated
            .retain(|barrier| barrier.start.offset < end.offset);
        let barrier_ends = self
            .unreplicated
            .iter_mut()
            .map(|barrier| &mut barrier.end_offset);
        let points = [
            &mut self.synced,
            &mut self.flushed,
            &mut self.kept_from,
            &mut self.replicated,
        ];
        for offset in points.into_iter().chain(kept_ends).chain(barrier_ends) {
            *offset = end.offset.min(*offset);
        }
        self.on_synced(self.synced);
    }

    pub fn synced(&self) -> i64 {
        self.synced
    }

    pub fn flushed(&self) -> i64 {
        self.flushed
    }

    /// Whether a sync of the journal, begun now, would flush all that has been appended.
    pub fn journal_covers(&self) -> bool {
        self.synced >= self.kept_from
    }

    pub fn oldest_kept_lap(&self) -> Option<u64> {
        self.kept.front().map(|kept| kept.lap)
    }

    pub fn on_appended(&mut self, start: Mark, end: Mark, route: Route, must_flush: bool) {
        self.end = end;
        let end_offset = end.offset;
        if end_offset > self.replicated {
            let is_full = self.unreplicated.len() >= UNREPLICATED_MAX;
            match self.unreplicated.back_mut() {
                Some(last) if is_full => last.end_offset = end_offset,
                _ => self.unreplicated.push_back(Barrier { start, end_offset }),
            }
        }
        if must_flush {
            self.unflushed.push_back(Barrier { start, end_offset });
        }
        match route {
            Route::Journal => self.kept_from = end_offset,
            Route::Direct => {
                self.kept_from = end_offset;
                self.unwritten.push_back(Barrier { start, end_offset });
            }
            Route::DurableJournal { chunk, lap } => match self.kept.back_mut() {
                Some(kept) if kept.lap == lap => kept.end_offset = end_offset,
                _ => self.kept.push_back(Kept {
                    _chunk: chunk,
                    lap,
                    end_offset,
                }),
            },
        }
    }

    /// The segment files hold everything below `offset`.
    pub fn on_stored(&mut self, offset: i64) {
        while self
            .unwritten
            .pop_front_if(|barrier| barrier.end_offset <= offset)
            .is_some()
        {}
    }

    /// The disk holds everything below `offset`, in the journal or in the segment files.
    pub fn on_flushed(&mut self, offset: i64) {
        self.flushed = self.flushed.max(offset);
        while self
            .unflushed
            .pop_front_if(|barrier| barrier.end_offset <= offset)
            .is_some()
        {}
    }

    /// The disk holds everything below `offset` in the segment files.
    pub fn on_synced(&mut self, offset: i64) {
        self.synced = self.synced.max(offset);
        while self
            .kept
            .pop_front_if(|kept| kept.end_offset <= offset)
            .is_some()
        {}
        self.on_flushed(offset);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::buffer::Chunk;

    fn mark(offset: i64) -> Mark {
        Mark {
            offset,
            segment: 0,
            position: offset as u32 * 100,
        }
    }

    #[test]
    fn a_journaled_batch_waits_for_the_direct_one_before_it() {
        let mut progress = Progress::new(mark(0), 0, mark(0));
        progress.on_appended(mark(0), mark(1), Route::Journal, false);
        progress.on_appended(mark(1), mark(5), Route::Direct, false);
        progress.on_appended(mark(5), mark(6), Route::Journal, false);
        assert_eq!(progress.settled(), mark(1));
        progress.on_stored(1);
        assert_eq!(progress.settled(), mark(1));
        progress.on_stored(5);
        assert_eq!(progress.settled(), mark(6));
    }

    #[test]
    fn a_flushed_batch_keeps_its_journal_chunk_until_its_segment_is_synced() {
        let mapping = memmap2::MmapMut::map_anon(4096).unwrap().into();
        let mut chunk = Chunk::split(mapping, std::iter::once(0..4096)).remove(0);
        // Offsets below 3 were recovered from the page cache, so the journal does not have them.
        let mut progress = Progress::new(mark(3), 0, mark(3));
        progress.on_appended(
            mark(3),
            mark(4),
            Route::DurableJournal {
                chunk: chunk.hold(),
                lap: 7,
            },
            true,
        );
        assert!(!progress.journal_covers());
        progress.on_synced(3);
        assert!(progress.journal_covers());
        assert_eq!(progress.settled(), mark(3));

        progress.on_flushed(4);
        progress.on_stored(4);
        assert_eq!(progress.settled(), mark(4));
        assert!(!chunk.try_clear());
        progress.on_synced(4);
        assert!(chunk.try_clear());
    }

    #[test]
    fn a_batch_that_is_not_settled_waits_for_a_follower_that_joins() {
        let mut progress = Progress::new(mark(0), 0, mark(0));
        progress.set_replicated(i64::MAX);
        progress.on_appended(mark(0), mark(2), Route::Journal, false);
        progress.on_appended(mark(2), mark(5), Route::Direct, false);
        progress.set_replicated(2);
        progress.on_stored(5);
        assert_eq!(
            (progress.committed(), progress.settled()),
            (mark(2), mark(5))
        );
        progress.set_replicated(0);
        assert_eq!(progress.committed(), mark(2));
        progress.set_replicated(5);
        assert_eq!(progress.committed(), mark(5));
    }
}
