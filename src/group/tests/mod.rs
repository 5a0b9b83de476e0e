//! Drives [`Groups`] with a clock, a log and topics that the test controls.

mod consumers;
mod conversion;
mod membership;
mod offsets;
mod random;
mod random_consumers;
mod removal;
mod requests;
mod static_members;
mod transactions;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{JoinGroupResponse, ListGroupsRequest};
use uuid::Uuid;

use self::requests::{assignment_in, beat, fetch_all, group_id, join, sync};
use super::{
    ConsumerHeartbeat, DescribeConsumer, Effects, Exchange, Filter, GroupSettings, Groups, Input,
    Join, Reply, Request, Ticket, Topics,
};
use crate::config::{Config, GroupConfig};
use crate::metadata::{BrokerId, PartitionId, PartitionState, Topic, TopicId, TopicName};
use crate::records::{BatchBuilder, Compression, Decoder, ValidBatch};

const INITIAL_DELAY: Duration = Duration::from_secs(3);
const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(60);
const WALL_MS: i64 = 1_700_000_000_000;

struct World {
    config: GroupConfig,
    groups: Groups,
    start: Instant,
    now: Instant,
    settings: BTreeMap<&'static str, Duration>,
    topics: Vec<Arc<Topic>>,
    serial: u128,
    log: Vec<ValidBatch>,
    /// Appends wait here while `log_is_slow`.
    uncommitted: VecDeque<ValidBatch>,
    log_is_slow: bool,
    replies: BTreeMap<Ticket, Reply>,
}

impl Topics for Vec<Arc<Topic>> {
    fn named(&self, name: &str) -> Option<Arc<Topic>> {
        self.iter()
            .find(|topic| topic.name.as_str() == name)
            .cloned()
    }

    fn with_id(&self, id: TopicId) -> Option<Arc<Topic>> {
        self.iter().find(|topic| topic.id == id).cloned()
    }

    fn version(&self) -> u64 {
        self.iter().fold(0, |hash: u64, topic| {
            let shape = topic.id.0.as_u128() as u64 * 10_007 + topic.partitions.len() as u64;
            hash.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(shape)
        })
    }

    fn created_after(&self, serial: u64) -> Option<(u64, TopicName)> {
        let topic =
            self.get(self.partition_point(|topic| topic.id.0.as_u128() <= serial.into()))?;
        Some((topic.id.0.as_u128() as u64, topic.name.clone()))
    }
}

impl GroupSettings for BTreeMap<&'static str, Duration> {
    fn duration(&self, _: &str, key: &str) -> Option<Duration> {
        self.get(key).copied()
    }
}

impl World {
    /// Has the topic `orders`.
    fn new() -> Self {
        Self::with(&[])
    }

    fn with(sets: &[&str]) -> Self {
        let sets = [
            &[
                "group.consumer.assignment.interval.ms=0",
                "group.max.size=4",
            ],
            sets,
        ]
        .concat();
        let now = Instant::now();
        let config = GroupConfig {
            initial_rebalance_delay: INITIAL_DELAY,
            min_session_timeout: Duration::from_secs(6),
            max_session_timeout: Duration::from_secs(1800),
            ..Config::with(&sets).group.clone()
        };
        let mut world = Self {
            groups: Groups::new(config.clone()),
            config,
            start: now,
            now,
            settings: BTreeMap::new(),
            topics: Vec::new(),
            serial: 0,
            log: Vec::new(),
            uncommitted: VecDeque::new(),
            log_is_slow: false,
            replies: BTreeMap::new(),
        };
        world.create_topic("orders");
        world
    }

    fn next_serial(&mut self) -> u128 {
        self.serial += 1;
        self.serial
    }

    /// With three partitions.
    fn create_topic(&mut self, name: &str) -> TopicId {
        let id = TopicId(Uuid::from_u128(self.next_serial()));
        self.topics.push(Arc::new(Topic {
            name: name.parse().unwrap(),
            id,
            partitions: vec![PartitionState::new(vec![BrokerId(1)]); 3],
            overrides: BTreeMap::new(),
        }));
        id
    }

    fn grow_topic(&mut self, name: &str, partitions: usize) {
        let topic = self.topics.iter_mut().find(|topic| *topic.name == *name);
        let states = &mut Arc::make_mut(topic.unwrap()).partitions;
        states.resize(partitions, states[0].clone());
    }

    fn partitions(&self, topic: &str, indexes: &[i32]) -> Vec<PartitionId> {
        let topic = self.topics.named(topic).unwrap().id;
        indexes
            .iter()
            .map(|&index| PartitionId { topic, index })
            .collect()
    }

    fn delete_topic(&mut self, name: &str) {
        let id = self.topics.named(name).unwrap().id;
        self.topics.retain(|topic| topic.id != id);
        self.event(|groups, input, out| groups.on_topic_deleted(input, id, out));
    }

    fn event(&mut self, event: impl FnOnce(&mut Groups, Input<'_>, &mut Effects)) {
        let mut out = Effects::default();
        let input = Input {
            now: self.now,
            wall_ms: WALL_MS + (self.now - self.start).as_millis() as i64,
            topics: &self.topics,
            settings: &self.settings,
        };
        event(&mut self.groups, input, &mut out);
        for (ticket, reply) in out.replies {
            assert_eq!(self.replies.insert(ticket, reply), None, "a second reply");
        }
        for append in out.appends {
            let mut batch = BatchBuilder::new(Compression::None);
            self.uncommitted.push_back(match append {
                super::Append::Records(records) => {
                    records.encode(WALL_MS, &mut batch);
                    batch.finish()
                }
                super::Append::Marker(marker, _) => marker.batch(WALL_MS),
            });
        }
        if !self.log_is_slow && !self.uncommitted.is_empty() {
            self.finish_append(Ok(()));
        }
    }

    fn finish_append(&mut self, outcome: Result<(), ResponseError>) {
        let batch = self.uncommitted.pop_front().expect("an append is waiting");
        self.log.extend(outcome.is_ok().then_some(batch));
        self.event(|groups, input, out| groups.on_appended(input, outcome, out));
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(deadline) = self
            .groups
            .next_deadline()
            .filter(|deadline| *deadline <= end)
        {
            self.now = self.now.max(deadline);
            self.event(Groups::on_time);
        }
        self.now = end;
    }

    /// A crash and a start: only the committed log is left.
    fn restart(&mut self) {
        self.uncommitted.clear();
        self.groups = Groups::new(self.config.clone());
        for batch in &self.log {
            let header = batch.header();
            if let Some(marker) = crate::records::Marker::parse(header, batch.body()) {
                self.groups.replay_marker(marker);
                continue;
            }
            let producer_id = header.is_transactional().then(|| header.producer_id());
            let mut decoder = Decoder::new();
            for record in decoder.records(header, batch.body()).unwrap() {
                self.groups.replay(&record.unwrap(), producer_id).unwrap();
            }
        }
        self.event(Groups::on_loaded);
    }

    /// Leaves only the last record of each key in the first `batches`, and perhaps no tombstones.
    fn compact(&mut self, batches: usize, keeps_tombstones: bool) {
        let (mut seen, mut kept) = (BTreeSet::new(), Vec::new());
        for batch in self.log.drain(..batches).rev() {
            let mut decoder = Decoder::new();
            let records = decoder.records(batch.header(), batch.body()).unwrap();
            for record in records
                .map(Result::unwrap)
                .collect::<Vec<_>>()
                .into_iter()
                .rev()
            {
                if seen.insert(record.key.unwrap().to_vec())
                    && (keeps_tombstones || record.value.is_some())
                {
                    let headers = record
                        .headers
                        .clone()
                        .map(|(name, value)| (str::from_utf8(name).unwrap(), value));
                    let mut alone = BatchBuilder::new(Compression::None);
                    alone.push(
                        WALL_MS,
                        record.key,
                        record.value,
                        &headers.collect::<Vec<_>>(),
                    );
                    kept.push(alone.finish());
                }
            }
        }
        self.log.splice(..0, kept.into_iter().rev());
    }

    fn sweep(&mut self) {
        let mut next = Some(0);
        while let Some(from) = next.take() {
            self.event(|groups, input, out| next = groups.sweep(input, from, out));
        }
    }

    fn send(&mut self, request: impl Into<Request>) -> Ticket {
        let mut request = request.into();
        let serial = self.next_serial();
        if let Request::Join(join) = &mut request {
            join.nonce = Uuid::from_u128(serial);
        }
        let ticket = Ticket(serial as usize);
        self.event(|groups, input, out| groups.on_request(input, ticket, &request, out));
        ticket
    }

    fn is_waiting(&self, ticket: Ticket) -> bool {
        !self.replies.contains_key(&ticket)
    }

    #[track_caller]
    fn reply<R: Exchange>(&mut self, ticket: Ticket) -> R::Response {
        R::response(
            self.replies
                .remove(&ticket)
                .expect("the request has its reply"),
        )
    }

    #[track_caller]
    fn ask<R: Exchange>(&mut self, request: R) -> R::Response {
        let ticket = self.send(request);
        self.reply::<R>(ticket)
    }

    /// The first error in a reply, at any level.
    #[track_caller]
    fn error_of(&mut self, ticket: Ticket) -> Option<ResponseError> {
        let codes = match self
            .replies
            .remove(&ticket)
            .expect("the request has its reply")
        {
            Reply::Join(response) => vec![response.error_code],
            Reply::Sync(response) => vec![response.error_code],
            Reply::Heartbeat(response) => vec![response.error_code],
            Reply::Fetch(response) => vec![response.error_code],
            Reply::ConsumerHeartbeat(response) => vec![response.error_code],
            Reply::Describe(response) => vec![response.error_code],
            Reply::DescribeConsumer(response) => vec![response.error_code],
            Reply::Delete(outcome) | Reply::Marker(outcome) => return outcome.err(),
            Reply::DeleteOffsets(response) => {
                let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
                let codes = partitions.map(|partition| partition.error_code);
                codes.chain([response.error_code]).collect()
            }
            Reply::Leave(response) => {
                let members = response.members.iter().map(|member| member.error_code);
                members.chain([response.error_code]).collect()
            }
            Reply::Commit(response) => {
                let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
                partitions.map(|partition| partition.error_code).collect()
            }
        };
        codes.into_iter().find_map(ResponseError::try_from_code)
    }

    #[track_caller]
    fn error(&mut self, request: impl Into<Request>) -> Option<ResponseError> {
        let ticket = self.send(request);
        self.error_of(ticket)
    }

    /// Takes new members to a stable first generation. The first one leads.
    fn form<const N: usize>(&mut self, joins: [Join; N]) -> [JoinGroupResponse; N] {
        let tickets = joins.map(|join| self.send(join));
        self.pass(2 * INITIAL_DELAY);
        let members = tickets.map(|ticket| self.reply::<Join>(ticket));
        for member in &members {
            assert_eq!(self.error(sync(member)), None);
        }
        members
    }

    fn pair(&mut self) -> [JoinGroupResponse; 2] {
        self.form([join(""), join("")])
    }

    /// The member's epoch and partitions after a heartbeat that must succeed.
    #[track_caller]
    fn heard(&mut self, beat: ConsumerHeartbeat) -> (i32, Vec<PartitionId>) {
        let response = self.ask(beat);
        assert_eq!(response.error_code, 0, "{response:?}");
        (response.member_epoch, assignment_in(&response).unwrap())
    }

    /// As [`heard`](Self::heard), for a subscriber of `orders`.
    #[track_caller]
    fn beat(&mut self, id: &str, epoch: i32, owned: &[i32]) -> (i32, Vec<i32>) {
        let (epoch, assigned) = self.heard(beat(
            id,
            epoch,
            &["orders"],
            &self.partitions("orders", owned),
        ));
        (epoch, assigned.iter().map(|id| id.index).collect())
    }

    fn described(&mut self) -> DescribedGroup {
        self.ask(DescribeConsumer(group_id()))
    }

    /// The type and state of every group.
    fn listed(&self) -> Vec<String> {
        let groups = self
            .groups
            .list(&Filter::new(&ListGroupsRequest::default()));
        groups
            .iter()
            .map(|it| format!("{} {}", it.group_type, it.group_state))
            .collect()
    }

    /// Every committed offset, as (topic, partition, offset).
    fn offsets(&mut self) -> Vec<(String, i32, i64)> {
        requests::offsets_in(&self.ask(fetch_all()))
    }
}
