//! `flush.messages` and `flush.ms`. One sync of the journal flushes every log that has asked.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::upkeep::Chore;
use super::{Disk, Log};
use crate::records::BatchHeader;

/// A log's part in this.
#[derive(Default)]
pub struct Flushing {
    /// Records appended since the last one that had to be flushed.
    records: Cell<u64>,
    timer_is_set: Cell<bool>,
    in_group: Cell<bool>,
}

/// The logs that wait for the journal's next sync.
#[derive(Default)]
pub struct GroupCommit {
    pub(super) next: RefCell<Vec<Rc<Log>>>,
    running: Cell<bool>,
}

impl Log {
    /// Whether this batch has to be flushed before it is committed.
    pub(super) fn count_towards_flush(&self, batch: &BatchHeader) -> bool {
        let config = self.config();
        let records = self.flushing.records.get() + batch.record_count() as u64;
        let is_due = config.flush_messages.is_some_and(|limit| records >= limit)
            || config.flush_ms == Some(0);
        self.flushing.records.set(if is_due { 0 } else { records });
        is_due
    }

    /// Called after an append to a log that has a flush policy.
    pub(super) fn schedule_flush(self: &Rc<Self>, at_once: bool) {
        if at_once {
            self.flush();
        } else if let Some(delay_ms) = self.config().flush_ms
            && !self.flushing.timer_is_set.replace(true)
        {
            let (log, delay) = (
                Rc::downgrade(self),
                self.io().sleep(Duration::from_millis(delay_ms)),
            );
            self.io().spawn(async move {
                delay.await;
                if let Some(log) = log.upgrade() {
                    log.flushing.timer_is_set.set(false);
                    log.flush();
                }
            });
        }
    }

    fn flush(self: &Rc<Self>) {
        let group = &self.disk.group_commit;
        if !self.flushing.in_group.replace(true) {
            group.next.borrow_mut().push(self.clone());
        }
        if !group.running.replace(true) {
            self.io().spawn(self.disk.clone().commit_groups());
        }
    }
}

impl Disk {
    /// While one sync runs, the next group gathers.
    async fn commit_groups(self: Rc<Self>) {
        while !self.group_commit.next.borrow().is_empty() {
            let mut covered = Vec::new();
            for log in self.group_commit.next.take() {
                log.flushing.in_group.set(false);
                let state = log.state.borrow();
                let (end, journal_covers) = (state.end().offset, state.progress.journal_covers());
                let is_flushed = state.progress.flushed() >= end;
                let generation = state.generation;
                drop(state);
                match (is_flushed, journal_covers) {
                    (true, _) => {}
                    (false, true) => covered.push((log, generation, end)),
                    (false, false) => log.request(Chore::Sync),
                }
            }
            let Some(journal) = self.journal().filter(|_| !covered.is_empty()) else {
                continue;
            };
            let is_synced = journal.sync().await.is_ok();
            for (log, generation, end) in covered {
                if log.state.borrow().generation != generation {
                    // It was truncated meanwhile, so the offset may now name other records.
                    log.flush();
                } else if is_synced {
                    log.advance(|state| state.progress.on_flushed(end));
                } else {
                    log.request(Chore::Sync);
                }
            }
        }
        self.group_commit.running.set(false);
    }
}
