//! Checking and building record batches. Throughput counts bytes before compression.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use tailrace::loadgen::Payload;
use tailrace::records::{BatchBuilder, Compression, Rules, ValidBatch, Validator};

const NOW_MS: i64 = 1_700_000_000_000;

const RULES: Rules = Rules {
    max_batch_bytes: 1 << 20,
    now_ms: NOW_MS,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: 3_600_000,
    log_append_time: false,
    requires_keys: false,
    zstd_allowed: true,
    allows_transactional: false,
};

/// Records in a batch and bytes in a record: unbatched, small records, the default, and bulk.
const SHAPES: [(usize, usize); 4] = [(1, 200), (150, 100), (15, 1024), (500, 1024)];

struct Values(Vec<Vec<u8>>);

impl Values {
    fn new((count, bytes): (usize, usize)) -> Self {
        let mut rng = fastrand::Rng::with_seed(0);
        let mut values = vec![Vec::new(); count];
        for value in &mut values {
            Payload::Json.fill(value, bytes, &mut rng);
        }
        Self(values)
    }

    fn batch(&self, builder: &mut BatchBuilder) -> ValidBatch {
        for value in &self.0 {
            builder.push(NOW_MS, None, Some(value), &[]);
        }
        builder.finish()
    }
}

/// Times the routine that `prepare` returns, for each codec and shape.
fn each_case<R: FnMut()>(
    criterion: &mut Criterion,
    name: &str,
    codecs: &[Compression],
    prepare: impl Fn(BatchBuilder, Values) -> R,
) {
    let mut group = criterion.benchmark_group(name);
    for codec in codecs {
        for shape @ (count, bytes) in SHAPES {
            let mut routine = prepare(BatchBuilder::new(*codec), Values::new(shape));
            let id = BenchmarkId::new(codec.to_string(), format!("{count}x{bytes}B"));
            group.throughput(Throughput::Bytes((count * bytes) as u64));
            group.bench_function(id, |bencher| bencher.iter(&mut routine));
        }
    }
}

pub fn checksum(criterion: &mut Criterion) {
    let codecs = [Compression::None];
    each_case(criterion, "checksum", &codecs, |mut builder, values| {
        let (header, body) = values.batch(&mut builder).into_parts();
        move || assert!(header.crc_matches(black_box(&body)))
    });
}

pub fn validate(criterion: &mut Criterion) {
    let codecs = Compression::ALL;
    each_case(criterion, "validate", &codecs, |mut builder, values| {
        let bytes = values.batch(&mut builder).to_bytes();
        let mut validator = Validator::new();
        move || assert!(validator.validate(black_box(bytes.clone()), &RULES).is_ok())
    });
}

pub fn build(criterion: &mut Criterion) {
    let codecs = Compression::ALL;
    each_case(criterion, "build", &codecs, |mut builder, values| {
        move || drop(black_box(values.batch(&mut builder)))
    });
}
