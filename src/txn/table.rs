//! The table of transactional ids: takes each through its writes, markers and deadlines.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::protocol::StrBytes;
use slab::Slab;

use super::limits::{ENTRY_BYTES, HELD_BYTES_MAX, IDS_MAX, PARTITION_BYTES, WAIT_MAX, WAITING_MAX};
use super::transaction::{Decision, State, Transaction, decide};
use super::{Action, Answer, Append, Effects, Filter, Input, Request};
use crate::config::TransactionConfig;
use crate::group::{Deadlines, RecordError, Ticket};
use crate::metadata::TopicName;
use crate::records::{Marker, Record};

/// After a write fails that no client waits for, and so none would repeat.
const RETRY_DELAY: Duration = Duration::from_millis(250);

/// The transactional ids of one partition of `__transaction_state`.
///
/// Call [`replay`](Self::replay) for every record in the log and then
/// [`on_loaded`](Self::on_loaded), before any other event.
pub struct Transactions {
    id_expiration: Duration,
    entries: Slab<Entry>,
    /// Never iterated, so its order cannot show.
    keys: HashMap<StrBytes, Key>,
    deadlines: Deadlines<Key>,
    /// In log order.
    unfinished: VecDeque<Write>,
    deliveries: Vec<Delivery>,
    held_bytes: usize,
    open_count: usize,
    warned_full: bool,
}

type Key = usize;

#[derive(Default)]
struct Entry {
    id: StrBytes,
    stored: Option<Rc<Transaction>>,
    /// Its record or its markers are on their way.
    is_busy: bool,
    /// When it times out, completes or expires, depending on its state.
    due: Option<Instant>,
    waiting: VecDeque<Waiter>,
    /// Its share of `Transactions::held_bytes`.
    counted_bytes: usize,
}

struct Waiter {
    ticket: Ticket,
    request: Request,
    until: Instant,
}

struct Write {
    key: Key,
    value: Option<Rc<Transaction>>,
    then: Then,
}

enum Then {
    Nothing,
    Reply(Ticket, Answer),
    Resume(Waiter),
}

/// A decided transaction. Once each partition has its marker, pass this to `on_delivered`.
pub struct Delivery {
    key: Key,
    transaction: Rc<Transaction>,
}

impl Delivery {
    pub fn partitions(&self) -> &[(TopicName, i32)] {
        &self.transaction.partitions
    }

    pub fn marker(&self, coordinator_epoch: i32) -> Marker {
        Marker {
            producer_id: self.transaction.producer.id,
            producer_epoch: self.transaction.producer.epoch,
            coordinator_epoch,
            is_commit: self.transaction.state == State::PrepareCommit,
        }
    }

    pub fn bumps_epoch(&self) -> bool {
        self.transaction.bumps_epoch
    }
}

impl Transactions {
    pub fn new(config: &TransactionConfig) -> Self {
        Self {
            id_expiration: config.id_expiration,
            entries: Slab::new(),
            keys: HashMap::new(),
            deadlines: Deadlines::default(),
            unfinished: VecDeque::new(),
            deliveries: Vec::new(),
            held_bytes: 0,
            open_count: 0,
            warned_full: false,
        }
    }

    pub fn replay(&mut self, record: &Record<'_>) -> Result<(), RecordError> {
        let append = Append::decode(record)?;
        let id = &append.transactional_id;
        let key = self.find(id).unwrap_or_else(|| self.insert(id));
        self.apply(key, append.value);
        self.settle(key);
        Ok(())
    }

    /// Resumes the transactions that were decided, and the clocks of the others.
    pub fn on_loaded(&mut self, input: Input<'_>) {
        let keys: Vec<Key> = self.entries.iter().map(|(key, _)| key).collect();
        for key in keys {
            self.on_stored(key, input);
            self.settle(key);
        }
    }

    pub fn on_request(
        &mut self,
        input: Input<'_>,
        ticket: Ticket,
        request: &Request,
        out: &mut Effects,
    ) {
        let id = &request.transactional_id;
        let reply = match (self.find(id), &request.action) {
            (key, Action::Describe) => (key.and_then(|key| self.entries[key].stored.as_ref()))
                .map(|stored| Answer::Described(stored.described().into()))
                .ok_or(ResponseError::TransactionalIdNotFound),
            (None, Action::Init { .. }) if self.is_full() => Err(ResponseError::PolicyViolation),
            (Some(key), _) if self.entries[key].waiting.len() >= WAITING_MAX => {
                Err(ResponseError::ConcurrentTransactions)
            }
            (key, _) => {
                let key = key.unwrap_or_else(|| self.insert(id));
                self.entries[key].waiting.push_back(Waiter {
                    ticket,
                    request: request.clone(),
                    until: input.now + WAIT_MAX,
                });
                return self.advance(key, input, out);
            }
        };
        out.replies.push((ticket, reply));
    }

    /// The oldest unreported append has committed, or is sure not to be in the log.
    pub fn on_appended(
        &mut self,
        input: Input<'_>,
        outcome: Result<(), ResponseError>,
        out: &mut Effects,
    ) {
        let write = self.unfinished.pop_front().expect("an append is in flight");
        let entry = &mut self.entries[write.key];
        entry.is_busy = false;
        match (write.then, outcome) {
            (Then::Nothing, Ok(())) => {}
            (Then::Nothing, Err(_)) => entry.due = Some(input.now + RETRY_DELAY),
            (Then::Reply(ticket, answer), _) => {
                out.replies.push((ticket, outcome.map(|()| answer)))
            }
            (Then::Resume(waiter), Ok(())) => entry.waiting.push_front(waiter),
            (Then::Resume(waiter), Err(error)) => out.replies.push((waiter.ticket, Err(error))),
        }
        if outcome.is_ok() {
            let goes_on = entry.state() == Some(State::Ongoing)
                && write.value.as_ref().map(|it| it.state) == entry.state();
            self.apply(write.key, write.value);
            if !goes_on {
                self.on_stored(write.key, input);
            }
        }
        self.advance(write.key, input, out);
    }

    pub fn take_deliveries(&mut self) -> Vec<Delivery> {
        std::mem::take(&mut self.deliveries)
    }

    pub fn on_delivered(&mut self, input: Input<'_>, delivery: Delivery, out: &mut Effects) {
        let entry = &mut self.entries[delivery.key];
        (entry.is_busy, entry.due) = (false, Some(input.now));
        self.advance(delivery.key, input, out);
    }

    /// When [`on_time`](Self::on_time) next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first()
    }

    /// Acts on the id that is most overdue, if any is.
    pub fn on_time(&mut self, input: Input<'_>, out: &mut Effects) {
        if let Some(key) = self.deadlines.pop_due(input.now) {
            self.advance(key, input, out);
        }
    }

    pub fn list(&self, filter: &Filter) -> Vec<TransactionState> {
        let entries = self.entries.iter();
        let listed = entries.filter_map(|(_, it)| it.stored.as_ref()?.listed(&it.id, filter));
        listed.collect()
    }

    /// Transactions that have begun and not completed.
    pub fn open_count(&self) -> usize {
        self.open_count
    }

    /// The one way that stored state changes.
    fn apply(&mut self, key: Key, value: Option<Rc<Transaction>>) {
        let entry = &mut self.entries[key];
        self.open_count -= usize::from(entry.state().is_some_and(State::is_open));
        entry.stored = value;
        self.open_count += usize::from(entry.state().is_some_and(State::is_open));
    }

    /// Starts what follows from a new state.
    fn on_stored(&mut self, key: Key, input: Input<'_>) {
        let entry = &mut self.entries[key];
        // A wall clock that has stepped back adds nothing to the time that is left.
        let after = |limit: Duration, since_ms: i64| {
            let passed = u64::try_from(input.wall_ms.saturating_sub(since_ms)).unwrap_or(0);
            Some(input.now + limit.saturating_sub(Duration::from_millis(passed)))
        };
        entry.due = match &entry.stored {
            None => None,
            Some(stored) if stored.state.is_prepared() => {
                let transaction = stored.clone();
                self.deliveries.push(Delivery { key, transaction });
                entry.is_busy = true;
                None
            }
            Some(stored) if stored.state == State::Ongoing => {
                let timeout = Duration::from_millis(stored.timeout_ms.max(0) as u64);
                after(timeout, stored.started_ms)
            }
            Some(stored) => after(self.id_expiration, stored.updated_ms),
        };
    }

    /// Does what is due, and then serves those who wait, for as long as the id is free.
    fn advance(&mut self, key: Key, input: Input<'_>, out: &mut Effects) {
        let entry = &self.entries[key];
        if let Some(stored) = &entry.stored
            && !entry.is_busy
            && entry.due.is_some_and(|due| due <= input.now)
        {
            let value = match stored.state {
                State::Ongoing => {
                    let (id, timeout_ms) = (entry.id.as_str(), stored.timeout_ms);
                    tracing::info!("aborting the transaction of {id:.256?} after {timeout_ms} ms");
                    Some(stored.fenced(input.wall_ms))
                }
                state if state.is_prepared() => Some(stored.completed(input.wall_ms)),
                _ => None,
            };
            self.write(key, value, Then::Nothing, out);
        }
        loop {
            let entry = &mut self.entries[key];
            let is_free = !entry.is_busy && !entry.state().is_some_and(State::is_prepared);
            let is_ready = |waiter: &mut Waiter| is_free || waiter.until <= input.now;
            match entry.waiting.pop_front_if(is_ready) {
                Some(waiter) if is_free => self.serve(key, waiter, input, out),
                Some(waiter) => {
                    let refusal = Err(ResponseError::ConcurrentTransactions);
                    out.replies.push((waiter.ticket, refusal));
                }
                None => return self.settle(key),
            }
        }
    }

    fn serve(&mut self, key: Key, waiter: Waiter, input: Input<'_>, out: &mut Effects) {
        let (stored, ticket) = (self.entries[key].stored.as_deref(), waiter.ticket);
        let reply = match decide(stored, &waiter.request, input) {
            Ok(Decision::Write(value, _))
                if value.state == State::Ongoing && self.held_bytes >= HELD_BYTES_MAX =>
            {
                Err(ResponseError::CoordinatorNotAvailable)
            }
            Ok(Decision::Write(value, answer)) => {
                return self.write(key, Some(value), Then::Reply(ticket, answer), out);
            }
            Ok(Decision::AbortFirst(value)) => {
                return self.write(key, Some(value), Then::Resume(waiter), out);
            }
            Ok(Decision::Reply(answer)) => Ok(answer),
            Err(error) => Err(error),
        };
        out.replies.push((ticket, reply));
    }

    fn write(&mut self, key: Key, value: Option<Transaction>, then: Then, out: &mut Effects) {
        let (entry, value) = (&mut self.entries[key], value.map(Rc::new));
        entry.is_busy = true;
        out.appends.push(Append {
            transactional_id: entry.id.clone(),
            value: value.clone(),
        });
        self.unfinished.push_back(Write { key, value, then });
    }

    /// Brings the books up to date, and forgets an id that the log does not have.
    fn settle(&mut self, key: Key) {
        let entry = &mut self.entries[key];
        self.held_bytes -= entry.counted_bytes;
        if entry.stored.is_none() && !entry.is_busy {
            self.keys.remove(&self.entries.remove(key).id);
            return self.deadlines.cancel(&key);
        }
        let partitions = entry.stored.as_ref().map_or(0, |it| it.partitions.len());
        entry.counted_bytes = ENTRY_BYTES + entry.id.len() + partitions * PARTITION_BYTES;
        self.held_bytes += entry.counted_bytes;
        if entry.waiting.is_empty() {
            entry.waiting = VecDeque::new();
        }
        let impatient_at = entry.waiting.front().map(|waiter| waiter.until);
        let due = entry.due.filter(|_| !entry.is_busy);
        match due.into_iter().chain(impatient_at).min() {
            Some(deadline) => self.deadlines.set(&key, deadline),
            None => self.deadlines.cancel(&key),
        }
    }

    fn find(&self, id: &str) -> Option<Key> {
        self.keys.get(id.as_bytes()).copied()
    }

    /// The id is copied, since it may be a slice of a request's frame.
    fn insert(&mut self, id: &str) -> Key {
        let id = StrBytes::from_string(id.to_owned());
        let key = self.entries.insert(Entry {
            id: id.clone(),
            ..Entry::default()
        });
        self.keys.insert(id, key);
        key
    }

    fn is_full(&mut self) -> bool {
        let is_full = self.entries.len() >= IDS_MAX || self.held_bytes >= HELD_BYTES_MAX / 2;
        if is_full && !std::mem::replace(&mut self.warned_full, true) {
            tracing::warn!(
                "refusing new transactional ids: a partition of __transaction_state holds {} of \
                 {IDS_MAX}, in {} bytes; see transactional.id.expiration.ms",
                self.entries.len(),
                self.held_bytes,
            );
        }
        is_full
    }
}

impl Entry {
    fn state(&self) -> Option<State> {
        self.stored.as_ref().map(|stored| stored.state)
    }
}
