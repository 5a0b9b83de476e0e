//! The events of one kind that wait to be written, within a bound.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam::queue::SegQueue;

use super::Event;

pub(super) struct Lane {
    kind: &'static str,
    /// Each thread that adds may go one event past it.
    bytes_max: usize,
    /// Bounds what a flood can take of the disk.
    pub lines_per_second: usize,
    events: SegQueue<Event>,
    bytes: AtomicUsize,
    recorded: AtomicU64,
    dropped: AtomicU64,
}

pub struct Count {
    pub kind: &'static str,
    pub recorded: u64,
    pub dropped: u64,
}

impl Lane {
    pub const fn new(kind: &'static str, bytes_max: usize, lines_per_second: usize) -> Lane {
        Lane {
            kind,
            bytes_max,
            lines_per_second,
            events: SegQueue::new(),
            bytes: AtomicUsize::new(0),
            recorded: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
        }
    }

    /// An event that finds no room is counted, and never even made.
    pub fn offer(&self, event: impl FnOnce() -> Event) {
        if self.bytes.load(Relaxed) >= self.bytes_max {
            self.dropped.fetch_add(1, Relaxed);
            return;
        }
        let event = event();
        self.bytes.fetch_add(event.bytes(), Relaxed);
        self.recorded.fetch_add(1, Relaxed);
        self.events.push(event);
    }

    pub fn take(&self) -> Option<Event> {
        let event = self.events.pop()?;
        self.bytes.fetch_sub(event.bytes(), Relaxed);
        Some(event)
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn count(&self) -> Count {
        Count {
            kind: self.kind,
            recorded: self.recorded.load(Relaxed),
            dropped: self.dropped.load(Relaxed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_lane_counts_what_it_drops_and_takes_events_again_once_emptied() {
        let lane = Lane::new("refusal", 3 * Event::default().bytes(), 100);
        (0..10).for_each(|_| lane.offer(Event::default));
        assert_eq!((lane.count().recorded, lane.count().dropped), (3, 7));
        assert_eq!(std::iter::from_fn(|| lane.take()).count(), 3);
        lane.offer(Event::default);
        assert_eq!((lane.count().recorded, lane.count().dropped), (4, 7));
    }
}
