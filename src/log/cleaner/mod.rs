//! Compaction. A pass reads the keys of the dirty records into a map, and then copies the log up to
//! their end without the records that a later one replaces.
//!
//! It leaves gaps, but only inside segments and inside leader epochs: the last batch of each stays,
//! if only as a header. So each segment still starts where the one before it ends.
//!
//! It removes aborted records and makes committed ones plain. Below the clean offset nothing depends
//! on a marker, which can therefore go by the rules for a tombstone.

mod key_map;
mod outcomes;
mod output;
mod pass;
mod plan;
mod sieve;
mod swap;

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use super::upkeep::Chore;
use super::{Log, is_shortage};
use pass::Pass;
pub use swap::{MARKER_FILE_NAME, Swap, finish_swap, staged_ending};

/// With less room on the disk than this, no pass starts.
const ROOM_BYTES_MIN: u64 = 1 << 20;

/// A log's part in this.
#[derive(Default)]
pub struct Cleaning {
    pub active: Cell<bool>,
    /// The base offset of a segment whose new files are getting their names. None may be opened.
    pub renaming: Cell<Option<i64>>,
    /// It waits for [`Chore::Swap`].
    staged: RefCell<Option<Box<Swap>>>,
    has_given_up: Cell<bool>,
    /// The `min.compaction.lag.ms` by which the passes under way were planned.
    planned_lag_ms: Cell<i64>,
    /// After a pass that ran out of space, the further room that makes another worth trying.
    awaited_bytes: Cell<u64>,
}

/// Why a pass ended early. What it has swapped in by then stays, and the rest is done again.
enum Halt {
    /// The log was truncated, reconfigured, deleted or closed.
    Outdated,
    Failed(io::Error),
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Halt {
        Halt::Failed(error)
    }
}

impl Log {
    /// Does what [`Log::need_for_compaction`] has found, with a key map of at most `map_bytes`.
    pub async fn compact(self: &Rc<Self>, map_bytes: usize) {
        let room = self.disk.room_to_compact();
        if room < ROOM_BYTES_MIN + self.cleaning.awaited_bytes.get() {
            return;
        }
        self.cleaning.awaited_bytes.set(0);
        (self.cleaning.planned_lag_ms).set(self.config().min_compaction_lag_ms);
        self.cleaning.active.set(true);
        let first_offset = self.first_offset();
        let result = self.run_passes(map_bytes).await;
        self.cleaning.active.set(false);
        self.changed.notify();

        let dir = &self.spec.dir;
        match result {
            Ok(()) | Err(Halt::Outdated) => {}
            // Retention or a deletion explains a missing file.
            Err(_) if self.first_offset() != first_offset || !self.may_compact() => {}
            Err(Halt::Failed(error)) if error.kind() == io::ErrorKind::StorageFull => {
                tracing::warn!("cannot compact {dir:?} until its disk has more room");
                let enough = self.state.borrow().largest_closed_bytes();
                (self.cleaning.awaited_bytes).set(enough.min(room.saturating_mul(2)));
            }
            Err(Halt::Failed(error)) if is_shortage(&error) => {
                tracing::warn!("cannot compact {dir:?}, and will try again: {error}");
            }
            Err(Halt::Failed(error)) => {
                tracing::error!("{dir:?} is not compacted until the broker restarts: {error}");
                self.cleaning.has_given_up.set(true);
            }
        }
    }

    async fn run_passes(self: &Rc<Self>, map_bytes: usize) -> Result<(), Halt> {
        let Some(plan) = self.plan_compaction() else {
            return Ok(());
        };
        let (mut pass, mut clean) = (Pass::new(self), plan.dirty.start);
        loop {
            clean = pass.run(clean..plan.dirty.end, map_bytes).await?;
            self.change_floor(|floor| floor.on_cleaned(clean));
            self.request(Chore::Checkpoint);
            if clean >= plan.dirty.end {
                tracing::debug!("compacted {:?} below offset {clean}", self.spec.dir);
                return Ok(());
            }
        }
    }

    fn may_compact(&self) -> bool {
        let (config, cleaning) = (self.config(), &self.cleaning);
        let has_lag_risen =
            cleaning.active.get() && config.min_compaction_lag_ms > cleaning.planned_lag_ms.get();
        config.compacts
            && !has_lag_risen
            && self.check_sound().is_ok()
            && !self.storage.is_stopping()
            && !cleaning.has_given_up.get()
    }
}
