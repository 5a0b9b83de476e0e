//! The rules of one partition's replica, as plain state machines: no clock, disk or network.

mod epochs;
mod floor;
mod leadership;
#[cfg(test)]
mod leadership_tests;
mod producers;
#[cfg(test)]
mod producers_tests;
mod refusals;

pub use epochs::{Agreement, Epochs, NO_EPOCH};
pub use floor::Floor;
pub use leadership::{Leadership, OwnLog, TICK};
pub use producers::{PRODUCERS_MAX, Producers, SequenceError, SnapshotError, Verdict};
pub use refusals::Refusals;
