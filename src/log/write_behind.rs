//! Moves a log's tail into its segment files.
//!
//! A few large aligned writes cost far less than many small ones, so journaled batches wait until
//! they fill an aligned piece, have grown old, or hold a chunk that the journal will soon need.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::progress::Mark;
use super::segment::{FileKind, Piece};
use super::upkeep::Chore;
use super::{Disk, Health, Log, State, Storage, is_shortage};
use crate::io::OpenMode;

const ALIGNMENT_BYTES: u32 = 256 * 1024;
/// The most in one write, so that one log does not keep a writer from the others.
const WRITE_MAX_BYTES: u32 = 32 * ALIGNMENT_BYTES;
/// A batch is stored after about this long, and at the latest after twice that.
const AGE: Duration = Duration::from_secs(5);
const AGE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A log's part in this.
#[derive(Default)]
pub struct Writing {
    /// Everything below this is to be stored, aligned or not.
    wanted: Cell<Option<Mark>>,
    /// It is in the queue of writes, or a worker has it. So it has one write in flight at most.
    pub active: Cell<bool>,
    /// A worker is writing it now.
    pub in_flight: Cell<bool>,
    in_backlog: Cell<bool>,
}

impl Writing {
    pub fn want_at_most(&self, end: Mark) {
        self.wanted
            .update(|wanted| wanted.map(|wanted| wanted.min(end)));
    }

    pub fn want_nothing(&self) {
        self.wanted.set(None);
    }
}

/// The logs that hold journal chunks, by the oldest lap that each held when it was listed.
#[derive(Default)]
pub struct Backlog {
    pub(super) laps: RefCell<BTreeMap<u64, Listed>>,
    checked_lap: Cell<u64>,
    ageing: Cell<bool>,
}

pub(super) struct Listed {
    since: Instant,
    logs: Vec<Rc<Log>>,
}

impl Disk {
    fn list(self: &Rc<Self>, log: Rc<Log>, lap: u64) {
        log.writing.in_backlog.set(true);
        let fresh = || Listed {
            since: self.io.now(),
            logs: Vec::new(),
        };
        self.backlog
            .laps
            .borrow_mut()
            .entry(lap)
            .or_insert_with(fresh)
            .logs
            .push(log);
        if !self.backlog.ageing.replace(true) {
            self.io.spawn_background(self.clone().age_backlog());
        }
    }

    /// Makes the logs listed under the oldest laps let go of them, for as long as `is_due` says so.
    fn release_laps(self: &Rc<Self>, is_due: impl Fn(u64, Instant) -> bool) {
        let take_due = || {
            let mut laps = self.backlog.laps.borrow_mut();
            let oldest = laps.first_entry()?;
            is_due(*oldest.key(), oldest.get().since).then(|| oldest.remove_entry())
        };
        while let Some((lap, listed)) = take_due() {
            for log in listed.logs {
                log.writing.in_backlog.set(false);
                let (oldest, awaits_sync) = log.oldest_lap();
                match oldest {
                    None => {}
                    Some(oldest) if oldest > lap => self.list(log, oldest),
                    Some(_) if awaits_sync => log.request(Chore::Sync),
                    Some(_) => log.write_all(),
                }
            }
        }
    }

    /// Called after each append.
    pub(super) fn relieve_journal(self: &Rc<Self>, lap: u64) {
        if self.backlog.checked_lap.replace(lap) != lap
            && let Some(pressing) = self.journal().and_then(|journal| journal.pressing_lap())
        {
            self.release_laps(|lap, _| lap <= pressing);
        }
    }

    /// Runs for as long as there is a backlog, so an idle shard has no timer.
    async fn age_backlog(self: Rc<Self>) {
        while !self.backlog.laps.borrow().is_empty() {
            self.io.sleep(AGE_CHECK_INTERVAL).await;
            self.release_laps(|_, since| self.io.now() >= since + AGE);
        }
        self.backlog.ageing.set(false);
        self.journal().inspect(|journal| journal.shrink());
    }
}

impl Storage {
    async fn write_queued_logs(self: Rc<Self>) {
        while let Some(log) = self.writes.next() {
            log.writing.in_flight.set(true);
            let result = log.write_once().await;
            log.writing.in_flight.set(false);
            log.on_write_finished(result);
        }
    }
}

impl Log {
    /// Called after a batch went into the journal.
    pub(super) fn write_behind(self: &Rc<Self>, lap: u64) {
        if !self.writing.in_backlog.get() {
            self.disk.list(self.clone(), lap);
        }
        self.write_if_due();
        self.disk.relieve_journal(lap);
    }

    /// Starts storing all that has been appended.
    pub(super) fn write_all(self: &Rc<Self>) {
        self.writing.wanted.set(Some(self.state.borrow().end()));
        self.write_if_due();
    }

    /// Stores all that has been appended. False if it cannot be, for now or for good.
    pub(super) async fn store_all(self: &Rc<Self>) -> bool {
        self.write_all();
        let end = self.state.borrow().end();
        let outcome = || {
            let mut state = self.state.borrow_mut();
            let is_stored = state
                .segment(end.segment)
                .is_none_or(|segment| segment.stored >= Some(end.position));
            match self.health.get() {
                Health::Good if !is_stored => None,
                health => Some(health == Health::Good),
            }
        };
        self.changed.until(outcome).await
    }

    /// The oldest journal lap that the log holds, and whether only a sync makes it let go.
    fn oldest_lap(&self) -> (Option<u64>, bool) {
        let state = self.state.borrow();
        if let Some(lap) = state.progress.oldest_kept_lap() {
            return (Some(lap), true);
        }
        let unstored = state.segments.range(state.first_unstored()..);
        let mut laps = unstored
            .flat_map(|segment| &segment.tail)
            .map(|piece| piece.lap);
        (laps.find(|lap| *lap != Piece::NOT_JOURNALED), false)
    }

    fn write_if_due(self: &Rc<Self>) {
        if !self.writing.active.get() && self.next_write().is_some() {
            self.writing.active.set(true);
            if self.storage.writes.push(self.clone()) {
                self.io().spawn(self.storage.clone().write_queued_logs());
            }
        }
    }

    /// The base offset of a segment, and the range of it to write. An empty range makes the file.
    fn next_write(&self) -> Option<(i64, Range<u32>)> {
        self.check_readable().ok()?;
        let state = self.state.borrow();
        let index = state.first_unstored();
        let segment = state.segments.get(index)?;
        let (start, size) = (segment.stored.unwrap_or(0), segment.summary.size);
        let stored = (segment.base_offset, segment.stored);
        let is_wanted = self
            .writing
            .wanted
            .get()
            .is_some_and(|wanted| stored < (wanted.segment, Some(wanted.position)));
        let end = if is_wanted || index + 1 < state.segments.len() {
            size
        } else {
            Some(size - size % ALIGNMENT_BYTES).filter(|aligned| *aligned > start)?
        };
        let limit = start - start % ALIGNMENT_BYTES + WRITE_MAX_BYTES;
        Some((segment.base_offset, start..end.min(limit)))
    }

    async fn write_once(self: &Rc<Self>) -> io::Result<()> {
        let Some((base_offset, range)) = self.next_write() else {
            return Ok(());
        };
        if !self.state.borrow().has_dir() {
            self.make_dir().await?;
        }
        let is_new = self.with_segment(base_offset, |segment| segment.stored.is_none());
        let mode = if is_new {
            OpenMode::Replace
        } else {
            OpenMode::Existing
        };
        let file = self.file(base_offset, FileKind::Log, mode).await?;
        let spans = self.with_segment(base_offset, |segment| {
            segment.stored.get_or_insert(0);
            segment.tail_spans(range.clone()).collect()
        });
        self.io().write(&file, range.start.into(), spans).await?;
        // The bytes may have come from a page of the journal that the file system had lost.
        if self.disk.has_failed() {
            return Err(io::Error::other("its data directory has failed"));
        }

        self.disk.on_settled(range.len() as u64);
        let (completed, has_index_page) = self.with_segment(base_offset, |segment| {
            let has_page =
                (segment.index_kinds()).any(|kind| segment.index(kind).has_a_page_pending());
            (segment.on_stored(range.end), has_page)
        });
        self.advance(|state| {
            completed
                .into_iter()
                .for_each(|offset| state.progress.on_stored(offset))
        });
        if has_index_page {
            self.request(Chore::Index);
        }
        Ok(())
    }

    fn on_write_finished(self: Rc<Self>, result: io::Result<()>) {
        match (result, self.health.get()) {
            (Ok(()), Health::Stalled) => {
                tracing::info!("writing to {:?} again", self.spec.dir);
                self.health.set(Health::Good);
                self.resume_chores();
            }
            (Err(error), Health::Good | Health::Stalled) if is_shortage(&error) => {
                if self.health.replace(Health::Stalled) == Health::Good {
                    tracing::warn!(
                        "cannot write to {:?}, and will keep trying: {error}",
                        self.spec.dir
                    );
                }
                self.announce();
                return self.io().clone().spawn(async move {
                    self.io().sleep(RETRY_PAUSE).await;
                    match self.next_write() {
                        Some(_) => self.release_writer(),
                        // Retention has taken what could not be written.
                        None => self.on_write_finished(Ok(())),
                    }
                });
            }
            (Err(error), _) => self.fail(&error),
            (Ok(()), _) => {}
        }
        self.release_writer();
    }

    fn release_writer(self: &Rc<Self>) {
        self.writing.active.set(false);
        self.changed.notify();
        self.write_if_due();
    }
}

impl State {
    /// Segments are stored in order, so those from this place on are the ones that are not.
    pub(super) fn first_unstored(&self) -> usize {
        let unstored = self
            .segments
            .iter()
            .rev()
            .take_while(|segment| !segment.is_stored());
        self.segments.len() - unstored.count()
    }

    pub(super) fn has_dir(&self) -> bool {
        self.segments[0].stored.is_some()
    }
}
