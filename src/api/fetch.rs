//! Fetch (1), and fetch sessions.
//!
//! A session belongs to its connection, which has at most one. So sessions need no shared cache and
//! no eviction, and a client that reconnects starts a new one, as it would after any eviction.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FetchRequest, TopicName};
use uuid::Uuid;

use super::leader_hint::leader_hint;
use super::rules;
use super::throttle::FetchQuota;
use crate::access::Caller;
use crate::metadata::TopicId;
use crate::protocol::{FetchReply, READ_COMMITTED, TopicKey};
use crate::shard::{FetchLimits, FetchSet, Shard, Wanted};

const TOPIC_IDS_FROM: i16 = 13;
/// Whatever the settings say, so that a response's length fits its field.
const RECORD_BYTES_MAX: usize = 1 << 30;
const LEADER_HINTS_FROM: i16 = 16;
/// The session epochs of full fetches: one that asks for a session, and one that wants none.
const INITIAL_EPOCH: i32 = 0;
const FINAL_EPOCH: i32 = -1;

/// What a connection keeps between its fetches.
#[derive(Default)]
struct Sets {
    session: Option<Session>,
    /// Clients without sessions tend to ask for the same partitions again.
    sessionless: Option<FetchSet>,
}

#[derive(Default)]
pub(super) struct Fetcher {
    rule: rules::Fetch,
    sets: Sets,
}

struct Session {
    id: i32,
    next_epoch: i32,
    uses_topic_ids: bool,
    set: FetchSet,
}

impl Fetcher {
    pub async fn handle(
        &mut self,
        shard: &Rc<Shard>,
        caller: &Rc<Caller>,
        version: i16,
        request: FetchRequest,
        mut quota: Option<&mut FetchQuota>,
    ) -> FetchReply {
        let Fetcher { rule, sets } = self;
        if rule.begin(shard, caller, &request)
            && let Some(session) = &mut sets.session
        {
            session.set.reconsider();
        }
        let allowance = (quota.as_mut()).map_or(Some(usize::MAX), |it| it.admit(shard.io.now()));
        // As in Kafka, a full fetch that is over its quota opens no session.
        if allowance.is_none() && matches!(request.session_epoch, INITIAL_EPOCH | FINAL_EPOCH) {
            return FetchReply::default();
        }
        let size = |bytes: i32| usize::try_from(bytes).unwrap_or(0);
        let max_bytes = size(request.max_bytes)
            .min(allowance.unwrap_or(0))
            .min(shard.config.fetch_max_bytes)
            .min(RECORD_BYTES_MAX);
        let has_rack = shard.config.rack_aware_reads && !request.rack_id.is_empty();
        let mut limits = FetchLimits {
            rack: has_rack.then(|| request.rack_id.as_str().into()),
            min_bytes: size(request.min_bytes).min(max_bytes),
            whole_batches: quota.is_some(),
            max_bytes,
            deadline: shard.io.now() + Duration::from_millis(size(request.max_wait_ms) as u64),
        };
        let is_read_committed = request.isolation_level == READ_COMMITTED;
        let (session_id, set) = match sets.prepare(shard, version >= TOPIC_IDS_FROM, request) {
            Ok(prepared) => prepared,
            Err(error) => {
                return FetchReply {
                    error: Some(error),
                    ..FetchReply::default()
                };
            }
        };
        if allowance.is_none() {
            return FetchReply {
                session_id,
                ..FetchReply::default()
            };
        }
        set.set_read_committed(is_read_committed);
        let is_oversized = set.is_oversized();
        if is_oversized {
            limits.min_bytes = 0;
        }
        let mut partitions = set
            .fetch(limits, &mut |topic| rule.check(shard, topic))
            .await;
        for partition in partitions
            .iter_mut()
            .filter(|_| version >= LEADER_HINTS_FROM)
        {
            let error = partition.offsets.err();
            partition.leader = error
                .and_then(|error| leader_hint(shard, &partition.topic, partition.index, error));
        }
        if is_oversized {
            sets.sessionless = None;
        }
        if let Some(quota) = quota {
            quota.settle(shard.io.now(), &mut partitions);
        }
        FetchReply {
            error: None,
            session_id,
            is_read_committed,
            partitions,
        }
    }
}

impl Sets {
    /// The set that the request is about, brought up to date, and its session's id or zero.
    fn prepare(
        &mut self,
        shard: &Rc<Shard>,
        uses_topic_ids: bool,
        request: FetchRequest,
    ) -> Result<(i32, &mut FetchSet), ResponseError> {
        let key = |name: &TopicName, id: Uuid| {
            if uses_topic_ids {
                TopicKey::Id(TopicId(id))
            } else {
                TopicKey::Name(name.0.clone())
            }
        };
        let listed = request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|partition| {
                let wanted = Wanted {
                    offset: partition.fetch_offset,
                    max_bytes: usize::try_from(partition.partition_max_bytes).unwrap_or(0),
                    leader_epoch: partition.current_leader_epoch,
                    last_fetched_epoch: Some(partition.last_fetched_epoch)
                        .filter(|epoch| *epoch >= 0),
                };
                (
                    key(&topic.topic, topic.topic_id),
                    partition.partition,
                    wanted,
                )
            })
        });
        let named = self
            .session
            .take_if(|session| session.id == request.session_id);

        if matches!(request.session_epoch, INITIAL_EPOCH | FINAL_EPOCH) {
            let mut set = self
                .sessionless
                .take()
                .unwrap_or_else(|| FetchSet::new(shard.clone()));
            set.replace(listed);
            if request.session_epoch == FINAL_EPOCH || set.is_empty() || set.is_oversized() {
                return Ok((0, self.sessionless.insert(set)));
            }
            let session = self.session.insert(Session {
                id: fastrand::i32(1..),
                next_epoch: 1,
                uses_topic_ids,
                set,
            });
            return Ok((session.id, &mut session.set));
        }

        let mut session = named.ok_or(ResponseError::FetchSessionIdNotFound)?;
        let refusal = if request.session_epoch != session.next_epoch {
            Some(ResponseError::InvalidFetchSessionEpoch)
        } else {
            (uses_topic_ids != session.uses_topic_ids)
                .then_some(ResponseError::FetchSessionTopicIdError)
        };
        if let Some(error) = refusal {
            self.session = Some(session);
            return Err(error);
        }
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        session.set.update(listed);
        let forgotten = request.forgotten_topics_data.iter();
        session.set.forget(forgotten.flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|index| (key(&topic.topic, topic.topic_id), *index))
        }));
        if session.set.is_oversized() {
            return Err(ResponseError::FetchSessionIdNotFound);
        }
        // Kafka ends a session that has no partitions left.
        if session.set.is_empty() {
            return Ok((0, self.sessionless.insert(session.set)));
        }
        let session = self.session.insert(session);
        Ok((session.id, &mut session.set))
    }
}
