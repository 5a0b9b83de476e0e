//! Tests of the idempotence rules.

use super::producers::REPLAYED_MAX;
use super::*;
use crate::records::{BatchBuilder, BatchHeader, Compression};

const APPEND: Result<Verdict, SequenceError> = Ok(Verdict::Append);

fn batch(id: i64, epoch: i16, sequence: i32, count: usize) -> BatchHeader {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.producer(id, epoch, sequence);
    (0..count).for_each(|_| builder.push(0, None, None, &[]));
    *builder.finish().header()
}

fn duplicate(base_offset: i64, last_offset: i64) -> Result<Verdict, SequenceError> {
    Ok(Verdict::Duplicate {
        base_offset,
        last_offset,
        max_timestamp: 0,
    })
}

fn out_of_order(sequence: i32, expected: i32) -> Result<Verdict, SequenceError> {
    Err(SequenceError::OutOfOrder { sequence, expected })
}

#[derive(Default)]
struct Partition {
    producers: Producers,
    end_offset: i64,
    now_ms: i64,
}

impl Partition {
    fn produce(&mut self, mut header: BatchHeader) -> Result<Verdict, SequenceError> {
        let verdict = self.producers.check(&header, Terms::default())?;
        if verdict == Verdict::Append {
            header.assign(self.end_offset, 0);
            self.end_offset = header.last_offset() + 1;
            self.producers.apply(&header, &[], 0, self.now_ms);
        }
        Ok(verdict)
    }
}

#[test]
fn a_retry_of_the_last_five_batches_gets_its_first_offsets() {
    let mut partition = Partition::default();
    for sequence in (0..12).step_by(2) {
        assert_eq!(partition.produce(batch(1, 0, sequence, 2)), APPEND);
    }
    assert_eq!(partition.produce(batch(1, 0, 10, 2)), duplicate(10, 11));
    assert_eq!(partition.produce(batch(1, 0, 2, 2)), duplicate(2, 3));
    assert_eq!(partition.produce(batch(1, 0, 0, 2)), out_of_order(0, 12));
    assert_eq!(partition.produce(batch(1, 0, 10, 1)), out_of_order(10, 12));
    assert_eq!(partition.produce(batch(1, 0, 13, 1)), out_of_order(13, 12));
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let mut partition = Partition::default();
    assert_eq!(partition.produce(batch(1, 0, 0, 1)), APPEND);
    assert_eq!(partition.produce(batch(1, 0, 1, 1)), APPEND);
    assert_eq!(partition.produce(batch(1, 2, 2, 1)), out_of_order(2, 0));
    assert_eq!(partition.produce(batch(1, 2, 0, 1)), APPEND);
    assert_eq!(
        partition.produce(batch(1, 2, 1, 1)),
        APPEND,
        "the old epoch's batches are forgotten"
    );
    let stale = SequenceError::StaleEpoch {
        epoch: 0,
        current: 2,
    };
    assert_eq!(partition.produce(batch(1, 0, 1, 1)), Err(stale));
}

#[test]
fn an_unknown_producer_starts_anywhere_unless_it_overtakes_a_refused_batch() {
    let mut partition = Partition::default();
    assert_eq!(
        partition.producers.check(
            &batch(1, 0, 7, 1),
            Terms {
                is_overtaking: true,
                ..Terms::default()
            }
        ),
        out_of_order(7, 0)
    );
    assert_eq!(partition.produce(batch(-1, -1, -1, 1)), APPEND);
    assert!(partition.producers.is_empty());
    assert_eq!(partition.produce(batch(1, 0, 7, 1)), APPEND);
}

#[test]
fn sequences_wrap_between_batches_and_inside_one() {
    let mut partition = Partition {
        end_offset: 100,
        ..Partition::default()
    };
    assert_eq!(partition.produce(batch(1, 0, i32::MAX, 1)), APPEND);
    assert_eq!(partition.produce(batch(1, 0, 0, 1)), APPEND);
    assert_eq!(partition.produce(batch(2, 0, i32::MAX - 1, 4)), APPEND);
    assert_eq!(partition.produce(batch(2, 0, 2, 1)), APPEND);
    assert_eq!(
        partition.produce(batch(2, 0, i32::MAX - 1, 4)),
        duplicate(102, 105)
    );
}

#[test]
fn producers_expire_by_their_last_write() {
    let mut partition = Partition::default();
    for (now_ms, id, sequence) in [(10, 1, 0), (20, 2, 0), (30, 1, 1)] {
        partition.now_ms = now_ms;
        assert_eq!(partition.produce(batch(id, 0, sequence, 1)), APPEND);
    }
    partition.producers.expire(30);
    assert_eq!(partition.produce(batch(1, 0, 9, 1)), out_of_order(9, 2));
    assert_eq!(partition.produce(batch(2, 0, 9, 1)), APPEND);
}

#[test]
fn a_full_partition_turns_away_only_newcomers() {
    let mut partition = Partition::default();
    for id in 0..PRODUCERS_MAX as i64 {
        assert_eq!(partition.produce(batch(id, 0, 0, 1)), APPEND);
    }
    let newcomer = batch(i64::MAX, 0, 0, 1);
    assert!(
        partition
            .produce(newcomer)
            .unwrap_err()
            .error_code()
            .is_retriable()
    );
    assert_eq!(partition.produce(batch(5, 0, 1, 1)), APPEND);

    let mut replayed = partition.producers.clone();
    replayed.apply(&newcomer, &[], 0, 0);
    assert_eq!(replayed.len(), PRODUCERS_MAX + 1);

    partition.producers.expire(1);
    assert_eq!(partition.produce(newcomer), APPEND);
}

#[test]
fn a_log_that_is_copied_or_replayed_keeps_only_its_latest_producers() {
    let (mut producers, count) = (Producers::default(), REPLAYED_MAX as i64 + 10);
    for id in 0..count {
        let mut header = batch(id, 0, 0, 1);
        header.assign(id, 0);
        producers.apply(&header, &[], 0, 0);
    }
    assert_eq!(producers.len(), 2 * PRODUCERS_MAX + 10);
    assert!((PRODUCERS_MAX as i64..count).all(|id| producers.knows(id)));
}

#[test]
fn a_crowded_shard_leaves_each_partition_a_few_producers() {
    let mut partition = Partition::default();
    let crowded = Terms {
        is_crowded: true,
        ..Terms::default()
    };
    for id in 0..PRODUCERS_ASSURED as i64 {
        assert_eq!(
            partition.producers.check(&batch(id, 0, 0, 1), crowded),
            APPEND
        );
        assert_eq!(partition.produce(batch(id, 0, 0, 1)), APPEND);
    }
    let check = |id, sequence| {
        partition
            .producers
            .check(&batch(id, 0, sequence, 1), crowded)
    };
    assert_eq!(check(1000, 0), Err(SequenceError::TooManyProducers));
    assert_eq!(check(0, 1), APPEND);
}

fn snapshot(ids: impl Iterator<Item = i64>) -> (Producers, Vec<u8>) {
    let mut producers = Producers::default();
    for id in ids {
        for sequence in 0..=id as i32 % 7 {
            let mut header = batch(id, id as i16, 3 * sequence, 3);
            header.assign(100 * id + i64::from(3 * sequence), 0);
            producers.apply(&header, &[], 0, id);
        }
    }
    let mut bytes = Vec::new();
    producers.encode(&mut bytes);
    (producers, bytes)
}

#[test]
fn a_snapshot_restores_the_state_and_ignores_the_order_of_arrival() {
    let (producers, mut bytes) = snapshot(0..40);
    assert_eq!(snapshot((0..40).rev()).1, bytes);
    bytes.extend(b"next");
    let mut input = &bytes[..];
    assert_eq!(Producers::decode(&mut input), Ok(producers));
    assert_eq!(input, b"next");
}

#[test]
fn a_cut_or_newer_snapshot_is_an_error() {
    let (_, mut bytes) = snapshot(0..8);
    for cut in 0..bytes.len() {
        assert_eq!(
            Producers::decode(&mut &bytes[..cut]),
            Err(SnapshotError::Damaged)
        );
    }
    bytes[0] = 2;
    assert_eq!(
        Producers::decode(&mut &bytes[..]),
        Err(SnapshotError::Version(2))
    );
}

#[test]
fn a_truncated_batch_is_no_duplicate_and_is_the_next_expected() {
    let mut partition = Partition::default();
    for sequence in 0..7 {
        assert_eq!(partition.produce(batch(1, 0, sequence, 1)), APPEND);
    }
    for cut in [5, 2] {
        partition.producers.truncate(cut.into());
        let check = |sequence| {
            partition
                .producers
                .check(&batch(1, 0, sequence, 1), Terms::default())
        };
        assert_eq!(
            (check(cut), check(cut + 1)),
            (APPEND, out_of_order(cut + 1, cut))
        );
    }
}
