//! How much clients may make one partition of `__consumer_offsets` hold.
//!
//! A limit refuses newcomers and growth. It never evicts, and replay ignores it.

use std::time::Duration;

/// Groups in one partition.
pub const GROUPS_MAX: usize = 50_000;

/// Memory for one partition's groups, members and offsets.
pub const HELD_BYTES_MAX: usize = 128 << 20;

/// Records on their way to the log. Past this, requests that write are told to retry.
pub const APPENDING_BYTES_MAX: usize = 32 << 20;

/// Members of one group, unless `group.max.size` is lower.
pub const MEMBERS_MAX: usize = 10_000;

/// Member ids that one group has handed out and not yet seen used.
pub const PENDING_MEMBERS_MAX: usize = 10_000;

/// A group id, an instance id, or the name or type of a protocol. Longer client ids are cut.
pub const ID_BYTES_MAX: usize = 1024;

/// Protocols that one member offers.
pub const PROTOCOLS_MAX: usize = 64;

/// One member's metadata, over all its protocols.
pub const MEMBER_METADATA_BYTES_MAX: usize = 1 << 20;

/// The records of one offset commit.
pub const COMMIT_BYTES_MAX: usize = 16 << 20;

/// The offsets in one OffsetFetch reply. Any one group's fit.
pub const FETCH_BYTES_MAX: usize = HELD_BYTES_MAX;

/// How long a new member may wait for its first generation, as in Kafka.
pub const NEW_MEMBER_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// How long a group with no members and no offsets is remembered. Kafka sweeps as often, so a
/// group that empties for a moment goes on counting generations as it would there.
pub const VACANT_GROUP_TIMEOUT: Duration = Duration::from_secs(10 * 60);

// What each kind of entry counts against `HELD_BYTES_MAX`, besides its strings. They allow for
// the tree nodes that the first entry of a collection brings with it.
pub(super) const GROUP_BYTES: usize = 1024;
pub(super) const MEMBER_BYTES: usize = 1024;
pub(super) const PENDING_MEMBER_BYTES: usize = 256 + ID_BYTES_MAX;
pub(super) const TOPIC_BYTES: usize = 1024;
pub(super) const OFFSET_BYTES: usize = 96;
