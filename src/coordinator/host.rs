//! One loaded partition of `__consumer_offsets`: feeds its groups requests, time and finished
//! appends, and carries out what they decide.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use futures::future::select;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use slab::Slab;

use super::input;
use crate::group::{Effects, Filter, Groups, Input, Reply, Request, Ticket};
use crate::io::Signal;
use crate::log::LogError;
use crate::metadata::{LeaderEpoch, TopicId};
use crate::records::{BatchBuilder, Compression};
use crate::shard::{Acks, Partition, PartitionError, Receipt, Shard};

/// Groups whose deadlines are handled before the shard's other work gets a turn.
const DEADLINES_PER_TURN: usize = 64;

/// Kafka's `offsets.commit.timeout.ms`. A leader that is cut off would otherwise keep its members.
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);

pub struct Host {
    shard: Rc<Shard>,
    partition: Rc<Partition>,
    epoch: LeaderEpoch,
    state: RefCell<State>,
    append_pending: Signal,
    deadline_nearer: Signal,
    has_resigned: Cell<bool>,
}

struct State {
    groups: Groups,
    effects: Effects,
    /// By ticket.
    callers: Slab<Caller>,
    /// Each append that the groups have not heard back from, or why it failed.
    appends: VecDeque<Result<Receipt, ResponseError>>,
    /// When the timer task next wakes. Heartbeats only move deadlines away, and leave it asleep.
    alarm: Option<Instant>,
    batch: BatchBuilder,
}

enum Caller {
    Waiting(Option<Waker>),
    Answered(Reply),
}

impl Host {
    pub fn new(shard: Rc<Shard>, partition: Rc<Partition>, groups: Groups) -> Rc<Self> {
        let state = State {
            groups,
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
        host.run(Groups::on_loaded);
        host
    }

    /// Returns if a record is not committed in time. It is dropped when the epoch ends.
    pub async fn work(&self) {
        select(pin!(self.follow_log()), pin!(self.keep_time())).await;
    }

    fn is_serving(&self) -> bool {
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
    pub async fn serve(&self, request: Request) -> Reply {
        let key = self
            .state
            .borrow_mut()
            .callers
            .insert(Caller::Waiting(None));
        self.run(|groups, input, out| groups.on_request(input, Ticket(key), &request, out));
        poll_fn(|context| {
            let callers = &mut self.state.borrow_mut().callers;
            match std::mem::replace(&mut callers[key], Caller::Waiting(None)) {
                Caller::Answered(reply) => {
                    callers.remove(key);
                    Poll::Ready(reply)
                }
                Caller::Waiting(_) if !self.is_serving() => {
                    Poll::Ready(request.refuse(ResponseError::NotCoordinator))
                }
                Caller::Waiting(_) => {
                    callers[key] = Caller::Waiting(Some(context.waker().clone()));
                    Poll::Pending
                }
            }
        })
        .await
    }

    pub fn on_topic_deleted(&self, topic: TopicId) {
        self.run(|groups, input, out| groups.on_topic_deleted(input, topic, out));
    }

    pub fn list(&self, filter: &Filter) -> Vec<ListedGroup> {
        self.state.borrow().groups.list(filter)
    }

    /// Removes the offsets that have expired, a few groups in each turn.
    pub async fn sweep(&self) {
        let mut next = Some(0);
        while let Some(from) = next.take() {
            self.run(|groups, input, out| next = groups.sweep(input, from, out));
            self.shard.io.yield_now().await;
        }
    }

    /// Runs one event and all that follows from it at once. With one replica an append is committed
    /// as it returns, so an offset commit is answered here, with no wait and no task.
    fn run(&self, event: impl FnOnce(&mut Groups, Input<'_>, &mut Effects)) {
        // Its groups may have moved on elsewhere, so nothing of them may reach the log.
        if !self.is_serving() {
            return;
        }
        let input = input(&self.shard);
        let state = &mut *self.state.borrow_mut();
        event(&mut state.groups, input, &mut state.effects);
        loop {
            for append in state.effects.appends.drain(..) {
                append.encode(input.wall_ms, &mut state.batch);
                let appended = self
                    .partition
                    .append(state.batch.finish(), Acks::All, false);
                state.appends.push_back(appended.map_err(client_error));
            }
            let Some(outcome) = self.oldest_outcome(state) else {
                break;
            };
            state.appends.pop_front();
            state.groups.on_appended(input, outcome, &mut state.effects);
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

    fn oldest_outcome(&self, state: &State) -> Option<Result<(), ResponseError>> {
        match state.appends.front()? {
            Ok(receipt) => Some(self.partition.outcome(receipt)?.map_err(client_error)),
            Err(error) => Some(Err(*error)),
        }
    }

    /// Reports the appends that had to wait for the disk or for followers.
    async fn follow_log(&self) {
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

    /// Holds a timer only while some group has a deadline.
    async fn keep_time(&self) {
        let io = &self.shard.io;
        loop {
            let alarm = self.state.borrow().groups.next_deadline();
            self.state.borrow_mut().alarm = alarm;
            let is_late = self
                .deadline_nearer
                .until(|| self.state.borrow().alarm_is_late().then_some(()));
            match alarm {
                None => is_late.await,
                Some(alarm) if alarm > io.now() => drop(io.within(alarm, is_late).await),
                Some(_) => {
                    self.run(|groups, input, out| {
                        (0..DEADLINES_PER_TURN).for_each(|_| groups.on_time(input, out))
                    });
                    io.yield_now().await;
                }
            }
        }
    }
}

impl State {
    fn alarm_is_late(&self) -> bool {
        self.groups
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
        _ => ResponseError::CoordinatorNotAvailable,
    }
}
