//! Times a run: the warm-up, the measured window, and the wait for the last records.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::pacer::due_ns;
use super::report::{Boundary, Observer, Totals};
use super::run::{Run, nanos};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub struct Conductor<'a> {
    run: &'a Run<'a>,
    observer: &'a mut dyn Observer,
    start: Option<Totals>,
}

impl<'a> Conductor<'a> {
    /// Call this before the workers start: with no warm-up, the window holds every record.
    pub fn new(run: &'a Run<'a>, observer: &'a mut dyn Observer) -> Result<Self> {
        let mut conductor = Self {
            run,
            observer,
            start: None,
        };
        if run.load.warmup.is_zero() {
            conductor.start = Some(conductor.start_window()?);
            run.window_start_ns.store(0, SeqCst);
        }
        Ok(conductor)
    }

    /// Returns the totals at the window's start and end.
    pub fn conduct(mut self) -> Result<[Totals; 2]> {
        let (run, load) = (self.run, self.run.load);
        let start = match self.start {
            Some(start) => start,
            None => {
                self.wait("warming up", load.warmup)?;
                ensure!(!self.is_done(), "the records ran out during the warm-up");
                self.start_window()?
            }
        };
        self.wait(
            "measuring",
            load.duration.map_or(Duration::MAX, |d| start.elapsed + d),
        )?;
        let end = Totals::of(run)?;
        run.window_end_ns.store(nanos(end.elapsed), SeqCst);
        self.observer.window(Boundary::End, &end)?;
        if load.producing.is_some() {
            run.claim_limit.store(0, SeqCst);
            self.wait("finishing", Duration::MAX)?;
        }
        Ok([start, end])
    }

    fn start_window(&mut self) -> Result<Totals> {
        let run = self.run;
        let totals = Totals::of(run)?;
        run.window_start_ns.store(nanos(totals.elapsed), SeqCst);
        match (run.load.records, &run.load.producing) {
            (None, _) => {}
            (Some(records), Some(_)) => {
                run.claim_limit
                    .store(run.claimed.load(SeqCst).saturating_add(records), SeqCst);
            }
            (Some(records), None) => {
                for group in &run.groups {
                    group
                        .goal
                        .fetch_min(group.consumed.load(SeqCst).saturating_add(records), SeqCst);
                }
            }
        }
        self.observer.window(Boundary::Start, &totals)?;
        Ok(totals)
    }

    /// Whether every record has been sent, acknowledged and read.
    fn is_done(&self) -> bool {
        let run = self.run;
        if run.producing_workers.load(SeqCst) > 0 {
            return false;
        }
        if run.load.producing.is_some() {
            let sent = run.claimed.load(SeqCst);
            run.groups
                .iter()
                .for_each(|group| group.goal.store(sent, SeqCst));
        }
        run.groups.iter().all(|group| group.is_done())
    }

    /// Waits until the run is `until` old, or done.
    fn wait(&mut self, phase: &'static str, until: Duration) -> Result<()> {
        let run = self.run;
        let mut moved = Totals::of(run)?;
        let is_measuring = run.window().contains(&run.now_ns());
        loop {
            ensure!(!run.stopped.load(SeqCst), "the run was stopped");
            let now = Totals::of(run)?;
            if now.elapsed >= until || self.is_done() || is_measuring && self.observer.wants_end() {
                return Ok(());
            }
            self.observer.progress(phase, &now)?;
            if (now.produced, now.consumed) != (moved.produced, moved.consumed) || self.is_early() {
                moved = now;
            } else if now.elapsed - moved.elapsed > run.load.timeout {
                return self.fail_stalled(&now);
            }
            thread::park_timeout((until - now.elapsed).min(PROGRESS_INTERVAL));
        }
    }

    /// Whether the groups are resting to keep to their rate.
    fn is_early(&self) -> bool {
        let run = self.run;
        let paced = run
            .load
            .rate
            .filter(|_| run.load.producing.is_none())
            .zip(run.slowest_group());
        paced.is_some_and(|(rate, consumed)| due_ns(consumed, rate) > run.now_ns())
    }

    fn fail_stalled(&self, totals: &Totals) -> Result<()> {
        let timeout = self.run.load.timeout;
        match self.run.slowest_group() {
            Some(read) if read < totals.produced => bail!(
                "lost records: {} were produced, and a group has been at {read} for {timeout:?}",
                totals.produced
            ),
            _ => bail!("no record was acknowledged or read for {timeout:?}"),
        }
    }
}
