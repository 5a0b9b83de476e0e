//! One loaded partition of a coordinator's topic: feeds its state machine requests, time and
//! finished appends, and carries out what that decides.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use futures::future::select;
use kafka_protocol::ResponseError;
use slab::Slab;

use super::machine::{EffectsOf, Machine};
use crate::group::{Effects, Ticket};
use crate::io::Signal;
use crate::log::LogError;
use crate::metadata::LeaderEpoch;
use crate::records::{BatchBuilder, Compression};
use crate::shard::{Partition, PartitionError, Receipt, Shard};

/// Deadlines that are handled before the shard's other work gets a turn.
const DEADLINES_PER_TURN: usize = 64;

/// Kafka's `offsets.commit.timeout.ms`. A leader that is cut off would otherwise keep its members.
pub const COMMIT_PATIENCE: Duration = Duration::from_secs(5);

pub struct Host<M: Machine> {
    pub shard: Rc<Shard>,
    partition: Rc<Partition>,
    pub epoch: LeaderEpoch,
    state: RefCell<State<M>>,
    append_pending: Signal,
    deadline_nearer: Signal,
    has_resigned: Cell<bool>,
}

struct State<M: Machine> {
    machine: M,
    effects: EffectsOf<M>,
    /// By ticket.
    callers: Slab<Caller<M::Reply>>,
    /// Each append that the machine has not heard back from, or why it failed.
    appends: VecDeque<Result<Receipt, ResponseError>>,
    /// When the timer task next wakes. Heartbeats only move deadlines away, and leave it asleep.
    alarm: Option<Instant>,
    batch: BatchBuilder,
}

enum Caller<R> {
    Waiting(Option<Waker>),
    Answered(R),
}

impl<M: Machine> Host<M> {
    pub fn new(shard: Rc<Shard>, partition: Rc<Partition>, machine: M) -> Rc<Self> {
        let state = State {
            machine,
            effects: Effects::default(),
            callers: Slab::new(),
            appends: VecDeque::new(),
            alarm: None,
            batch: BatchBuilder::new(Compression::None),
        };
        let host = Rc::new(Self {
            shard,
            epoch: partition.leader_epoch(),
            partition,
            state: RefCell::new(state),
            append_pending: Signal::default(),
            deadline_nearer: Signal::default(),
            has_resigned: Cell::new(false),
        });
        host.run(M::on_loaded);
        host
    }

    /// Returns if a record is not committed in time. It is dropped when the epoch ends.
    pub async fn work(self: &Rc<Self>) {
        select(pin!(self.follow_log()), pin!(self.keep_time())).await;
    }

    pub fn is_serving(&self) -> bool {
        self.partition.leads_in(self.epoch) && !self.has_resigned.get()
    }

    /// Sends every waiting caller to look for the coordinator again.
    pub fn resign(&self) {
        self.has_resigned.set(true);
        for (_, caller) in &mut self.state.borrow_mut().callers {
            if let Caller::Waiting(waker) = caller {
                waker.take().into_iter().for_each(Waker::wake);
            }
        }
    }

    /// Must be awaited to its end, or the caller's place is never freed.
    pub async fn serve(self: &Rc<Self>, request: M::Request) -> M::Reply {
        let key = self
            .state
            .borrow_mut()
            .callers
            .insert(Caller::Waiting(None));
        self.run(|machine, shard, out| machine.on_request(shard, Ticket(key), &request, out));
        poll_fn(|context| {
            let callers = &mut self.state.borrow_mut().callers;
            match std::mem::replace(&mut callers[key], Caller::Waiting(None)) {
                Caller::Answered(reply) => {
                    callers.remove(key);
                    Poll::Ready(reply)
                }
                Caller::Waiting(_) if !self.is_serving() => {
                    Poll::Ready(M::refuse(&request, ResponseError::NotCoordinator))
                }
                Caller::Waiting(_) => {
                    callers[key] = Caller::Waiting(Some(context.waker().clone()));
                    Poll::Pending
                }
            }
        })
        .await
    }

    /// For what leaves the machine nothing to carry out.
    pub fn with<T>(&self, look: impl FnOnce(&mut M) -> T) -> T {
        look(&mut self.state.borrow_mut().machine)
    }

    /// Runs one event and all that follows from it at once. With one replica an append is committed
    /// as it returns, so an offset commit is answered here, with no wait and no task.
    pub fn run(self: &Rc<Self>, event: impl FnOnce(&mut M, &Shard, &mut EffectsOf<M>)) {
        // Its work may have moved on elsewhere, so nothing of it may reach the log.
        if self.is_serving() {
            let mut state = self.state.borrow_mut();
            let State {
                machine, effects, ..
            } = &mut *state;
            event(machine, &self.shard, effects);
            self.carry_out(&mut state);
            drop(state);
            M::follow_up(self);
        }
    }

    fn carry_out(&self, state: &mut State<M>) {
        let (shard, wall_ms) = (&*self.shard, self.shard.io.wall_ms());
        loop {
            for append in state.effects.appends.drain(..) {
                let appended =
                    state
                        .machine
                        .append(append, &self.partition, &mut state.batch, wall_ms);
                state.appends.push_back(appended.map_err(client_error));
            }
            let Some(outcome) = self.oldest_outcome(state) else {
                break;
            };
            state.appends.pop_front();
            state
                .machine
                .on_appended(shard, outcome, &mut state.effects);
        }
        for (Ticket(key), reply) in state.effects.replies.drain(..) {
            if let Caller::Waiting(Some(waker)) =
                std::mem::replace(&mut state.callers[key], Caller::Answered(reply))
            {
                waker.wake();
            }
        }
        if !state.appends.is_empty() {
            self.append_pending.notify();
        }
        if state.alarm_is_late() {
            self.deadline_nearer.notify();
        }
    }

    fn oldest_outcome(&self, state: &State<M>) -> Option<Result<(), ResponseError>> {
        match state.appends.front()? {
            Ok(receipt) => {
                let outcome = self.partition.outcome(receipt)?.map_err(client_error);
                (outcome.is_ok() || M::BEARS_DOUBT).then_some(outcome)
            }
            Err(error) => Some(Err(*error)),
        }
    }

    /// Reports the appends that had to wait for the disk or for followers.
    async fn follow_log(self: &Rc<Self>) {
        loop {
            self.append_pending
                .until(|| self.state.borrow().appends.front().map(drop))
                .await;
            let is_decided = || {
                self.oldest_outcome(&self.state.borrow())
                    .filter(|_| self.partition.leads_in(self.epoch))
            };
            let io = &self.shard.io;
            if io
                .within(io.now() + COMMIT_PATIENCE, self.partition.until(is_decided))
                .await
                .is_none()
            {
                return;
            }
            self.run(|_, _, _| {});
        }
    }

    /// Holds a timer only while the machine has a deadline.
    async fn keep_time(self: &Rc<Self>) {
        let io = &self.shard.io;
        loop {
            let alarm = self.state.borrow().machine.next_deadline();
            self.state.borrow_mut().alarm = alarm;
            let is_late = self
                .deadline_nearer
                .until(|| self.state.borrow().alarm_is_late().then_some(()));
            match alarm {
                None => is_late.await,
                Some(alarm) if alarm > io.now() => drop(io.within(alarm, is_late).await),
                Some(_) => {
                    self.run(|machine, shard, out| {
                        (0..DEADLINES_PER_TURN).for_each(|_| machine.on_time(shard, out))
                    });
                    io.yield_now().await;
                }
            }
        }
    }
}

impl<M: Machine> State<M> {
    fn alarm_is_late(&self) -> bool {
        self.machine
            .next_deadline()
            .is_some_and(|next| self.alarm.is_none_or(|alarm| next < alarm))
    }
}

/// Clients retry the two coordinator errors.
fn client_error(error: PartitionError) -> ResponseError {
    match error {
        PartitionError::NotLeader
        | PartitionError::Log(LogError::Deleted | LogError::Stopping | LogError::Offline) => {
            ResponseError::NotCoordinator
        }
        _ => match error.code() {
            // A transaction's offsets, or its marker, have come too late.
            code @ (ResponseError::InvalidProducerEpoch
            | ResponseError::InvalidTxnState
            | ResponseError::TransactionCoordinatorFenced) => code,
            _ => ResponseError::CoordinatorNotAvailable,
        },
    }
}
