//! What all parts of one run share: the clock, the dice, what is due to happen, and the verdict.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustc_hash::FxBuildHasher;

use super::check::{Invariant, Violation};
use super::trace::{self, Actor};

/// When every run begins, in milliseconds since the Unix epoch.
const START_WALL_MS: i64 = 1_800_000_000_000;
/// How many times longer than usual a stalled operation may take.
const STALL_FACTOR: u64 = 400;

/// How often the machines misbehave in ways that are no failure. Each is so many in a thousand.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    /// An operation, a packet or a wake-up takes far longer than usual.
    pub stalls: u32,
    /// A read, a write or a send does only a part.
    pub short_counts: u32,
    /// A file's bytes are not in the page cache.
    pub cache_misses: u32,
    /// The store's connection drops with a request under way.
    pub lost_replies: u32,
}

type Event = Box<dyn FnOnce()>;

pub struct World {
    pub weather: Cell<Weather>,
    start: Instant,
    now: Cell<Duration>,
    rng: RefCell<Rng>,
    agenda: RefCell<BTreeMap<(Duration, u64), Event>>,
    events_made: Cell<u64>,
    fingerprint: Cell<u64>,
    violation: RefCell<Option<Violation>>,
}

impl World {
    pub fn new(seed: u64, weather: Weather) -> Rc<World> {
        // For the code under test, where it draws from the thread's generator.
        fastrand::seed(seed);
        Rc::new(World {
            weather: Cell::new(weather),
            start: Instant::now(),
            now: Cell::default(),
            rng: RefCell::new(Rng::with_seed(seed).fork()),
            agenda: RefCell::default(),
            events_made: Cell::new(0),
            fingerprint: Cell::new(0),
            violation: RefCell::default(),
        })
    }

    /// Since the run began.
    pub fn now(&self) -> Duration {
        self.now.get()
    }

    pub fn instant(&self) -> Instant {
        self.start + self.now()
    }

    pub fn time_of(&self, instant: Instant) -> Duration {
        instant.saturating_duration_since(self.start)
    }

    pub fn wall_ms(&self) -> i64 {
        START_WALL_MS + self.now().as_millis() as i64
    }

    pub fn advance_to(&self, time: Duration) {
        self.now.set(self.now().max(time));
    }

    pub fn rng(&self) -> RefMut<'_, Rng> {
        self.rng.borrow_mut()
    }

    pub fn chance(&self, per_thousand: u32) -> bool {
        per_thousand > 0 && self.rng().u32(..1000) < per_thousand
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> Option<T> {
        self.rng().choice(choices).cloned()
    }

    pub fn millis(&self, range: Range<u64>) -> Duration {
        Duration::from_micros(self.rng().u64(range.start * 1000..range.end * 1000))
    }

    /// How long something takes that usually takes about `usual_us`.
    pub fn delay(&self, usual_us: u64) -> Duration {
        let is_stalled = self.chance(self.weather.get().stalls);
        let factor = if is_stalled { STALL_FACTOR } else { 2 };
        Duration::from_micros(self.rng().u64(1..=usual_us * factor))
    }

    /// How many of `wanted` bytes one call moves.
    pub fn count(&self, wanted: usize) -> usize {
        if wanted > 1 && self.chance(self.weather.get().short_counts) {
            self.rng().usize(1..wanted)
        } else {
            wanted
        }
    }

    /// Events that are due together happen in the order in which they were planned.
    pub fn at(&self, time: Duration, event: impl FnOnce() + 'static) {
        let serial = self.events_made.replace(self.events_made.get() + 1);
        let mut agenda = self.agenda.borrow_mut();
        agenda.insert((time, serial), Box::new(event));
    }

    pub fn after(&self, delay: Duration, event: impl FnOnce() + 'static) {
        self.at(self.now() + delay, event);
    }

    /// Runs the next event, unless it is due after `limit`.
    pub fn run_event_by(&self, limit: Duration) -> bool {
        let mut agenda = self.agenda.borrow_mut();
        let Some(next) = agenda.first_entry().filter(|next| next.key().0 <= limit) else {
            return false;
        };
        let ((time, _), event) = next.remove_entry();
        drop(agenda);
        self.advance_to(time);
        trace::enter(self.now(), Actor::World);
        event();
        true
    }

    /// Events refer to the world, so it is freed only after this.
    pub fn end(&self) {
        drop(self.agenda.take());
    }

    /// Mixes something that happened, and when, into the fingerprint.
    pub fn witness(&self, bytes: &[u8]) {
        let mixed = FxBuildHasher.hash_one((self.fingerprint.get(), self.now(), bytes));
        self.fingerprint.set(mixed);
    }

    /// Equal for two runs only if they sent and stored the same bytes at the same times.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint.get()
    }

    /// The first call ends the run, at the end of the step.
    pub fn fail(&self, invariant: Invariant, detail: String) {
        let violation = Violation { invariant, detail };
        tracing::error!("{violation}");
        self.violation.borrow_mut().get_or_insert(violation);
    }

    pub fn verdict(&self) -> Result<(), Violation> {
        self.violation.borrow().clone().map_or(Ok(()), Err)
    }
}
