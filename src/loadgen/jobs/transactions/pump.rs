//! The measured window: every lane on one thread, each with one request under way.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use serde_json::Value;

use super::lane::{Lane, Next};
use super::{Bench, Transactions};
use crate::client::{ClientError, Step};
use crate::loadgen::latency::{Due, Latency};
use crate::loadgen::run::nanos;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// Before a request is repeated. The Java client waits 20 ms and more.
const BACKOFF: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wake {
    Begin,
    Retry,
}

struct Pump<'a> {
    job: &'a Transactions,
    lanes: Vec<Lane<'a>>,
    /// Which lanes await an answer. Their sockets block, so no other may be read.
    is_awaiting: Vec<bool>,
    timers: BinaryHeap<Reverse<(Instant, usize, Wake)>>,
    start: Instant,
    /// When a transaction last ended, or every lane was last waiting for its turn.
    advanced_at: Instant,
    done: usize,
    aborted: u64,
    retries: u64,
    last_refusal: Option<ClientError>,
    commit: Latency,
    transaction: Latency,
}

/// Runs the lanes to the end of their input, and returns the window's figures.
pub fn run<'a>(job: &'a Transactions, lanes: Vec<Lane<'a>>, bench: &mut Bench) -> Result<Value> {
    let mut poll = Poll::new()?;
    for (number, lane) in lanes.iter().enumerate() {
        for socket in lane.transactor.sockets() {
            poll.registry()
                .register(&mut SourceFd(&socket), Token(number), Interest::READABLE)?;
        }
    }
    let window = bench.start()?;
    let mut pump = Pump {
        job,
        is_awaiting: vec![false; lanes.len()],
        lanes,
        timers: BinaryHeap::new(),
        start: window.start,
        advanced_at: window.start,
        done: 0,
        aborted: 0,
        retries: 0,
        last_refusal: None,
        commit: Latency::default(),
        transaction: Latency::default(),
    };
    pump.run(&mut poll, bench)?;
    let seconds = window.start.elapsed().as_secs_f64();
    let mut figures = bench.end(window, "transactions")?;

    let transactions = job.transactions * job.producers as u64;
    let records = transactions * job.transaction_records;
    figures["records"] = records.into();
    figures["records_per_second"] = (records as f64 / seconds).into();
    figures["transactions"] = transactions.into();
    figures["aborted_transactions"] = pump.aborted.into();
    figures["retried_requests"] = pump.retries.into();
    for (name, latency) in [("commit", &pump.commit), ("transaction", &pump.transaction)] {
        let at = latency.percentiles().expect("every lane has committed");
        for (rank, us) in [("p50", at.p50), ("p99", at.p99), ("p999", at.p999)] {
            figures[format!("{name}_{rank}_us")] = us.into();
        }
    }
    Ok(figures)
}

impl Pump<'_> {
    fn run(&mut self, poll: &mut Poll, bench: &mut Bench) -> Result<()> {
        let mut events = Events::with_capacity(self.lanes.len());
        let mut reported_at = self.start;
        (0..self.lanes.len()).try_for_each(|number| self.send(number))?;
        while self.done < self.lanes.len() {
            let wait = self.fire_timers()?;
            match poll.poll(&mut events, Some(wait)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            for event in &events {
                self.receive(event.token().0)?;
            }
            if reported_at.elapsed() >= PROGRESS_INTERVAL {
                bench.progress("transforming")?;
                reported_at = Instant::now();
                self.check_progress(bench.timeout)?;
            }
        }
        Ok(())
    }

    fn check_progress(&mut self, timeout: Duration) -> Result<()> {
        let resting = self.timers.iter().filter(|timer| timer.0.2 == Wake::Begin);
        if resting.count() + self.done == self.lanes.len() {
            self.advanced_at = Instant::now();
        }
        let cause = self.last_refusal.as_ref();
        ensure!(
            self.advanced_at.elapsed() < timeout,
            "no transaction ended in {timeout:?}{}",
            cause.map_or(String::new(), |error| format!(
                "; the last error was {error}"
            ))
        );
        Ok(())
    }

    /// Returns how long there is to wait.
    fn fire_timers(&mut self) -> Result<Duration> {
        while let Some(&Reverse((at, number, wake))) = self.timers.peek() {
            let now = Instant::now();
            if at > now {
                return Ok((at - now).min(PROGRESS_INTERVAL));
            }
            self.timers.pop();
            match wake {
                // The timer's own lateness, of up to a millisecond, is not the broker's.
                Wake::Begin => self.begin(number, now)?,
                Wake::Retry => self.send(number)?,
            }
        }
        Ok(PROGRESS_INTERVAL)
    }

    fn send(&mut self, number: usize) -> Result<()> {
        let lane = &mut self.lanes[number];
        self.is_awaiting[number] = true;
        Ok(lane.transactor.send(&lane.step)?)
    }

    fn begin(&mut self, number: usize, at: Instant) -> Result<()> {
        self.lanes[number].began_at = at;
        self.lanes[number].begin()?;
        self.send(number)
    }

    fn receive(&mut self, number: usize) -> Result<()> {
        if !std::mem::take(&mut self.is_awaiting[number]) {
            return Ok(());
        }
        let lane = &mut self.lanes[number];
        let answer = lane.transactor.receive(&lane.step);
        let now = Instant::now();
        let fetched = match answer {
            Err(error) if is_passing(&error) => {
                self.retries += 1;
                self.last_refusal = Some(error);
                let retry = (now + BACKOFF, number, Wake::Retry);
                self.timers.push(Reverse(retry));
                return Ok(());
            }
            answer => answer?,
        };
        if let Step::End { commit } = lane.step {
            self.advanced_at = now;
            if commit {
                record(&mut self.commit, now - lane.ending_at);
                record(&mut self.transaction, now - lane.began_at);
            } else {
                self.aborted += 1;
            }
        }
        match lane.advance(fetched, now) {
            Next::Send => self.send(number)?,
            Next::Done => self.done += 1,
            Next::Begin => match self.due(number).unwrap_or(now) {
                due if due > now => self.timers.push(Reverse((due, number, Wake::Begin))),
                due => self.begin(number, due)?,
            },
        }
        Ok(())
    }

    /// At a fixed rate the lanes take turns, on a schedule that never slips.
    fn due(&self, number: usize) -> Option<Instant> {
        let turn = self.lanes[number].committed * self.lanes.len() as u64 + number as u64;
        let records = (turn * self.job.transaction_records) as f64;
        Some(self.start + Duration::from_secs_f64(records / self.job.rate? as f64))
    }
}

/// A broker says these while the last transaction's markers are being written, or while it loads.
fn is_passing(error: &ClientError) -> bool {
    use ResponseError::{
        ConcurrentTransactions, CoordinatorLoadInProgress, CoordinatorNotAvailable,
        NotEnoughReplicas,
    };
    matches!(
        error.code(),
        Some(
            ConcurrentTransactions
                | CoordinatorLoadInProgress
                | CoordinatorNotAvailable
                | NotEnoughReplicas
        )
    )
}

fn record(latency: &mut Latency, taken: Duration) {
    latency.record(&Due::Together(0), 1, nanos(taken), &(0..1));
}
