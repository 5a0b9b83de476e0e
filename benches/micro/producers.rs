//! A partition's idempotence state, from one producer to a crowd.

use std::hint::black_box;

use criterion::{BatchSize, BenchmarkId, Criterion, Throughput};
use tailrace::records::{BatchBuilder, BatchHeader, Compression};
use tailrace::replica::{Producers, Terms, Verdict};

const COUNTS: [i64; 3] = [1, 100, 10_000];

/// More than a producer's history holds, so that every check searches a full one.
const WRITTEN: i32 = 8;

/// A batch of one record from each of `count` producers, for each sequence in turn.
fn headers(count: i64, sequences: std::ops::Range<i32>) -> Vec<BatchHeader> {
    let mut builder = BatchBuilder::new(Compression::None);
    let pairs = sequences.flat_map(|sequence| (0..count).map(move |id| (id, sequence)));
    pairs
        .map(|(id, sequence)| {
            builder.producer(id, 0, sequence);
            builder.push(0, None, None, &[]);
            builder.finish().into_parts().0
        })
        .collect()
}

fn write(producers: &mut Producers, headers: &[BatchHeader]) {
    for header in headers {
        assert_eq!(
            producers.check(header, Terms::default()),
            Ok(Verdict::Append)
        );
        producers.apply(header, &[], 0, 0);
    }
}

fn with_history(count: i64) -> Producers {
    let mut producers = Producers::default();
    write(&mut producers, &headers(count, 0..WRITTEN));
    producers
}

pub fn append(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("producers");
    for count in COUNTS {
        let (producers, next) = (with_history(count), headers(count, WRITTEN..2 * WRITTEN));
        group.throughput(Throughput::Elements(next.len() as u64));
        group.bench_function(BenchmarkId::new("append", count), |bencher| {
            bencher.iter_batched_ref(
                || producers.clone(),
                |producers| write(producers, &next),
                BatchSize::LargeInput,
            );
        });
    }
}

pub fn snapshot(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("producers");
    for count in COUNTS {
        let producers = with_history(count);
        let mut bytes = Vec::new();
        producers.encode(&mut bytes);
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(BenchmarkId::new("decode", count), |bencher| {
            bencher.iter(|| Producers::decode(&mut black_box(&bytes[..])).unwrap());
        });
        group.bench_function(BenchmarkId::new("encode", count), |bencher| {
            bencher.iter(|| {
                bytes.clear();
                producers.encode(black_box(&mut bytes));
            });
        });
    }
}
