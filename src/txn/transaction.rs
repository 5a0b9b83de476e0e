//! What the log holds of one transactional id, and what each request makes of it.

use kafka_protocol::ResponseError::{
    self, CoordinatorNotAvailable, InvalidProducerIdMapping, InvalidTxnState, PolicyViolation,
    ProducerFenced,
};

use super::limits::PARTITIONS_MAX;
use super::{Action, Answer, Input, Producer, Request};
use crate::metadata::{PartitionId, TopicName};

/// The last epoch that a client gets. The one after it is kept for the markers that fence it.
const EPOCH_MAX: i16 = i16::MAX - 1;

/// Numbered as in Kafka's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty = 0,
    Ongoing = 1,
    PrepareCommit = 2,
    PrepareAbort = 3,
    CompleteCommit = 4,
    CompleteAbort = 5,
}

impl State {
    pub const ALL: [State; 6] = [
        State::Empty,
        State::Ongoing,
        State::PrepareCommit,
        State::PrepareAbort,
        State::CompleteCommit,
        State::CompleteAbort,
    ];

    /// Decided, and waiting for its markers.
    pub fn is_prepared(self) -> bool {
        matches!(self, State::PrepareCommit | State::PrepareAbort)
    }

    pub fn is_open(self) -> bool {
        self == State::Ongoing || self.is_prepared()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub producer: Producer,
    /// What it was before its last bump, while the client may not have heard of that.
    pub previous: Option<Producer>,
    /// Takes over when a transaction that has used up the epochs completes.
    pub next_id: Option<i64>,
    pub timeout_ms: i32,
    pub state: State,
    /// Sorted. By name, as in Kafka's records, so a marker goes to whichever topic has that name.
    pub partitions: Vec<(TopicName, i32)>,
    pub started_ms: i64,
    pub updated_ms: i64,
    pub bumps_epoch: bool,
}

pub enum Decision {
    Reply(Answer),
    /// The answer waits for the record.
    Write(Transaction, Answer),
    /// The request is decided again once this abort has completed.
    AbortFirst(Transaction),
}

type Outcome = Result<Decision, ResponseError>;

/// `stored` is never prepared: requests wait for that to end.
pub fn decide(stored: Option<&Transaction>, request: &Request, input: Input<'_>) -> Outcome {
    let (fresh_id, wall_ms) = (request.fresh_id, input.wall_ms);
    let known = stored.ok_or(InvalidProducerIdMapping);
    match request.action {
        Action::Init {
            timeout_ms,
            current,
        } => init(stored, current, timeout_ms, fresh_id, wall_ms),
        Action::Add {
            producer,
            ref partitions,
            bumps_epoch,
        } => known?.add(producer, partitions, bumps_epoch, input),
        Action::Verify {
            producer,
            ref partitions,
        } => known?.verify(producer, partitions, input),
        Action::End {
            producer,
            is_commit,
            bumps_epoch,
        } => known?.end(producer, is_commit, bumps_epoch, fresh_id, wall_ms),
        Action::Describe => unreachable!("a description decides nothing"),
    }
}

fn init(
    stored: Option<&Transaction>,
    current: Option<Producer>,
    timeout_ms: i32,
    fresh_id: Option<i64>,
    wall_ms: i64,
) -> Outcome {
    let mut successor = None;
    if let Some(stored) = stored {
        let is_retry = current.is_some() && current == stored.previous;
        if current.is_some_and(|current| current != stored.producer) && !is_retry {
            return Err(ProducerFenced);
        }
        if stored.state == State::Ongoing {
            return Ok(Decision::AbortFirst(stored.fenced(wall_ms)));
        }
        let epoch = stored.producer.epoch.saturating_add((!is_retry).into());
        let id = stored.producer.id;
        successor = (epoch <= EPOCH_MAX).then_some(Producer { id, epoch });
    }
    let Some(producer) = successor.or(fresh_id.map(|id| Producer { id, epoch: 0 })) else {
        return Ok(Decision::Reply(Answer::NeedsId));
    };
    let empty = Transaction {
        producer,
        previous: current,
        next_id: None,
        timeout_ms,
        state: State::Empty,
        partitions: Vec::new(),
        started_ms: -1,
        updated_ms: wall_ms,
        bumps_epoch: false,
    };
    Ok(Decision::Write(empty, Answer::Producer(producer)))
}

/// This broker may hear of a new partition later than its leader, so the client is to retry.
fn named(ids: &[PartitionId], input: Input<'_>) -> Result<Vec<(TopicName, i32)>, ResponseError> {
    let named = |id: &PartitionId| Some(((input.name_of)(*id)?, id.index));
    let partitions: Option<_> = ids.iter().map(named).collect();
    partitions.ok_or(CoordinatorNotAvailable)
}

impl Transaction {
    fn check(&self, producer: Producer) -> Result<(), ResponseError> {
        if producer.id != self.producer.id {
            Err(InvalidProducerIdMapping)
        } else if producer.epoch != self.producer.epoch || producer.epoch > EPOCH_MAX {
            Err(ProducerFenced)
        } else {
            Ok(())
        }
    }

    fn has(&self, partition: &(TopicName, i32)) -> bool {
        self.partitions.binary_search(partition).is_ok()
    }

    fn verify(&self, producer: Producer, ids: &[PartitionId], input: Input<'_>) -> Outcome {
        self.check(producer)?;
        let included = named(ids, input)?.iter().map(|it| self.has(it)).collect();
        Ok(Decision::Reply(Answer::Included(included)))
    }

    fn add(
        &self,
        producer: Producer,
        ids: &[PartitionId],
        bumps_epoch: bool,
        input: Input<'_>,
    ) -> Outcome {
        self.check(producer)?;
        let (mut partitions, answer) =
            (named(ids, input)?, Answer::Included(vec![true; ids.len()]));
        let is_ongoing = self.state == State::Ongoing;
        if is_ongoing && partitions.iter().all(|it| self.has(it)) {
            return Ok(Decision::Reply(answer));
        }
        partitions.extend_from_slice(&self.partitions);
        partitions.sort();
        partitions.dedup();
        partitions.shrink_to_fit();
        if partitions.len() > PARTITIONS_MAX {
            return Err(PolicyViolation);
        }
        let ongoing = Transaction {
            previous: None,
            state: State::Ongoing,
            partitions,
            started_ms: if is_ongoing {
                self.started_ms
            } else {
                input.wall_ms
            },
            updated_ms: input.wall_ms,
            bumps_epoch,
            ..*self
        };
        Ok(Decision::Write(ongoing, answer))
    }

    fn end(
        &self,
        producer: Producer,
        is_commit: bool,
        bumps_epoch: bool,
        fresh_id: Option<i64>,
        wall_ms: i64,
    ) -> Outcome {
        let has_ended_so = match self.state {
            State::CompleteCommit => Some(is_commit),
            State::CompleteAbort => Some(!is_commit),
            _ => None,
        };
        let repeated = Ok(Decision::Reply(Answer::Producer(self.producer)));
        if bumps_epoch && self.previous == Some(producer) && self.producer.epoch <= EPOCH_MAX {
            return match has_ended_so {
                Some(true) => repeated,
                Some(false) if !is_commit => Err(InvalidTxnState),
                // As a rule a timeout has aborted it. Kafka Streams recovers only from this code.
                _ => Err(ProducerFenced),
            };
        }
        self.check(producer)?;
        // Under version 2, the coordinator may not have heard of what a client aborts.
        if self.state != State::Ongoing && (is_commit || !bumps_epoch) {
            let is_repeated = !bumps_epoch && has_ended_so == Some(true);
            return if is_repeated {
                repeated
            } else {
                Err(InvalidTxnState)
            };
        }
        let mut prepared = self.prepared(is_commit, bumps_epoch, wall_ms);
        if prepared.producer.epoch > EPOCH_MAX {
            if fresh_id.is_none() {
                return Ok(Decision::Reply(Answer::NeedsId));
            }
            prepared.next_id = fresh_id;
        }
        let answer = Answer::Producer(prepared.successor());
        Ok(Decision::Write(prepared, answer))
    }

    fn prepared(&self, is_commit: bool, bumps_epoch: bool, wall_ms: i64) -> Transaction {
        let Producer { id, epoch } = self.producer;
        let epoch = epoch + i16::from(bumps_epoch);
        Transaction {
            producer: Producer { id, epoch },
            previous: bumps_epoch.then_some(self.producer),
            state: if is_commit {
                State::PrepareCommit
            } else {
                State::PrepareAbort
            },
            partitions: self.partitions.clone(),
            started_ms: if self.state == State::Ongoing {
                self.started_ms
            } else {
                wall_ms
            },
            updated_ms: wall_ms,
            bumps_epoch,
            ..*self
        }
    }

    /// Aborted against its producer's will. The new epoch keeps that from writing any more.
    pub fn fenced(&self, wall_ms: i64) -> Transaction {
        self.prepared(false, true, wall_ms)
    }

    /// Once every marker is written.
    pub fn completed(&self, wall_ms: i64) -> Transaction {
        Transaction {
            producer: self.successor(),
            next_id: None,
            state: match self.state {
                State::PrepareCommit => State::CompleteCommit,
                _ => State::CompleteAbort,
            },
            partitions: Vec::new(),
            updated_ms: wall_ms,
            ..*self
        }
    }

    fn successor(&self) -> Producer {
        let next = self.next_id.map(|id| Producer { id, epoch: 0 });
        next.unwrap_or(self.producer)
    }

    pub fn by_topic(&self) -> impl Iterator<Item = &[(TopicName, i32)]> {
        self.partitions.chunk_by(|left, right| left.0 == right.0)
    }
}
