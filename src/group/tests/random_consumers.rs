//! Consumers of both protocols that come, go and lose replies at random, while topics change and
//! the log is slow, fails, is compacted and crashes.
//!
//! No two members of a consumer group ever believe that they own one partition, a replay finds what
//! the live group has, and once the faults end every partition gets an owner.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::JoinGroupResponse;

use super::World;
use super::requests::{GROUP, assignment_in, beat, deal, heartbeat, leave, subscribe};
use crate::group::{Reply, Request, Ticket, Topics, copy_text, embedded};
use crate::metadata::PartitionId;

const SEEDS: u64 = 120;
const STEPS: usize = 500;
const CLIENTS: usize = 5;
const STATIC_CLIENTS: usize = 2;
const TOPICS: [&str; 3] = ["orders", "refunds", "returns"];
/// The last is asked for by pattern, where the protocol has those.
const SUBSCRIPTIONS: [&[&str]; 4] = [
    &TOPICS,
    &["orders"],
    &["orders", "refunds"],
    &["refunds", "returns"],
];

/// One process. A classic one gives up everything before it joins.
#[derive(Default)]
struct Process {
    is_classic: bool,
    subscription: usize,
    /// Its id and epoch, in either protocol.
    joined: JoinGroupResponse,
    next: Next,
    assigned: Vec<PartitionId>,
    owned: BTreeSet<PartitionId>,
    waiting: Option<Ticket>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Next {
    #[default]
    Join,
    Sync,
    Heartbeat,
}

struct Run {
    world: World,
    rng: Rng,
    clients: [Process; CLIENTS],
    loses_replies: bool,
}

impl Process {
    fn rejoin(&mut self) {
        self.next = Next::Join;
        self.assigned.clear();
        self.owned.clear();
    }

    fn hear(&mut self, reply: Option<Reply>, topics: &dyn Topics) {
        let error = |code| ResponseError::try_from_code(code);
        match reply {
            Some(Reply::ConsumerHeartbeat(response)) => match error(response.error_code) {
                None => {
                    self.next = Next::Heartbeat;
                    self.joined.generation_id = response.member_epoch;
                    self.assigned = assignment_in(&response).unwrap();
                    self.owned.extend(&self.assigned);
                }
                Some(CoordinatorNotAvailable) => {}
                Some(_) => self.rejoin(),
            },
            Some(Reply::Join(response)) => match error(response.error_code) {
                None => (self.joined, self.next) = (response, Next::Sync),
                Some(MemberIdRequired) => self.joined = response,
                Some(UnknownMemberId | FencedInstanceId) => self.joined = Default::default(),
                Some(_) => {}
            },
            Some(Reply::Sync(response)) if response.error_code == 0 => {
                self.next = Next::Heartbeat;
                self.assigned = embedded::assigned(&response.assignment, topics).unwrap();
                self.owned.extend(&self.assigned);
            }
            Some(Reply::Heartbeat(response)) if response.error_code == 0 => {}
            Some(_) => self.rejoin(),
            None => {}
        }
    }
}

impl Run {
    fn start(&mut self, client: usize) {
        let is_classic = self.rng.u8(..5) < 2;
        let mut joined = JoinGroupResponse::default();
        if !is_classic {
            joined.member_id = self.rng.u64(..).to_string().into();
        }
        self.clients[client] = Process {
            is_classic,
            subscription: self.rng.usize(..SUBSCRIPTIONS.len()),
            joined,
            ..Process::default()
        };
    }

    fn request(&self, client: usize, leaves: bool) -> Request {
        let process = &self.clients[client];
        let (joined, topics) = (&process.joined, SUBSCRIPTIONS[process.subscription]);
        let instance_id = (client < STATIC_CLIENTS).then(|| client.to_string().into());
        if process.is_classic {
            return match process.next {
                _ if leaves => leave(joined).into(),
                Next::Join => {
                    let mut join = subscribe(&joined.member_id, topics, &[]);
                    (join.version, join.request.group_instance_id) = (9, instance_id);
                    join.into()
                }
                Next::Sync => deal(joined, &self.world.topics).into(),
                Next::Heartbeat => heartbeat(joined).into(),
            };
        }
        let epoch = match process.next {
            _ if leaves => -1 - i32::from(instance_id.is_some()),
            Next::Join => 0,
            _ => joined.generation_id,
        };
        let by_pattern = process.subscription == SUBSCRIPTIONS.len() - 1;
        let owned: Vec<_> = process.owned.iter().copied().collect();
        let mut beat = beat(
            &joined.member_id,
            epoch,
            if by_pattern { &[] } else { topics },
            &owned,
        );
        beat.request.subscribed_topic_regex = Some(copy_text(if by_pattern { "re.*" } else { "" }));
        beat.request.server_assignor = (client == CLIENTS - 1).then(|| "range".into());
        beat.request.instance_id = instance_id;
        beat.into()
    }

    fn poll(&mut self, client: usize, revokes: bool) {
        let process = &mut self.clients[client];
        if process.waiting.is_none() {
            if revokes {
                process.owned = process.assigned.iter().copied().collect();
            }
            self.clients[client].waiting = Some(self.world.send(self.request(client, false)));
        }
    }

    fn act(&mut self) {
        let (client, topic) = (
            self.rng.usize(..CLIENTS),
            TOPICS[self.rng.usize(..TOPICS.len())],
        );
        match self.rng.u8(..100) {
            0..55 => {
                let revokes = self.rng.bool();
                self.poll(client, revokes);
            }
            55..58 => {
                if self.rng.u8(..4) > 0 {
                    self.world.send(self.request(client, true));
                }
                self.start(client);
            }
            58..60 => {
                let process = &mut self.clients[client];
                if process.waiting.is_none() && !process.is_classic {
                    process.subscription = self.rng.usize(..SUBSCRIPTIONS.len());
                }
            }
            60..69 => self.world.pass(Duration::from_millis(self.rng.u64(..2500))),
            69 => self.world.pass(Duration::from_secs(self.rng.u64(..50))),
            70 if self.rng.bool() => {
                self.world.delete_topic(topic);
                self.world.create_topic(topic);
            }
            70 => {
                let partitions = self.world.topics.named(topic).unwrap().partitions.len();
                self.world.grow_topic(topic, partitions + 2);
            }
            71..73 => self.crash(),
            _ if self.world.uncommitted.is_empty() => self.world.log_is_slow = self.rng.bool(),
            73..78 => {
                // A write that was reported as failed may be in the log all the same.
                let batch = self.world.uncommitted[0].clone();
                self.world.log.extend(self.rng.bool().then_some(batch));
                self.world.finish_append(Err(CoordinatorNotAvailable));
            }
            _ => self.world.finish_append(Ok(())),
        }
        self.hear();
    }

    fn crash(&mut self) {
        let world = &mut self.world;
        let is_orderly = self.rng.bool();
        if is_orderly {
            world.log_is_slow = false;
            world.event(|_, _, _| {});
            world.pass(Duration::from_secs(1));
        }
        let live = world.groups.consumer_records(GROUP);
        let survivors = self.rng.usize(..=world.uncommitted.len());
        world.log.extend(world.uncommitted.drain(..survivors));
        world.compact(self.rng.usize(..=world.log.len()), self.rng.bool());
        world.restart();
        if is_orderly {
            assert_eq!(world.groups.consumer_records(GROUP), live);
        }
        self.hear();
        self.clients
            .iter_mut()
            .for_each(|process| process.waiting = None);
    }

    fn hear(&mut self) {
        for (ticket, reply) in std::mem::take(&mut self.world.replies) {
            if let Some(process) = self
                .clients
                .iter_mut()
                .find(|it| it.waiting == Some(ticket))
            {
                process.waiting = None;
                let is_lost = self.loses_replies && self.rng.u8(..12) == 0;
                process.hear((!is_lost).then_some(reply), &self.world.topics);
            }
        }
        let members = self.world.described().members;
        let mut owned = BTreeSet::new();
        for process in &self.clients {
            let joined = &process.joined;
            // Any other has been fenced, and has yet to find out.
            let is_member = members.iter().any(|member| {
                member.member_id == joined.member_id
                    && (!process.is_classic || member.member_epoch == joined.generation_id)
            });
            if is_member {
                assert!(
                    process.owned.iter().all(|id| owned.insert(*id)),
                    "two owners"
                );
            }
        }
    }

    fn is_settled(&self) -> bool {
        let (mut wanted, mut owners) = (BTreeMap::new(), BTreeMap::new());
        for process in &self.clients {
            let topics = SUBSCRIPTIONS[process.subscription].iter();
            let ids =
                topics.flat_map(|name| self.world.topics.named(name).unwrap().partition_ids());
            let ids: BTreeSet<_> = ids.collect();
            if process.next != Next::Heartbeat || !process.owned.is_subset(&ids) {
                return false;
            }
            wanted.extend(ids.into_iter().map(|id| (id, 1)));
            process
                .owned
                .iter()
                .for_each(|id| *owners.entry(*id).or_insert(0) += 1);
        }
        wanted == owners && self.world.listed()[0].ends_with("Stable")
    }

    fn heal(mut self) {
        (self.loses_replies, self.world.log_is_slow) = (false, false);
        self.world.event(|_, _, _| {});
        self.hear();
        // It is for classic members to notice that their topics have changed.
        let classic = self.clients.iter_mut().filter(|it| it.is_classic);
        classic
            .filter(|it| it.waiting.is_none())
            .for_each(Process::rejoin);
        let mut rounds = 0..100;
        while !self.is_settled() {
            rounds.next().expect("the group settles");
            for client in 0..CLIENTS {
                self.poll(client, true);
                self.hear();
            }
            self.world.pass(Duration::from_secs(2));
            self.hear();
        }
        self.world.pass(Duration::from_secs(3600));
        assert_eq!(self.world.groups.held_bytes(), 0);
        self.world.restart();
        self.world.pass(Duration::from_secs(3600));
        self.world.compact(self.world.log.len(), false);
        assert!(self.world.log.is_empty());
    }
}

#[test]
fn consumers_of_both_protocols_keep_their_promises_through_faults() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let interval = format!("group.consumer.assignment.interval.ms={}", seed % 2 * 1000);
        let policy = if seed % 5 == 0 {
            "upgrade"
        } else {
            "bidirectional"
        };
        let policy = format!("group.consumer.migration.policy={policy}");
        let mut run = Run {
            world: World::with(&[&interval, &policy, "group.max.size=100"]),
            rng: Rng::with_seed(seed),
            clients: Default::default(),
            loses_replies: true,
        };
        for topic in &TOPICS[1..] {
            run.world.create_topic(topic);
        }
        (0..CLIENTS).for_each(|client| run.start(client));
        (0..STEPS).for_each(|_| run.act());
        run.heal();
    }
}
