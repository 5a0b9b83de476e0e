//! The rules of one partition's replica, as plain state machines: no clock, disk or network.

mod producers;
#[cfg(test)]
mod producers_tests;

pub use producers::{PRODUCERS_MAX, Producers, SequenceError, SnapshotError, Verdict};
