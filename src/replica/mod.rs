//! The rules of one partition's replica, as plain state machines: no clock, disk or network.

mod epochs;
mod floor;
mod leadership;
#[cfg(test)]
mod leadership_tests;
mod producer;
mod producers;
#[cfg(test)]
mod producers_tests;
mod refusals;
mod transactions;
#[cfg(test)]
mod transactions_tests;

pub use epochs::{Agreement, Epochs, NO_EPOCH};
pub use floor::Floor;
pub use leadership::{Leadership, OwnLog, TICK};
pub use producer::Producer;
pub use producers::{
    PRODUCERS_ASSURED, PRODUCERS_MAX, Producers, SequenceError, SnapshotError, Terms, Verdict,
};
pub use refusals::Refusals;
pub use transactions::{Decided, Place};
