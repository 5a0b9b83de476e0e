//! Produce (0). The connection's shard checks the batches, and their owners append them.

use std::hash::BuildHasher;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::bail;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kafka_protocol::ResponseError;
use rustc_hash::FxBuildHasher;

use super::Node;
use super::leader_hint::leader_hint;
use super::produce_verification::verify;
use super::recompression::Target;
use super::rules;
use crate::access::Caller;
use crate::io::ShardId;
use crate::metadata::PartitionId;
use crate::net::Permit;
use crate::protocol::{
    ProduceError, ProduceRequest, Produced, RequestHeader, ResponseFrames, TopicKey,
};
use crate::records::{BatchError, BatchHeader, NO_TIMESTAMP, Rules, ValidBatch};
use crate::replica::Refusals;
use crate::shard::{Acks, ByOwner, Guard, PartitionError, Shard};

const ZSTD_FROM: i16 = 7;
const LEADER_HINTS_FROM: i16 = 10;
/// How long a refusal waits for a planned move to end, so that it can name the new leader.
const HAND_OVER_PATIENCE: Duration = Duration::from_secs(1);
/// Bytes that are checked, inflated ones included, before the shard's other work gets a turn.
const CHECKED_BYTES_PER_TURN: u64 = 4 * 1024 * 1024;
/// Single records that a response blames. Past this, a batch gets only its own error.
const RECORD_ERRORS_PER_REQUEST_MAX: usize = 1000;

/// A request whose appends have all been started, in order.
pub(super) struct Pending {
    header: RequestHeader,
    read_at: Instant,
    wants_response: bool,
    topics: Vec<(TopicKey, usize)>,
    partitions: Vec<Produced>,
    pub outcomes: LocalBoxFuture<'static, Vec<Outcome>>,
    /// For the frame, and for recompressed batches.
    _permits: [Option<Permit>; 2],
}

struct Append {
    id: PartitionId,
    batch: ValidBatch,
    is_overtaking: bool,
    guard: Option<Guard>,
}

/// A good batch, with its owner and what it still has to become.
type Checked = (ShardId, Append, Option<Target>);

pub(super) struct Outcome {
    place: usize,
    log_start_offset: i64,
    append_time_ms: i64,
    base_offset: Result<i64, PartitionError>,
}

/// What a connection keeps between its Produce requests.
#[derive(Default)]
pub(super) struct Producer {
    /// Batches that never reached their partitions, and will be retried. A topic is keyed by its hash.
    refusals: Refusals<(u64, i32)>,
    rule: rules::Produce,
}

impl Producer {
    pub async fn start(
        &mut self,
        node: &Node,
        caller: &Rc<Caller>,
        header: RequestHeader,
        request: ProduceRequest,
        permit: Option<Permit>,
    ) -> Pending {
        let read_at = node.shard.io.now();
        self.rule.begin(&node.shard, caller, &request);
        let ProduceRequest {
            acks,
            timeout_ms,
            topics,
            partitions: batches,
            transactional_id,
        } = request;
        let mut unverified = transactional_id.as_ref().map(|_| Vec::new());
        let mut partitions = Vec::with_capacity(batches.len());
        let mut appends = ByOwner::new(&node.shard.mesh, batches.len());
        let mut batches = batches.into_iter();
        let (mut checked_bytes, mut record_errors) = (0, 0);
        let mut recompressed = None;
        let bytes_inflated = || node.validator.borrow().bytes_inflated();
        for (topic, count) in &topics {
            for (index, records) in batches.by_ref().take(*count) {
                let (size, inflated_before) = (records.len() as u64, bytes_inflated());
                let place = partitions.len();
                let terms = (header.version, acks, unverified.is_some());
                let key = || refusal_key(topic, index);
                let checked = match self.check(node, terms, (topic, index), records) {
                    Ok((owner, append, None)) => Ok((owner, append)),
                    // On the heap, so that it adds nothing to the size of a connection.
                    Ok((owner, append, Some(target))) => {
                        Box::pin(self.recompress(node, key(), append, target, &mut recompressed))
                            .await
                            .map(|append| (owner, append))
                    }
                    Err(error) => Err(error),
                };
                let queued = checked.map(|(owner, append)| match &mut unverified {
                    None => appends.push(owner, (place, append)),
                    Some(unverified) => unverified.push((owner, key(), place, append)),
                });
                let mut error = queued.err();
                if let Some(error) = &mut error {
                    record_errors += error.records.len();
                    if record_errors > RECORD_ERRORS_PER_REQUEST_MAX {
                        error.records = Vec::new();
                    }
                }
                partitions.push(Produced {
                    index,
                    base_offset: -1,
                    append_time_ms: NO_TIMESTAMP,
                    log_start_offset: -1,
                    error,
                });

                checked_bytes += size + bytes_inflated() - inflated_before;
                if checked_bytes >= CHECKED_BYTES_PER_TURN {
                    checked_bytes = 0;
                    node.shard.io.yield_now().await;
                }
            }
        }
        if let Some((id, unverified)) = transactional_id.zip(unverified) {
            // The next request waits meanwhile, or its batches could overtake these.
            let batches = unverified
                .iter()
                .map(|(.., it)| (it.id, *it.batch.header()));
            let guards = Box::pin(verify(&node.shard, id, header.version, batches.collect())).await;
            for ((owner, key, place, append), guard) in unverified.into_iter().zip(guards) {
                match guard {
                    Ok(guard) => appends.push(owner, (place, Append { guard, ..append })),
                    Err(error) => {
                        if error.code.is_retriable() {
                            self.refusals
                                .note(key, append.batch.header(), node.shard.io.wall_ms());
                        }
                        partitions[place].error = Some(error);
                    }
                }
            }
        }
        let (wanted, timeout) = (
            if acks == -1 { Acks::All } else { Acks::Leader },
            Duration::from_millis(timeout_ms.max(0) as u64),
        );
        let outcomes = appends
            .call(&node.shard.mesh, move |shard, appends| {
                append_all(shard, appends, wanted, timeout)
            })
            .boxed_local();
        Pending {
            header,
            read_at,
            wants_response: acks != 0,
            topics,
            partitions,
            outcomes,
            _permits: [permit, recompressed],
        }
    }

    fn check(
        &mut self,
        node: &Node,
        (version, acks, allows_transactional): (i16, i16, bool),
        (topic, index): (&TopicKey, i32),
        records: Bytes,
    ) -> Result<Checked, Box<ProduceError>> {
        let (routes, now_ms) = (node.shard.route_table(), node.shard.io.wall_ms());
        let key = || refusal_key(topic, index);
        let found = (self.rule.check(&node.shard, topic))
            .and_then(|()| routes.find(topic))
            .and_then(|route| Ok((route, route.locate(index)?)));
        let (route, (owner, id)) = found.map_err(|code| {
            if let Ok(header) = BatchHeader::parse(&records) {
                self.refusals.note(key(), &header, now_ms);
            }
            bare(code)
        })?;
        if !(-1..=1).contains(&acks) {
            return Err(bare(ResponseError::InvalidRequiredAcks));
        }
        if route.topic.is_internal() {
            return Err(explained(
                ResponseError::InvalidTopicException,
                "only the broker writes to its internal topics",
            ));
        }
        let rules = Rules {
            max_batch_bytes: route.config.max_message_bytes,
            now_ms,
            timestamp_before_max_ms: route.config.timestamp_before_max_ms,
            timestamp_after_max_ms: route.config.timestamp_after_max_ms,
            log_append_time: route.config.log_append_time,
            requires_keys: route.config.compacts,
            zstd_allowed: version >= ZSTD_FROM,
            allows_transactional,
        };
        let batch = node
            .validator
            .borrow_mut()
            .validate(records, &rules)
            .map_err(refused)?;
        let is_overtaking = self.refusals.is_overtaking(key, batch.header(), now_ms);
        let target = (route.config.compression)
            .filter(|encoding| encoding.codec != batch.header().compression())
            .map(|encoding| Target {
                encoding,
                max_batch_bytes: rules.max_batch_bytes,
            });
        let append = Append {
            id,
            batch,
            is_overtaking,
            guard: None,
        };
        Ok((owner, append, target))
    }

    async fn recompress(
        &mut self,
        node: &Node,
        key: (u64, i32),
        append: Append,
        target: Target,
        permit: &mut Option<Permit>,
    ) -> Result<Append, Box<ProduceError>> {
        let io = &node.shard.io;
        let batch = node.recompression.run(io, &append.batch, target, permit);
        let Some(batch) = batch.await.map_err(refused)? else {
            self.refusals.note(key, append.batch.header(), io.wall_ms());
            return Err(explained(
                ResponseError::RequestTimedOut,
                "the memory for recompressed batches is in use; try again",
            ));
        };
        Ok(Append { batch, ..append })
    }
}

fn refusal_key(topic: &TopicKey, index: i32) -> (u64, i32) {
    (FxBuildHasher.hash_one(topic), index)
}

pub(super) fn bare(code: ResponseError) -> Box<ProduceError> {
    Box::new(ProduceError {
        code,
        message: None,
        records: Vec::new(),
        leader: None,
    })
}

pub(super) fn explained(code: ResponseError, message: impl ToString) -> Box<ProduceError> {
    Box::new(ProduceError {
        code,
        message: Some(message.to_string()),
        records: Vec::new(),
        leader: None,
    })
}

fn refused(error: BatchError) -> Box<ProduceError> {
    Box::new(ProduceError {
        records: error.record_errors(),
        ..*explained(error.error_code(), &error)
    })
}

/// Appends everything before it first waits, so that the next request's batches come after.
fn append_all(
    shard: Rc<Shard>,
    appends: Vec<(usize, Append)>,
    acks: Acks,
    timeout: Duration,
) -> impl Future<Output = Vec<Outcome>> {
    let (mut open, mut moving) = (Vec::new(), Vec::new());
    let mut outcomes = Vec::with_capacity(appends.len());
    for (
        place,
        Append {
            id,
            batch,
            is_overtaking,
            guard,
        },
    ) in appends
    {
        let Some(partition) = shard.partition(id) else {
            outcomes.push(Outcome {
                place,
                log_start_offset: -1,
                append_time_ms: NO_TIMESTAMP,
                base_offset: Err(shard.absence(id)),
            });
            continue;
        };
        let (receipt, log_start_offset) = (
            partition.append_verified(batch, acks, is_overtaking, guard),
            partition.log.start_offset(),
        );
        match &receipt {
            Ok(receipt) if matches!(partition.outcome(receipt), Some(Ok(()))) => {}
            Ok(receipt) => open.push((outcomes.len(), partition, *receipt)),
            Err(_) if partition.is_handing_over() => moving.push(partition),
            Err(_) => {}
        }
        outcomes.push(Outcome {
            place,
            log_start_offset,
            append_time_ms: receipt
                .as_ref()
                .map_or(NO_TIMESTAMP, |it| it.append_time_ms),
            base_offset: receipt.map(|receipt| receipt.base_offset),
        });
    }
    async move {
        let (io, started) = (&shard.io, shard.io.now());
        for (index, partition, receipt) in open {
            // As in Kafka, the timeout is for the followers and not for the leader's own disk.
            let settled = || {
                (partition.is_settled(&receipt) || partition.outcome(&receipt).is_some())
                    .then_some(())
            };
            partition.until(settled).await;
            let outcome = io
                .within(
                    started + timeout,
                    partition.until(|| partition.outcome(&receipt)),
                )
                .await;
            if let Err(error) = outcome.unwrap_or(Err(PartitionError::TimedOut)) {
                outcomes[index].base_offset = Err(error);
            }
        }
        for partition in moving {
            let moved = partition.until(|| (!partition.is_handing_over()).then_some(()));
            io.within(started + timeout.min(HAND_OVER_PATIENCE), moved)
                .await;
        }
        outcomes
    }
}

impl Pending {
    /// A client that wants no response learns of an error by losing its connection.
    pub fn finish(
        mut self,
        shard: &Shard,
        outcomes: Vec<Outcome>,
        out: &mut ResponseFrames,
    ) -> anyhow::Result<()> {
        for outcome in outcomes {
            let partition = &mut self.partitions[outcome.place];
            partition.log_start_offset = outcome.log_start_offset;
            match outcome.base_offset {
                Ok(base_offset) => {
                    partition.base_offset = base_offset;
                    partition.append_time_ms = outcome.append_time_ms;
                }
                Err(error) => partition.error = Some(explained(error.code(), error)),
            }
        }
        for error in self.partitions.iter().filter_map(|it| it.error.as_ref()) {
            (shard.metrics).on_partition_error(self.header.key, error.code);
        }
        shard.note_answered(self.header.key, self.read_at);
        if self.header.version >= LEADER_HINTS_FROM {
            let topics = self
                .topics
                .iter()
                .flat_map(|(topic, count)| std::iter::repeat_n(topic, *count));
            for (topic, partition) in topics.zip(&mut self.partitions) {
                if let Some(error) = &mut partition.error {
                    error.leader = leader_hint(shard, topic, partition.index, error.code);
                }
            }
        }
        if self.wants_response {
            out.push_produce(&self.header, &self.topics, &self.partitions);
        } else if let Some(error) = self
            .partitions
            .iter()
            .find_map(|partition| partition.error.as_ref())
        {
            bail!("a Produce request with acks=0 failed with {}", error.code);
        }
        Ok(())
    }
}
