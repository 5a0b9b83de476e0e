//! Counts the producers of a shard's logs, so that a flood of producer ids cannot fill its memory.

use std::cell::Cell;

use crate::io::Signal;
use crate::replica::PRODUCERS_MAX;

/// Each takes about 200 bytes, and up to as much again in its table's spare room.
pub const SHARD_PRODUCERS_MAX: usize = 1_000_000;

#[derive(Default)]
pub struct Crowd {
    /// Those that have gone since the last [`Crowd::recount`] are still in it.
    count: Cell<usize>,
    is_pressing: Cell<bool>,
    pressed: Signal,
}

impl Crowd {
    pub fn is_full(&self) -> bool {
        self.count.get() >= SHARD_PRODUCERS_MAX
    }

    /// A log has gained or turned away producers, and now has `in_log`.
    pub(super) fn note(&self, gained: usize, in_log: usize) {
        self.count.update(|count| count + gained);
        if self.count.get() > SHARD_PRODUCERS_MAX / 10 * 9 || in_log > PRODUCERS_MAX / 10 * 9 {
            self.is_pressing.set(true);
            self.pressed.notify();
        }
    }

    pub fn recount(&self, count: usize) {
        self.count.set(count);
    }

    /// Waits for a newcomer to a log or a shard that is near its limit.
    pub async fn until_pressed(&self) {
        let is_pressing = || self.is_pressing.take().then_some(());
        self.pressed.until(is_pressing).await;
    }
}
