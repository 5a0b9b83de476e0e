//! One thread's event loop over its share of the producers and consumers.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Result, ensure};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::batches::Batches;
use super::consumer::Consumer;
use super::latency::Latencies;
use super::lines::{Network, Next, owner_of};
use super::pacer::Pacer;
use super::producer::Producer;
use super::routes::Table;
use super::run::{Run, nanos};
use crate::client::Connector;

const TIMER: Token = Token(usize::MAX);

/// How often a worker looks for overdue requests and for the word to stop.
const UPKEEP: Duration = Duration::from_millis(100);

/// How often paused producers look at the progress of groups on other threads.
const PAUSE: Duration = Duration::from_millis(1);

/// The shortest sleep between records, as a share of the linger and at most. Waking for each
/// record of a high rate would cost more than sending it.
const TICKS_PER_LINGER: u64 = 10;
const TICK_NS_MAX: u64 = 100_000;

/// So that a rate beyond the generator's reach cannot keep it from its sockets.
const RECORDS_PER_TURN_MAX: usize = 65_536;

/// Records of a fixed rate that may wait to be sent. Each takes 8 bytes.
const BACKLOG_RECORDS_MAX: u64 = 50_000_000;

pub struct Worker<'a> {
    poll: Poll,
    /// The timeout of `poll` counts only whole milliseconds.
    timer: TimerFd,
    timer_ns: u64,
    pub network: Network,
    pub batches: Option<Batches>,
    pub pacer: Option<Pacer>,
    /// A client's number is its position: the producers', which are added first, then the consumers'.
    pub producers: Vec<Producer<'a>>,
    pub consumers: Vec<Consumer>,
    pub latencies: Latencies,
    ready: Ready,
}

/// The clients that may have something to send, now or at a known time.
#[derive(Default)]
struct Ready {
    queue: VecDeque<usize>,
    queued: Vec<bool>,
    alarms: BinaryHeap<Reverse<(u64, usize)>>,
    last_alarm_ns: Vec<u64>,
}

impl Ready {
    fn all(clients: usize) -> Self {
        Self {
            queue: (0..clients).collect(),
            queued: vec![true; clients],
            alarms: BinaryHeap::new(),
            last_alarm_ns: vec![u64::MAX; clients],
        }
    }

    fn push(&mut self, client: usize) {
        if !std::mem::replace(&mut self.queued[client], true) {
            self.queue.push_back(client);
        }
    }

    fn push_at(&mut self, client: usize, at_ns: u64) {
        if std::mem::replace(&mut self.last_alarm_ns[client], at_ns) != at_ns {
            self.alarms.push(Reverse((at_ns, client)));
        }
    }

    fn pop(&mut self) -> Option<usize> {
        self.queue
            .pop_front()
            .inspect(|client| self.queued[*client] = false)
    }

    fn next_alarm_ns(&self) -> u64 {
        self.alarms
            .peek()
            .map_or(u64::MAX, |Reverse((at_ns, _))| *at_ns)
    }

    fn ring(&mut self, now_ns: u64) {
        while self.next_alarm_ns() <= now_ns
            && let Some(Reverse((_, client))) = self.alarms.pop()
        {
            self.push(client);
        }
    }
}

impl Worker<'_> {
    pub fn new(connector: &Connector, table: &Table) -> Result<Self> {
        let poll = Poll::new()?;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        let descriptor = timer.as_fd().as_raw_fd();
        poll.registry()
            .register(&mut SourceFd(&descriptor), TIMER, Interest::READABLE)?;
        Ok(Self {
            network: Network::new(
                connector.clone(),
                poll.registry().try_clone()?,
                table.clone(),
            ),
            poll,
            timer,
            timer_ns: u64::MAX,
            batches: None,
            pacer: None,
            producers: Vec::new(),
            consumers: Vec::new(),
            latencies: Latencies::default(),
            ready: Ready::default(),
        })
    }

    /// How many producers and consumers it has, which is the number of the next.
    pub fn clients(&self) -> usize {
        self.producers.len() + self.consumers.len()
    }

    /// Works until the run is stopped.
    pub fn work(&mut self, run: &Run) -> Result<()> {
        self.ready = Ready::all(self.clients());
        let mut events = Events::with_capacity(1024);
        let mut producing = true;
        let mut upkeep_ns = 0;
        while !run.stopped.load(SeqCst) {
            let now_ns = run.now_ns();
            if now_ns >= upkeep_ns {
                self.check_waits(run, now_ns)?;
                upkeep_ns = now_ns + nanos(UPKEEP);
            }
            if self.network.catch_up(&run.routes) {
                self.reroute();
            }
            self.deal_records(run, now_ns);
            self.ready.ring(now_ns);
            let longest = self.send(run)?;
            if producing && run.all_claimed() && self.producers.iter().all(Producer::is_idle) {
                producing = false;
                run.producing_workers.fetch_sub(1, SeqCst);
                run.conductor.unpark();
            }
            let timeout = if self.set_timer(run, now_ns)? {
                longest
            } else {
                Duration::ZERO
            };
            match self.poll.poll(&mut events, Some(timeout)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            for event in &events {
                if event.token() == TIMER {
                    self.timer_ns = u64::MAX;
                    continue;
                }
                let (client, lane) = owner_of(event.token());
                match client.checked_sub(self.producers.len()) {
                    None => {
                        self.producers[client].on_event(lane, event, run, &mut self.latencies)?
                    }
                    Some(at) => {
                        self.consumers[at].on_event(lane, event, run, &mut self.latencies)?
                    }
                }
                self.ready.push(client);
            }
        }
        Ok(())
    }

    fn reroute(&mut self) {
        self.producers
            .iter_mut()
            .for_each(|p| p.reroute(&self.network));
        self.consumers
            .iter_mut()
            .for_each(|c| c.reroute(&self.network));
        (0..self.clients()).for_each(|client| self.ready.push(client));
    }

    /// Gives the producers the records of a fixed rate that have come due.
    fn deal_records(&mut self, run: &Run, now_ns: u64) {
        let Some(pacer) = &mut self.pacer else { return };
        for (client, due_ns) in std::iter::from_fn(|| pacer.pop(now_ns)).take(RECORDS_PER_TURN_MAX)
        {
            if run.claim(1) == 0 {
                self.pacer = None;
                return;
            }
            if self.producers[client].accept(&self.network, due_ns) {
                self.ready.push(client);
            }
        }
    }

    /// Gives each ready client a turn. Returns how long the worker may then sleep.
    fn send(&mut self, run: &Run) -> Result<Duration> {
        let claimed_max = self.claimed_max(run).unwrap_or(u64::MAX);
        let mut longest = UPKEEP;
        for _ in 0..self.ready.queue.len() {
            let Some(client) = self.ready.pop() else {
                break;
            };
            let next = match (self.producers.get_mut(client), &mut self.batches) {
                (Some(producer), Some(batches)) => {
                    producer.send(run, &self.network, batches, claimed_max)?
                }
                _ => {
                    let consumer = &mut self.consumers[client - self.producers.len()];
                    consumer.send(run, &self.network)?
                }
            };
            match next {
                Next::Event => {}
                Next::At(at_ns) => self.ready.push_at(client, at_ns),
                Next::Now => {
                    self.ready.push(client);
                    longest = Duration::ZERO;
                }
                Next::Paused => {
                    self.ready.push(client);
                    longest = longest.min(PAUSE);
                }
            }
        }
        Ok(longest)
    }

    /// How many records the run may have claimed before the slowest group is too far behind.
    fn claimed_max(&self, run: &Run) -> Option<u64> {
        let (producing, batches) = (run.load.producing.as_ref()?, self.batches.as_ref()?);
        let lag_batches = producing.max_lag_bytes / batches.full_bytes as u64;
        let lag_records = lag_batches.saturating_mul(batches.full_records.into());
        Some(run.slowest_group()?.saturating_add(lag_records))
    }

    /// Arranges to wake for the next record or alarm. Returns false if that time has come already.
    fn set_timer(&mut self, run: &Run, turn_ns: u64) -> Result<bool> {
        let linger_ns = run.load.producing.as_ref().map_or(0, |p| nanos(p.linger));
        let tick_ns = turn_ns + (linger_ns / TICKS_PER_LINGER).min(TICK_NS_MAX);
        let record_ns = self.pacer.as_ref().map_or(u64::MAX, Pacer::next_ns);
        let wake_ns = record_ns.min(self.ready.next_alarm_ns()).max(tick_ns);
        if wake_ns >= self.timer_ns {
            return Ok(true);
        }
        let wait = Duration::from_nanos(wake_ns.saturating_sub(run.now_ns()));
        if !wait.is_zero() {
            self.timer
                .set(Expiration::OneShot(wait.into()), TimerSetTimeFlags::empty())?;
            self.timer_ns = wake_ns;
        }
        Ok(!wait.is_zero())
    }

    fn check_waits(&mut self, run: &Run, now_ns: u64) -> Result<()> {
        for client in 0..self.clients() {
            let gave_up = match client.checked_sub(self.producers.len()) {
                None => self.producers[client].check_waits(run, now_ns)?,
                Some(at) => self.consumers[at].check_waits(run, now_ns)?,
            };
            if gave_up {
                self.ready.push(client);
            }
        }
        let Some(pacer) = &self.pacer else {
            return Ok(());
        };
        let records: u64 = self.producers.iter().map(Producer::waiting_records).sum();
        let oldest_ns = self
            .producers
            .iter()
            .filter_map(Producer::oldest_waiting_ns)
            .fold(pacer.next_ns(), u64::min);
        let late = Duration::from_nanos(now_ns.saturating_sub(oldest_ns));
        ensure!(
            records <= BACKLOG_RECORDS_MAX && late <= run.load.timeout,
            "the rate is not sustained: {records} records wait to be sent, the oldest for {late:.1?}"
        );
        Ok(())
    }
}
