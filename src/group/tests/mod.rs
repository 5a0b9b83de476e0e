//! Drives [`Groups`] with a clock, a log and topics that the test controls.

mod membership;
mod offsets;
mod random;
mod requests;
mod static_members;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::JoinGroupResponse;
use uuid::Uuid;

use self::requests::{fetch_all, join, sync};
use super::{Effects, Exchange, Groups, Input, Join, Reply, Request, Ticket, Topics};
use crate::config::{Config, GroupConfig};
use crate::metadata::{BrokerId, PartitionState, Topic, TopicId};
use crate::records::{BatchBuilder, Compression, Decoder, ValidBatch};

const INITIAL_DELAY: Duration = Duration::from_secs(3);
const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(60);
const WALL_MS: i64 = 1_700_000_000_000;

struct World {
    config: GroupConfig,
    groups: Groups,
    now: Instant,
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
}

impl World {
    /// Has the topic `orders`.
    fn new() -> Self {
        let config = GroupConfig {
            initial_rebalance_delay: INITIAL_DELAY,
            min_session_timeout: Duration::from_secs(6),
            max_session_timeout: Duration::from_secs(1800),
            max_size: 4,
            ..Config::with(&[]).group.clone()
        };
        let mut world = Self {
            groups: Groups::new(config.clone()),
            config,
            now: Instant::now(),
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

    fn delete_topic(&mut self, name: &str) {
        let id = self.topics.named(name).unwrap().id;
        self.topics.retain(|topic| topic.id != id);
        self.event(|groups, input, out| groups.on_topic_deleted(input, id, out));
    }

    fn event(&mut self, event: impl FnOnce(&mut Groups, Input<'_>, &mut Effects)) {
        let mut out = Effects::default();
        let input = Input {
            now: self.now,
            wall_ms: WALL_MS,
            topics: &self.topics,
        };
        event(&mut self.groups, input, &mut out);
        for (ticket, reply) in out.replies {
            assert_eq!(self.replies.insert(ticket, reply), None, "a second reply");
        }
        for append in out.appends {
            let mut batch = BatchBuilder::new(Compression::None);
            append.encode(WALL_MS, &mut batch);
            self.uncommitted.push_back(batch.finish());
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
            for record in Decoder::new()
                .records(batch.header(), batch.body())
                .unwrap()
            {
                self.groups.replay(&record.unwrap()).unwrap();
            }
        }
        self.event(Groups::on_loaded);
    }

    fn send(&mut self, request: impl Into<Request>) -> Ticket {
        let mut request = request.into();
        let serial = self.next_serial();
        if let Request::Join(join) = &mut request {
            join.nonce = Uuid::from_u128(serial);
        }
        let ticket = Ticket(serial as usize);
        self.event(|groups, input, out| groups.on_request(input, ticket, request, out));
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

    /// Every committed offset, as (topic, partition, offset).
    fn offsets(&mut self) -> Vec<(String, i32, i64)> {
        requests::offsets_in(&self.ask(fetch_all()))
    }
}
