//! How much clients may make one partition of `__transaction_state` hold.
//!
//! A limit refuses newcomers and growth. It never evicts, and replay ignores it.

use std::time::Duration;

/// Transactional ids.
pub const IDS_MAX: usize = 200_000;

/// Memory for the ids and their transactions. New ids may fill half of it.
pub const HELD_BYTES_MAX: usize = 256 << 20;

/// The longest that Kafka's key holds.
pub const ID_BYTES_MAX: usize = i16::MAX as usize;

/// Partitions in one transaction. Its record lists them all.
pub const PARTITIONS_MAX: usize = 50_000;

/// Requests that wait for one id.
pub const WAITING_MAX: usize = 256;

/// How long a request waits for its id, before the client is told to try again.
pub const WAIT_MAX: Duration = Duration::from_secs(1);

// What each counts against `HELD_BYTES_MAX`, besides the id's text.
pub(super) const ENTRY_BYTES: usize = 512;
pub(super) const PARTITION_BYTES: usize = 64;
