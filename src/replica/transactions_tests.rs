//! Tests of the rules for transactional batches and markers.

use kafka_protocol::ResponseError::{self, *};

use super::transactions::UNCOMMITTED_MAX;
use super::*;
use crate::records::{BatchBuilder, Compression, Marker, ValidBatch};

fn data(id: i64, epoch: i16, sequence: i32, is_transactional: bool) -> ValidBatch {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.producer(id, epoch, sequence);
    builder.transactional(is_transactional);
    builder.push(0, None, None, &[]);
    builder.finish()
}

fn abort(producer_id: i64, producer_epoch: i16) -> Marker {
    Marker {
        producer_id,
        producer_epoch,
        coordinator_epoch: 5,
        is_commit: false,
    }
}

#[derive(Clone, Default)]
struct Partition {
    producers: Producers,
    end: i64,
    /// First offsets.
    aborted: Vec<i64>,
}

impl Partition {
    fn apply(&mut self, batch: ValidBatch) {
        let (mut header, body) = batch.into_parts();
        header.assign(self.end, 0);
        (self.aborted).extend(self.producers.apply(&header, &body, 0, 0));
        self.end += 1;
    }

    fn produce_on(&mut self, batch: ValidBatch, terms: Terms) -> Result<(), ResponseError> {
        let verdict = self.producers.check(batch.header(), terms);
        if verdict.map_err(|error| error.error_code())? == Verdict::Append {
            self.apply(batch);
        }
        Ok(())
    }

    fn guard(&self) -> Terms {
        Terms {
            verified_at: Some(self.end),
            ..Terms::default()
        }
    }

    fn produce(&mut self, id: i64, epoch: i16, sequence: i32) -> Result<(), ResponseError> {
        self.produce_on(data(id, epoch, sequence, true), self.guard())
    }

    fn mark(&mut self, marker: Marker, bumps_epoch: bool) -> Result<(), ResponseError> {
        let terms = Terms {
            bumps_epoch,
            ..Terms::default()
        };
        self.mark_on(marker, terms)
    }

    fn mark_on(&mut self, marker: Marker, terms: Terms) -> Result<(), ResponseError> {
        let checked = self.producers.check_marker(&marker, terms);
        checked.map_err(|error| error.error_code())?;
        self.apply(marker.batch(0));
        Ok(())
    }

    fn stable(&self, committed: i64) -> i64 {
        let unstable = self.producers.first_unstable(committed);
        unstable.map_or(committed, |start| start.offset.min(committed))
    }
}

#[test]
fn only_a_transactions_first_batch_needs_a_guard_that_is_still_good() {
    let mut log = Partition::default();
    let (none, early) = (Terms::default(), log.guard());
    assert_eq!(
        log.produce_on(data(1, 0, 0, true), none),
        Err(InvalidTxnState)
    );
    assert_eq!(log.produce_on(data(1, 0, 0, true), early), Ok(()));
    assert_eq!(log.produce_on(data(1, 0, 1, true), none), Ok(()));
    assert_eq!(
        log.produce_on(data(1, 0, 2, false), none),
        Err(InvalidTxnState)
    );

    log.mark(abort(1, 0), false).unwrap();
    log.producers.cancel_verifications(1, log.end);
    assert_eq!(log.produce_on(data(1, 0, 1, true), none), Ok(()), "a retry");
    for is_forgotten in [false, true] {
        log.producers.expire(is_forgotten.into());
        assert_eq!(
            log.produce_on(data(1, 0, 2, true), early),
            Err(InvalidTxnState)
        );
    }
    assert_eq!((log.produce(1, 0, 2), log.end), (Ok(()), 4));
}

#[test]
fn a_late_marker_does_not_end_the_next_transaction() {
    let mut log = Partition::default();
    log.produce(1, 0, 0).unwrap();
    assert_eq!(log.mark(abort(1, 0), true), Err(InvalidProducerEpoch));
    assert_eq!(log.mark(abort(1, 1), true), Ok(()));
    assert_eq!(log.mark(abort(1, 1), true), Ok(()), "a retry");
    assert_eq!(log.produce(1, 0, 1), Err(InvalidProducerEpoch));
    assert_eq!(log.produce(1, 1, 1), Err(OutOfOrderSequenceNumber));
    log.produce(1, 1, 0).unwrap();
    assert_eq!(log.mark(abort(1, 1), true), Err(InvalidProducerEpoch));
    let deposed = Marker {
        coordinator_epoch: 4,
        ..abort(1, 2)
    };
    assert_eq!(log.mark(deposed, true), Err(TransactionCoordinatorFenced));
    assert_eq!((log.stable(log.end), log.aborted), (3, vec![0]));
}

#[test]
fn an_unknown_producer_of_version_2_starts_at_zero_and_a_coordinator_has_no_sequence() {
    let mut log = Partition::default();
    let terms = Terms {
        bumps_epoch: true,
        ..log.guard()
    };
    assert_eq!(
        log.produce_on(data(1, 0, 3, true), terms),
        Err(OutOfOrderSequenceNumber)
    );
    for _ in 0..2 {
        assert_eq!(log.produce_on(data(1, 0, -1, true), terms), Ok(()));
    }
    assert_eq!(log.end, 2);
}

#[test]
fn a_producer_outlives_its_expiry_inside_a_transaction() {
    let mut log = Partition::default();
    log.produce(1, 0, 0).unwrap();
    log.producers.expire(i64::MAX);
    assert_eq!((log.producers.len(), log.stable(1)), (1, 0));
    log.mark(abort(1, 0), false).unwrap();
    log.producers.expire(i64::MAX);
    assert_eq!(
        (log.producers.len(), log.stable(1), log.stable(2)),
        (0, 0, 2)
    );
}

#[test]
fn a_flood_of_markers_is_bounded_and_keeps_no_transaction_open() {
    let mut log = Partition::default();
    let crowded = Terms {
        is_crowded: true,
        ..Terms::default()
    };
    log.produce(0, 0, 0).unwrap();
    let refused =
        (1..1000).find(|id| log.mark_on(abort(*id, 0), crowded) == Err(NotEnoughReplicas));
    assert_eq!(refused, Some(2 * PRODUCERS_ASSURED as i64));
    assert_eq!(log.mark_on(abort(0, 0), crowded), Ok(()));
    assert_eq!(log.stable(log.end), log.end);
    log.producers.expire(i64::MAX);
    assert_eq!(log.mark_on(abort(1000, 0), crowded), Ok(()));
}

#[test]
fn too_many_uncommitted_markers_only_hold_the_stable_offset_back() {
    let mut log = Partition::default();
    for epoch in 0..2 * UNCOMMITTED_MAX as i16 {
        log.produce(1, epoch, 0).unwrap();
        log.mark(abort(1, epoch + 1), true).unwrap();
    }
    assert!((0..log.end).all(|committed| log.stable(committed) <= committed / 2 * 2));
    assert_eq!(log.stable(log.end), log.end);
    assert!(log.producers.can_truncate(log.end - 9) && !log.producers.can_truncate(9));
}

#[test]
fn a_truncation_gives_the_transactions_that_the_shorter_log_had() {
    for seed in 0..100 {
        let (mut rng, mut log) = (fastrand::Rng::with_seed(seed), Partition::default());
        let mut past = vec![log.clone()];
        let mut next = [(0, 0); 3];
        // The first offset and the marker's of each transaction.
        let (mut spans, mut open) = (Vec::new(), [None; 3]);
        for offset in 0..40 {
            let id = rng.usize(..3);
            let (epoch, sequence) = next[id];
            if rng.bool() {
                log.produce(id as i64, epoch, sequence).unwrap();
                next[id].1 += 1;
                open[id].get_or_insert(offset);
            } else {
                let bumps = rng.bool();
                next[id] = if bumps { (epoch + 1, 0) } else { next[id] };
                log.mark(abort(id as i64, next[id].0), bumps).unwrap();
                spans.extend(open[id].take().map(|first| (first, offset)));
            }
            past.push(log.clone());
        }
        spans.extend(open.into_iter().flatten().map(|first| (first, i64::MAX)));
        for committed in 0..=log.end {
            let unstable = spans.iter().filter(|(_, marker)| *marker >= committed);
            let expected = unstable.fold(committed, |least, (first, _)| least.min(*first));
            assert_eq!(log.stable(committed), expected, "seed {seed}");
        }

        let mut stored = Vec::new();
        log.producers.encode(&mut stored);
        for then in &past {
            let mut cut = Partition {
                producers: Producers::decode(&mut &stored[..]).unwrap(),
                ..then.clone()
            };
            cut.producers.truncate(then.end);
            assert_eq!(cut.stable(then.end), then.stable(then.end), "seed {seed}");
            assert!((0..then.end).all(|it| cut.stable(it) <= then.stable(it)));
            for (id, producer) in then.producers.list() {
                let (epoch, sequence) = (producer.epoch, producer.last_sequence() + 1);
                // No client has more than five batches that a truncation could take.
                let later = past[then.end as usize..]
                    .iter()
                    .flat_map(|it| it.producers.list());
                let mut later = later.filter(|it| (it.0, it.1.epoch) == (id, epoch));
                if later.all(|it| it.1.last_sequence() < sequence + 5) {
                    assert_eq!(cut.produce(id, epoch, sequence), Ok(()), "seed {seed}");
                }
                assert_eq!(cut.mark(abort(id, epoch + 1), true), Ok(()), "seed {seed}");
            }
        }
    }
}
