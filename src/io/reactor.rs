//! A shard's tasks, timers and operations in flight.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::{Either, LocalBoxFuture, select};
use futures::stream::FuturesUnordered;
use slab::Slab;

use super::{Done, Doorbell, Driver, Op, Signal, Token};

/// Tasks that keep waking each other get this many rounds before the driver has its turn.
const ROUNDS_PER_TURN: usize = 16;

/// A task's access to its shard's clock, tasks and driver.
#[derive(Clone)]
pub struct Io(Rc<Shared>);

struct Shared {
    driver: Rc<dyn Driver>,
    doorbell: Arc<Doorbell>,
    now: Cell<Instant>,
    wall_ms: Cell<i64>,
    turn: Cell<u64>,
    next_turn: Signal,
    spawned: RefCell<Vec<LocalBoxFuture<'static, ()>>>,
    timers: RefCell<BTreeMap<(Instant, u64), Waker>>,
    timers_made: Cell<u64>,
    ops: RefCell<Slab<OpState>>,
}

enum OpState {
    InFlight(Option<Waker>),
    Abandoned,
    Finished(io::Result<Done>),
}

impl Io {
    pub fn driver(&self) -> &dyn Driver {
        &*self.0.driver
    }

    /// The time at the start of this turn.
    pub fn now(&self) -> Instant {
        self.0.now.get()
    }

    /// Milliseconds since the Unix epoch at the start of this turn.
    pub fn wall_ms(&self) -> i64 {
        self.0.wall_ms.get()
    }

    pub fn random(&self) -> u128 {
        self.0.driver.random()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.0.spawned.borrow_mut().push(Box::pin(task));
        self.0.doorbell.ring();
    }

    /// Runs `task` up to its first wait now, and spawns it only if it has one.
    pub fn start(&self, task: impl Future<Output = ()> + 'static) {
        let mut task: LocalBoxFuture<'static, ()> = Box::pin(task);
        let mut context = Context::from_waker(Waker::noop());
        if task.as_mut().poll(&mut context).is_pending() {
            self.spawn(task);
        }
    }

    /// Spawns work that no client waits for.
    pub fn spawn_background(&self, task: impl Future<Output = ()> + 'static) {
        self.0.driver.spawn_background(Box::pin(task));
    }

    /// Lets the shard serve everything else that is ready before this task goes on.
    pub async fn yield_now(&self) {
        let turn = self.0.turn.get();
        let passed = || (self.0.turn.get() != turn).then_some(());
        self.0.next_turn.until(passed).await;
    }

    pub fn sleep_until(&self, deadline: Instant) -> Sleep {
        let serial = self.0.timers_made.replace(self.0.timers_made.get() + 1);
        Sleep {
            io: self.clone(),
            key: (deadline, serial),
            waker: None,
        }
    }

    pub fn sleep(&self, duration: Duration) -> Sleep {
        // Settings such as "never" are the largest number that fits, which an `Instant` may not hold.
        const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
        self.sleep_until(self.now() + duration.min(LONGEST))
    }

    /// The task's result, or `None` if the deadline came first.
    pub async fn within<T>(&self, deadline: Instant, task: impl Future<Output = T>) -> Option<T> {
        match select(pin!(task), self.sleep_until(deadline)).await {
            Either::Left((value, _)) => Some(value),
            Either::Right(_) => None,
        }
    }

    /// Starts an operation now, whether or not its result is awaited.
    pub fn submit(&self, op: Op) -> Submitted {
        let token = self.0.ops.borrow_mut().insert(OpState::InFlight(None));
        self.0.driver.submit(token, op);
        Submitted {
            io: self.clone(),
            token: Some(token),
        }
    }
}

/// The result of an operation, once it has one.
pub struct Submitted {
    io: Io,
    token: Option<Token>,
}

impl Future for Submitted {
    type Output = io::Result<Done>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let token = self.token.expect("polled after it finished");
        let mut ops = self.io.0.ops.borrow_mut();
        if let OpState::InFlight(waker) = &mut ops[token] {
            if !waker
                .as_ref()
                .is_some_and(|old| old.will_wake(context.waker()))
            {
                *waker = Some(context.waker().clone());
            }
            return Poll::Pending;
        }
        let OpState::Finished(result) = ops.remove(token) else {
            unreachable!("only a drop abandons an operation");
        };
        drop(ops);
        self.token = None;
        Poll::Ready(result)
    }
}

impl Drop for Submitted {
    fn drop(&mut self) {
        let Some(token) = self.token else { return };
        let mut ops = self.io.0.ops.borrow_mut();
        match std::mem::replace(&mut ops[token], OpState::Abandoned) {
            OpState::Finished(_) => drop(ops.remove(token)),
            _ => self.io.0.driver.abandon(token),
        }
    }
}

pub struct Sleep {
    io: Io,
    key: (Instant, u64),
    /// The waker in the timer table, kept to spare a look-up each time that the task is polled.
    waker: Option<Waker>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.io.now() >= self.key.0 {
            return Poll::Ready(());
        }
        let waker = context.waker();
        if !self.waker.as_ref().is_some_and(|old| old.will_wake(waker)) {
            self.io
                .0
                .timers
                .borrow_mut()
                .insert(self.key, waker.clone());
            self.waker = Some(waker.clone());
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if self.waker.is_some() {
            self.io.0.timers.borrow_mut().remove(&self.key);
        }
    }
}

/// The driver's side: it delivers completions, calls [`Reactor::turn`], and waits.
pub struct Reactor {
    io: Io,
    tasks: FuturesUnordered<LocalBoxFuture<'static, ()>>,
    waker: Waker,
}

impl Reactor {
    pub fn new(driver: Rc<dyn Driver>, doorbell: Arc<Doorbell>) -> Reactor {
        Reactor {
            waker: doorbell.clone().into(),
            tasks: FuturesUnordered::new(),
            io: Io(Rc::new(Shared {
                now: Cell::new(driver.now()),
                wall_ms: Cell::new(driver.wall_ms()),
                driver,
                doorbell,
                turn: Cell::new(0),
                next_turn: Signal::default(),
                spawned: RefCell::default(),
                timers: RefCell::default(),
                timers_made: Cell::new(0),
                ops: RefCell::default(),
            })),
        }
    }

    pub fn io(&self) -> &Io {
        &self.io
    }

    pub fn complete(&self, token: Token, result: io::Result<Done>) {
        let mut ops = self.io.0.ops.borrow_mut();
        match std::mem::replace(&mut ops[token], OpState::Finished(result)) {
            OpState::InFlight(waker) => waker.into_iter().for_each(Waker::wake),
            OpState::Abandoned => drop(ops.remove(token)),
            OpState::Finished(_) => unreachable!("an operation finishes once"),
        }
    }

    /// Runs the tasks that are ready. If some still are afterwards, the doorbell has rung.
    pub fn turn(&mut self) {
        let shared = &self.io.0;
        let now = shared.driver.now();
        shared.now.set(now);
        shared.wall_ms.set(shared.driver.wall_ms());
        while let Some(timer) = shared.timers.borrow_mut().first_entry()
            && timer.key().0 <= now
        {
            timer.remove().wake();
        }

        let mut context = Context::from_waker(&self.waker);
        for _ in 0..ROUNDS_PER_TURN {
            shared.doorbell.reset();
            self.tasks.extend(shared.spawned.borrow_mut().drain(..));
            while let Poll::Ready(Some(())) = self.tasks.poll_next_unpin(&mut context) {}
            if !shared.doorbell.has_rung() {
                break;
            }
        }
        self.release_yielded();
    }

    /// Makes the tasks that have yielded ready again. A driver calls it after background tasks ran.
    pub fn release_yielded(&self) {
        let shared = &self.io.0;
        shared.turn.set(shared.turn.get() + 1);
        shared.next_turn.notify();
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let timers = self.io.0.timers.borrow();
        timers.first_key_value().map(|(key, _)| key.0)
    }

    /// Drops every task. Only a simulated process ends while its memory is still wanted.
    #[cfg(test)]
    pub fn end(self) {
        drop(self.tasks);
        while !self.io.0.spawned.take().is_empty() {}
    }
}
