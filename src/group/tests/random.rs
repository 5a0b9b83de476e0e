//! Clients that act at random, on a log that is slow, fails, is compacted and crashes.
//!
//! Every request gets one reply, a fetch shows exactly the acknowledged commits, a share is the one
//! assigned in its generation, and once the faults end the group forms and can be forgotten.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::JoinGroupResponse;

use super::requests::{
    commit, fetch_all, heartbeat, join, join_static, leave, offering, offsets_in, sent_by, share,
    sync,
};
use super::{REBALANCE, World};
use crate::group::{Join, Reply, Request, Ticket, Topics};
use crate::metadata::TopicId;

const SEEDS: u64 = 300;
const STEPS: usize = 400;
const CLIENTS: usize = 5;
const STATIC_CLIENTS: usize = 2;
const TOPICS: [&str; 2] = ["orders", "refunds"];

struct Run {
    world: World,
    rng: Rng,
    /// What each client last heard from a join.
    clients: [JoinGroupResponse; CLIENTS],
    /// In the order sent, which is the order in which commits and fetches take effect.
    waiting: BTreeMap<Ticket, Sent>,
    acknowledged: BTreeMap<(TopicId, i32), i64>,
}

enum Sent {
    Join {
        client: usize,
    },
    Sync {
        client: usize,
        generation: i32,
    },
    Commit {
        topic: TopicId,
        partition: i32,
        offset: i64,
    },
    Other,
}

impl Run {
    fn act(&mut self) {
        let client = self.rng.usize(..CLIENTS);
        let member = self.clients[client].clone();
        let topic = TOPICS[self.rng.usize(..TOPICS.len())];
        match self.rng.u8(..100) {
            0..20 => {
                let id = if self.rng.u8(..8) == 0 {
                    ""
                } else {
                    &member.member_id
                };
                let join = match self.rng.u8(..8) {
                    _ if client < STATIC_CLIENTS => join_static(id, &client.to_string()),
                    0 => offering(id, &["sticky", "range"]),
                    1 => offering(id, &["sticky"]),
                    version => Join {
                        version: version.into(),
                        ..join(id)
                    },
                };
                self.send(join, Sent::Join { client });
            }
            20..40 => self.send(
                sync(&member),
                Sent::Sync {
                    client,
                    generation: member.generation_id,
                },
            ),
            40..48 => self.send(heartbeat(&member), Sent::Other),
            48..51 => self.send(leave(&member), Sent::Other),
            51..66 => {
                let (partition, offset) = (self.rng.i32(0..3), self.rng.i64(0..));
                let request = sent_by(&member, commit(topic, partition, offset));
                let topic = self.world.topics.named(topic).unwrap().id;
                self.send(
                    request,
                    Sent::Commit {
                        topic,
                        partition,
                        offset,
                    },
                );
            }
            66..72 => self.send(fetch_all(), Sent::Other),
            72..80 => self.world.pass(Duration::from_millis(self.rng.u64(..5000))),
            80 => self.world.pass(REBALANCE),
            81 => {
                self.world.delete_topic(topic);
                self.world.create_topic(topic);
            }
            82 => {
                self.waiting.clear();
                let batches = self.rng.usize(..=self.world.log.len());
                self.world.compact(batches, self.rng.bool());
                self.world.restart();
            }
            _ if self.world.uncommitted.is_empty() => self.world.log_is_slow = self.rng.bool(),
            83..86 => self
                .world
                .finish_append(Err(ResponseError::CoordinatorNotAvailable)),
            _ => self.world.finish_append(Ok(())),
        }
        self.hear();
    }

    fn send(&mut self, request: impl Into<Request>, sent: Sent) {
        let ticket = self.world.send(request);
        self.waiting.insert(ticket, sent);
    }

    fn hear(&mut self) {
        for (ticket, reply) in std::mem::take(&mut self.world.replies) {
            match (
                self.waiting
                    .remove(&ticket)
                    .expect("one reply for each request"),
                reply,
            ) {
                (Sent::Join { client }, Reply::Join(mut response)) => {
                    if ![0, ResponseError::MemberIdRequired.code()].contains(&response.error_code) {
                        response = JoinGroupResponse::default();
                    }
                    assert!(response.members.is_empty() || response.leader == response.member_id);
                    self.clients[client] = response;
                }
                (Sent::Sync { client, generation }, Reply::Sync(response)) => {
                    // A static member inherits its share, under its former id, and may have had none.
                    let (owner, suffix) = (
                        if client < STATIC_CLIENTS {
                            client.to_string()
                        } else {
                            "app".into()
                        },
                        share("", generation),
                    );
                    let given = &response.assignment;
                    assert!(
                        given.is_empty()
                            || given.starts_with(owner.as_bytes()) && given.ends_with(&suffix)
                    );
                }
                (
                    Sent::Commit {
                        topic,
                        partition,
                        offset,
                    },
                    Reply::Commit(response),
                ) => {
                    if response.topics[0].partitions[0].error_code == 0 {
                        self.acknowledged.insert((topic, partition), offset);
                    }
                }
                (Sent::Other, Reply::Fetch(response)) => {
                    assert_eq!(offsets_in(&response), self.expected_offsets())
                }
                (Sent::Other, Reply::Heartbeat(_) | Reply::Leave(_)) => {}
                (_, reply) => panic!("the wrong kind of reply: {reply:?}"),
            }
        }
    }

    fn expected_offsets(&self) -> Vec<(String, i32, i64)> {
        let live = self
            .acknowledged
            .iter()
            .filter_map(|((topic, partition), offset)| {
                Some((
                    self.world.topics.with_id(*topic)?.name.to_string(),
                    *partition,
                    *offset,
                ))
            });
        let mut offsets: Vec<_> = live.collect();
        offsets.sort();
        offsets
    }

    fn heal(mut self) {
        const LONG: Duration = Duration::from_secs(3600);
        self.world.log_is_slow = false;
        self.world.event(|_, _, _| {});
        self.world.pass(LONG);
        self.hear();
        assert_eq!(self.waiting.len(), 0, "requests without a reply");
        assert_eq!(self.world.groups.next_deadline(), None);
        assert_eq!(self.world.offsets(), self.expected_offsets());

        assert_eq!(self.world.pair()[0].members.len(), 2);
        TOPICS
            .into_iter()
            .for_each(|topic| self.world.delete_topic(topic));
        self.world.pass(LONG);
        assert_eq!(self.world.groups.held_bytes(), 0);
    }
}

#[test]
fn groups_keep_their_promises_through_faults() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut run = Run {
            world: World::new(),
            rng: Rng::with_seed(seed),
            clients: Default::default(),
            waiting: BTreeMap::new(),
            acknowledged: BTreeMap::new(),
        };
        run.world.create_topic(TOPICS[1]);
        (0..STEPS).for_each(|_| run.act());
        run.heal();
    }
}
