//! What a log knows of itself in memory.

use std::collections::VecDeque;

use super::progress::{Mark, Progress};
use super::segment::Segment;
use crate::replica::{Epochs, Floor, Producers};

pub struct State {
    /// Never empty. The last is the active one.
    pub segments: VecDeque<Segment>,
    pub progress: Progress,
    pub producers: Producers,
    pub epochs: Epochs,
    /// Rises at each truncation, and tells the journal's entries from before and after it apart.
    pub generation: u64,
    pub floor: Floor,
    /// Of the last compacted segment that was swapped in, or 0.
    pub swap_token: u64,
}

impl State {
    pub fn empty(offset: i64, now_ms: i64, generation: u64) -> State {
        let segment = Segment::new(offset, now_ms);
        State {
            progress: Progress::new(segment.end(), 0, segment.end()),
            segments: VecDeque::from([segment]),
            producers: Producers::default(),
            epochs: Epochs::default(),
            generation,
            floor: Floor::default(),
            swap_token: 0,
        }
    }

    pub fn segment_base(&self, offset: i64) -> i64 {
        self.segments[self.segment_index(offset)].base_offset
    }

    pub fn unstored_bytes(&self) -> u64 {
        let unstored =
            |segment: &Segment| u64::from(segment.summary.size - segment.stored.unwrap_or(0));
        self.segments.iter().map(unstored).sum()
    }

    pub fn active(&mut self) -> &mut Segment {
        self.segments
            .back_mut()
            .expect("a log has an active segment")
    }

    pub fn end(&self) -> Mark {
        self.segments
            .back()
            .expect("a log has an active segment")
            .end()
    }

    pub fn first_offset(&self) -> i64 {
        self.segments[0].base_offset
    }

    pub fn start_offset(&self) -> i64 {
        self.first_offset().max(self.floor.deleted_below())
    }

    /// The place of the segment that holds `offset`, which is not below the first segment.
    pub fn segment_index(&self, offset: i64) -> usize {
        self.segments
            .partition_point(|segment| segment.base_offset <= offset)
            - 1
    }

    /// `None` once retention, compaction or a truncation has taken it.
    pub fn segment(&mut self, base_offset: i64) -> Option<&mut Segment> {
        let index =
            (base_offset >= self.first_offset()).then(|| self.segment_index(base_offset))?;
        Some(&mut self.segments[index]).filter(|segment| segment.base_offset == base_offset)
    }
}
