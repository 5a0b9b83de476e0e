//! The records of one consumer group on their way to the log, and the replies that wait for them.
//!
//! The group runs ahead of its log, and a write may fail and still be found there later. So only
//! one is in flight, it carries the latest value of every record that has changed, and what a
//! failed one carried goes into the next. Whichever writes survive, a replay then finds the group
//! as it was at some moment, and no earlier than any reply showed it.

use std::collections::BTreeSet;
use std::mem::take;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::consumer::Consumer;
use super::limits::MEMBER_BYTES;
use super::record::{Change, ConsumerKey};
use super::step::{Step, Then};
use super::{Reply, Ticket};

/// After a failure the next write, which may hold the whole group, is put off this long.
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Backlog {
    next: Round,
    in_flight: Option<Round>,
    /// When to try again, and the answer until then.
    failure: Option<(Instant, ResponseError)>,
}

#[derive(Default)]
struct Round {
    keys: BTreeSet<ConsumerKey>,
    /// Where the log has both kinds of group the classic one counts, so its record has to go.
    replaces_classic: bool,
    replies: Vec<(Ticket, Reply)>,
}

impl Backlog {
    pub fn add(&mut self, keys: impl IntoIterator<Item = ConsumerKey>) {
        self.next.keys.extend(keys);
    }

    pub fn replace_classic(&mut self) {
        self.next.replaces_classic = true;
    }

    /// The reply goes out once the log has the group as this event leaves it.
    pub fn reply(&mut self, ticket: Ticket, reply: Reply) {
        self.next.replies.push((ticket, reply));
    }

    /// Ends every event.
    pub fn flush(&mut self, step: &mut Step<'_>, consumer: Option<&Consumer>) {
        let next = &mut self.next;
        if next.keys.is_empty() {
            return match &mut self.in_flight {
                Some(round) => round.replies.append(&mut next.replies),
                None => step.replies.append(&mut next.replies),
            };
        }
        if self.in_flight.is_some() {
            return;
        }
        if let Some((_, error)) = self.failure.filter(|(retry_at, _)| step.now < *retry_at) {
            return answer(step, take(&mut next.replies), Err(error));
        }
        let (mut changes, mut values) = (Vec::new(), Vec::new());
        for key in &next.keys {
            match consumer.and_then(|consumer| consumer.value_of(key)) {
                None => changes.push(Change::Consumer(key.clone(), None)),
                value => values.push(Change::Consumer(key.clone(), value)),
            }
        }
        // As Kafka does: the parts of a thing go before it, and come after it.
        changes.reverse();
        if next.replaces_classic && consumer.is_some() {
            changes.push(Change::Metadata(None));
        }
        changes.append(&mut values);
        step.write(changes, Then::Backlog);
        self.in_flight = Some(take(next));
        self.failure = None;
    }

    pub fn on_written(&mut self, step: &mut Step<'_>, outcome: Result<(), ResponseError>) {
        let round = self.in_flight.take().expect("it was flushed");
        answer(step, round.replies, outcome);
        if let Err(error) = outcome {
            self.add(round.keys);
            self.next.replaces_classic |= round.replaces_classic;
            self.failure = Some((step.now + RETRY_DELAY, error));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.in_flight.is_none() && self.next.keys.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.failure.map(|(retry_at, _)| retry_at)
    }

    /// Members that come and go while the log refuses leave their keys here.
    pub fn bytes(&self) -> usize {
        self.next.keys.len() * MEMBER_BYTES
    }
}

fn answer(step: &mut Step<'_>, replies: Vec<(Ticket, Reply)>, outcome: Result<(), ResponseError>) {
    for (ticket, reply) in replies {
        step.reply(ticket, reply.unless_failed(outcome));
    }
}
