//! Keeps producers from filling a disk, so that what has been acknowledged can still be stored, and
//! consumer groups and retention still have room to work.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::io::Io;

/// How long a measurement of the free space is trusted, since others may use the disk too.
const TRUSTED_FOR: Duration = Duration::from_millis(100);

/// One shard's view of one data directory.
pub struct Disk {
    pub dir: PathBuf,
    reserve_bytes: u64,
    shard_count: u64,
    /// Appended, but not yet taken from the free space.
    unstored_bytes: Cell<u64>,
    /// What this shard may append before it measures again.
    allowance_bytes: Cell<u64>,
    measured: Cell<Option<Instant>>,
    is_full: Cell<bool>,
}

impl Disk {
    pub fn new(dir: PathBuf, reserve_bytes: u64, shard_count: usize) -> Disk {
        Disk {
            dir,
            reserve_bytes,
            shard_count: shard_count as u64,
            unstored_bytes: Cell::new(0),
            allowance_bytes: Cell::new(0),
            measured: Cell::new(None),
            is_full: Cell::new(false),
        }
    }

    pub fn has_room(&self, io: &Io, bytes: usize) -> bool {
        let fits = || self.allowance_bytes.get() >= bytes as u64;
        let is_stale = self
            .measured
            .get()
            .is_none_or(|at| io.now() > at + TRUSTED_FOR);
        if is_stale || !(fits() || self.is_full.get()) {
            self.measured.set(Some(io.now()));
            // A disk that cannot be measured will report its trouble when it is written to.
            let free = (io.driver().space(&self.dir)).map_or(u64::MAX, |space| space.free_bytes);
            let share = free.saturating_sub(self.reserve_bytes) / self.shard_count;
            self.allowance_bytes
                .set(share.saturating_sub(self.unstored_bytes.get()));
            match (self.is_full.replace(!fits()), fits()) {
                (false, false) => tracing::warn!(
                    "refusing writes to {:?}: {free} bytes are free, and log.disk.reserve.bytes is {}",
                    self.dir,
                    self.reserve_bytes
                ),
                (true, true) => tracing::info!("{:?} has room for writes again", self.dir),
                _ => {}
            }
        }
        !self.is_full.get()
    }

    pub fn on_appended(&self, bytes: usize) {
        self.unstored_bytes
            .update(|unstored| unstored + bytes as u64);
        self.allowance_bytes
            .update(|allowance| allowance.saturating_sub(bytes as u64));
    }

    /// The bytes are in their file, or never will be.
    pub fn on_settled(&self, bytes: u64) {
        self.unstored_bytes.update(|unstored| unstored - bytes);
    }
}
