//! Microbenchmarks of the work that a broker does for every batch: `cargo bench --bench micro`.

mod batches;
mod producers;

criterion::criterion_group!(
    all,
    batches::checksum,
    batches::validate,
    batches::build,
    producers::append,
    producers::snapshot,
);
criterion::criterion_main!(all);
