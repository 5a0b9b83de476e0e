//! Drives [`Transactions`] with a clock, a log and partitions that the test controls.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{
    self, ConcurrentTransactions, CoordinatorNotAvailable, InvalidTxnState, PolicyViolation,
    ProducerFenced,
};

use super::limits::{HELD_BYTES_MAX, ID_BYTES_MAX, PARTITIONS_MAX, WAIT_MAX};
use super::transaction::{State, Transaction};
use super::*;
use crate::config::Config;
use crate::group::Ticket;
use crate::metadata::TopicId;
use crate::records::{BatchBuilder, Compression, Decoder, Marker, ValidBatch};

const NAME: &str = "orders-service";
const TIMEOUT: Duration = Duration::from_secs(10);
const LAST_EPOCH: i16 = i16::MAX - 1;

struct World {
    config: TransactionConfig,
    machine: Transactions,
    now: Instant,
    wall_ms: i64,
    serial: usize,
    log: Vec<ValidBatch>,
    uncommitted: VecDeque<ValidBatch>,
    deliveries: Vec<Delivery>,
    /// In the order of their writing, each with its partition.
    markers: Vec<(i32, Marker)>,
    replies: BTreeMap<Ticket, Reply>,
}

fn init(current: Option<Producer>) -> Action {
    let timeout_ms = TIMEOUT.as_millis() as i32;
    Action::Init {
        timeout_ms,
        current,
    }
}

fn add(producer: Producer, indexes: impl IntoIterator<Item = i32>) -> Action {
    let topic = TopicId::generate(|| 1);
    let partitions = indexes
        .into_iter()
        .map(|index| PartitionId { topic, index });
    Action::Add {
        producer,
        partitions: partitions.collect(),
        bumps_epoch: true,
    }
}

fn end(producer: Producer, is_commit: bool) -> Action {
    Action::End {
        producer,
        is_commit,
        bumps_epoch: true,
    }
}

impl World {
    fn new() -> World {
        let config = Config::with(&[]).transactions.clone();
        World {
            machine: Transactions::new(&config),
            config,
            now: Instant::now(),
            wall_ms: 1_700_000_000_000,
            serial: 0,
            log: Vec::new(),
            uncommitted: VecDeque::new(),
            deliveries: Vec::new(),
            markers: Vec::new(),
            replies: BTreeMap::new(),
        }
    }

    /// With an id that has this epoch.
    fn at_epoch(epoch: i16) -> (World, Producer) {
        let (mut world, producer) = (World::new(), Producer { id: 1 << 40, epoch });
        let transaction = Transaction {
            producer,
            previous: None,
            next_id: None,
            timeout_ms: TIMEOUT.as_millis() as i32,
            state: State::Empty,
            partitions: Vec::new(),
            started_ms: -1,
            updated_ms: world.wall_ms,
            bumps_epoch: false,
        };
        let (transactional_id, value) = (NAME.into(), Some(transaction.into()));
        world.log.push(encoded(&Append {
            transactional_id,
            value,
        }));
        world.restart();
        (world, producer)
    }

    fn event(&mut self, event: impl FnOnce(&mut Transactions, Input<'_>, &mut Effects)) {
        let (mut out, name) = (Effects::default(), TopicName::new("orders").unwrap());
        let input = Input {
            now: self.now,
            wall_ms: self.wall_ms,
            name_of: &|_| Some(name.clone()),
        };
        event(&mut self.machine, input, &mut out);
        for (ticket, reply) in out.replies {
            assert_eq!(self.replies.insert(ticket, reply), None, "a second reply");
        }
        self.uncommitted.extend(out.appends.iter().map(encoded));
        self.deliveries.extend(self.machine.take_deliveries());
    }

    fn send_as(&mut self, name: StrBytes, action: Action) -> Ticket {
        self.serial += 1;
        let (ticket, mut request) = (Ticket(self.serial), Request::new(name, action));
        request.fresh_id = Some(self.serial as i64);
        self.event(|machine, input, out| machine.on_request(input, ticket, &request, out));
        ticket
    }

    fn send(&mut self, action: Action) -> Ticket {
        self.send_as(NAME.into(), action)
    }

    fn finish_append(&mut self, outcome: Result<(), ResponseError>) {
        if let Some(batch) = self.uncommitted.pop_front() {
            self.log.extend(outcome.is_ok().then_some(batch));
            self.event(|machine, input, out| machine.on_appended(input, outcome, out));
        }
    }

    fn deliver(&mut self) {
        if let Some(delivery) = self.deliveries.pop() {
            let partitions = delivery.partitions().iter();
            self.markers
                .extend(partitions.map(|it| (it.1, delivery.marker(0))));
            self.event(|machine, input, out| machine.on_delivered(input, delivery, out));
        }
    }

    fn drain(&mut self) {
        while !self.uncommitted.is_empty() || !self.deliveries.is_empty() {
            self.finish_append(Ok(()));
            self.deliver();
        }
    }

    fn ask(&mut self, action: Action) -> Reply {
        let ticket = self.send(action);
        self.drain();
        self.replies.remove(&ticket).expect("it is answered")
    }

    fn producer(&mut self, action: Action) -> Producer {
        match self.ask(action) {
            Ok(Answer::Producer(producer)) => producer,
            other => panic!("{other:?}"),
        }
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.wall_ms += time.as_millis() as i64;
        while self
            .machine
            .next_deadline()
            .is_some_and(|at| at <= self.now)
        {
            self.event(Transactions::on_time);
        }
    }

    /// Only the committed log is left.
    fn restart(&mut self) {
        self.uncommitted.clear();
        self.deliveries.clear();
        self.machine = Transactions::new(&self.config);
        for batch in &self.log {
            let mut decoder = Decoder::new();
            for record in decoder.records(batch.header(), batch.body()).unwrap() {
                self.machine.replay(&record.unwrap()).unwrap();
            }
        }
        self.event(|machine, input, _| machine.on_loaded(input));
    }
}

fn encoded(append: &Append) -> ValidBatch {
    let mut batch = BatchBuilder::new(Compression::None);
    append.encode(0, &mut batch);
    batch.finish()
}

#[test]
fn a_request_waits_for_a_transaction_to_complete_and_not_for_ever() {
    let (mut world, first) = World::at_epoch(0);
    world.ask(add(first, [0])).unwrap();
    let ended = world.send(end(first, true));
    world.finish_append(Ok(()));
    let second = Producer { epoch: 1, ..first };
    assert_eq!(world.replies[&ended], Ok(Answer::Producer(second)));

    let impatient = world.send(add(second, [1]));
    world.pass(WAIT_MAX);
    assert_eq!(world.replies[&impatient], Err(ConcurrentTransactions));
    assert_eq!(
        world.ask(add(second, [1])),
        Ok(Answer::Included(vec![true]))
    );
}

#[test]
fn the_last_epoch_gives_way_to_a_new_id_and_a_retry_hears_the_same() {
    let ways: [fn(Producer) -> Action; 2] = [|it| init(Some(it)), |it| end(it, false)];
    for (way, times_out) in [(ways[0], false), (ways[0], true), (ways[1], false)] {
        let (mut world, old) = World::at_epoch(LAST_EPOCH);
        world.ask(add(old, [0])).unwrap();
        world.pass(TIMEOUT * u32::from(times_out));
        let new = world.producer(way(old));
        assert!(new.id != old.id && new.epoch == 0, "{new:?}");
        let marker = world.markers[0].1;
        assert_eq!(
            (marker.producer_id, marker.producer_epoch),
            (old.id, i16::MAX)
        );
        world.restart();
        assert_eq!(world.producer(way(old)), new);
    }
}

#[test]
fn a_commit_that_a_timeout_has_overtaken_is_fenced_and_its_producer_may_abort_and_go_on() {
    let (mut world, slow) = World::at_epoch(0);
    world.ask(add(slow, [0])).unwrap();
    world.pass(TIMEOUT);
    for _ in 0..2 {
        assert_eq!(world.ask(end(slow, true)), Err(ProducerFenced));
        world.restart();
    }
    let next = world.producer(end(slow, false));
    world.ask(add(next, [0])).unwrap();
    world.producer(end(next, true));
    assert_eq!(world.ask(end(next, false)), Err(InvalidTxnState));
}

#[test]
fn a_clock_that_steps_back_does_not_put_off_a_timeout() {
    let (mut world, producer) = World::at_epoch(0);
    world.ask(add(producer, [0])).unwrap();
    world.wall_ms -= 86_400_000;
    world.restart();
    world.pass(TIMEOUT);
    assert_eq!(world.ask(end(producer, true)), Err(ProducerFenced));
    assert!(!world.markers[0].1.is_commit);
}

#[test]
fn limits_refuse_growth_and_newcomers_only() {
    let (mut world, producer) = World::at_epoch(0);
    let most = PARTITIONS_MAX as i32;
    world.ask(add(producer, 0..most)).unwrap();
    assert_eq!(world.ask(add(producer, [most])), Err(PolicyViolation));

    let padding = "x".repeat(ID_BYTES_MAX - 8);
    let is_refused = |number: usize| {
        let ticket = world.send_as(format!("{number:08}{padding}").into(), init(None));
        world.drain();
        world.log.clear();
        world.replies[&ticket] == Err(PolicyViolation)
    };
    assert!((0..HELD_BYTES_MAX / 2 / ID_BYTES_MAX).any(is_refused));
    assert_eq!(world.producer(end(producer, true)).epoch, 1);
}

/// What clients were told, for one producer epoch.
#[derive(Default)]
struct Told {
    partitions: Vec<i32>,
    is_commit: Option<bool>,
}

#[test]
fn transactions_end_whole_and_as_clients_were_told_whatever_fails() {
    let mut ended = [0, 0];
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut world, first) = World::at_epoch(random.choice([0, LAST_EPOCH - 3]).unwrap());
        let (mut known, mut sent) = (vec![first], BTreeMap::new());
        for _ in 0..200 {
            // Mostly the newest, and sometimes a zombie or a late copy.
            let age = if random.u8(..5) == 0 {
                random.usize(..known.len().min(3))
            } else {
                0
            };
            let producer = known[known.len() - 1 - age];
            let action = match random.u8(..30) {
                0 => Some(init(random.bool().then_some(producer))),
                1..7 => Some(add(producer, [random.i32(0..4)])),
                7..10 => Some(end(producer, random.u8(..3) > 0)),
                _ => None,
            };
            match (action, random.u8(..20)) {
                (Some(action), _) => drop(sent.insert(world.send(action.clone()), action)),
                (_, 0) => world.finish_append(Err(CoordinatorNotAvailable)),
                (_, 1) => {
                    // What was in flight may be in the log all the same.
                    let survivor = world.uncommitted.pop_front().filter(|_| random.bool());
                    world.log.extend(survivor);
                    world.restart();
                    sent.retain(|ticket, _| world.replies.contains_key(ticket));
                }
                (_, 2) => world.pass(TIMEOUT.mul_f64(random.f64())),
                (_, 3..8) => world.deliver(),
                _ => world.finish_append(Ok(())),
            }
            for reply in world.replies.values() {
                if let Ok(Answer::Producer(producer)) = reply
                    && !known.contains(producer)
                {
                    assert!(producer.epoch <= LAST_EPOCH, "seed {seed}");
                    known.push(*producer);
                }
            }
        }
        for _ in 0..2 {
            world.drain();
            world.pass(TIMEOUT);
        }
        world.drain();
        assert_eq!(world.machine.open_count(), 0, "seed {seed}");
        let live = world.ask(Action::Describe);
        world.restart();
        assert_eq!(world.ask(Action::Describe), live, "seed {seed}");
        for is_commit in check_markers(&world, &sent, seed) {
            ended[usize::from(is_commit)] += 1;
        }
    }
    assert!(ended.iter().all(|count| *count > 300), "{ended:?}");
}

/// Every partition that was added has a marker, and all of a transaction's agree with its client.
fn check_markers(world: &World, sent: &BTreeMap<Ticket, Action>, seed: u64) -> Vec<bool> {
    let mut told: BTreeMap<(i64, i16), Told> = BTreeMap::new();
    for (ticket, action) in sent
        .iter()
        .filter(|(ticket, _)| world.replies[ticket].is_ok())
    {
        match action {
            Action::Add {
                producer,
                partitions,
                ..
            } => {
                let told = told.entry((producer.id, producer.epoch)).or_default();
                told.partitions.push(partitions[0].index);
            }
            Action::End {
                producer,
                is_commit,
                ..
            } => {
                let told = told.entry((producer.id, producer.epoch)).or_default();
                let before = told.is_commit.replace(*is_commit);
                assert_ne!(before, Some(!is_commit), "seed {seed}, {ticket:?}");
            }
            _ => {}
        }
    }
    let mut outcomes = Vec::new();
    for ((id, epoch), told) in told {
        let is_own =
            |it: &&(i32, Marker)| (it.1.producer_id, it.1.producer_epoch) == (id, epoch + 1);
        let markers: Vec<_> = world.markers.iter().filter(is_own).collect();
        for index in told.partitions {
            assert!(markers.iter().any(|it| it.0 == index), "seed {seed}");
        }
        if let Some(first) = markers.first() {
            let is_commit = told.is_commit.unwrap_or(first.1.is_commit);
            assert!(
                markers.iter().all(|it| it.1.is_commit == is_commit),
                "seed {seed}"
            );
            outcomes.push(is_commit);
        }
    }
    outcomes
}
