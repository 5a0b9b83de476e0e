//! Fetching. A connection keeps the partitions that it reads in a [`FetchSet`], on its own shard.
//!
//! Reading a partition leaves a watch on it, which fires once at its next change. So a fetch reads
//! only the partitions that have changed, however many the set holds.

mod owner;
mod poll;
mod set;
mod watch;

pub use poll::FetchLimits;
pub use set::{FetchSet, Wanted};
pub(super) use watch::{Watch, Watchers};
