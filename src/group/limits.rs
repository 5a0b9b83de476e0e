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

/// Members of one group, unless `group.max.size` or `group.consumer.max.size` is lower.
pub const MEMBERS_MAX: usize = 10_000;

/// Member ids that one group has handed out and not yet seen used.
pub const PENDING_MEMBERS_MAX: usize = 10_000;

/// A group, member, instance or rack id, a subscribed name, or the name or type of a protocol.
/// Longer client ids are cut.
pub const ID_BYTES_MAX: usize = 1024;

/// Protocols that one member offers.
pub const PROTOCOLS_MAX: usize = 64;

/// One member's metadata, over all its protocols, or the names that it subscribes to.
pub const MEMBER_METADATA_BYTES_MAX: usize = 1 << 20;

/// What the members of one consumer group say of themselves, which one write may have to carry.
pub const CONSUMER_GROUP_BYTES_MAX: usize = 64 << 20;

/// The text of a subscription's regular expression.
pub const PATTERN_BYTES_MAX: usize = 8192;

/// The automaton for a regular expression.
pub const COMPILED_PATTERN_BYTES_MAX: usize = 512 << 10;

/// Different subscriptions in one group that have a regular expression.
pub const PATTERNS_MAX: usize = 100;

/// The topics that one group's different subscriptions name or match, added up. An assignment
/// looks each one up.
pub const SUBSCRIBED_TOPICS_MAX: usize = 250_000;

/// The records of one offset commit, or of one write of tombstones.
pub const COMMIT_BYTES_MAX: usize = 16 << 20;

/// A reply that answers for several groups. Any one group's answer fits.
pub const REPLY_BYTES_MAX: usize = HELD_BYTES_MAX;

/// How long a new member may wait for its first generation, as in Kafka.
pub const NEW_MEMBER_TIMEOUT: Duration = Duration::from_secs(5 * 60);

// What each kind of entry counts against `HELD_BYTES_MAX`, besides its strings. They allow for
// the tree nodes that the first entry of a collection brings with it.
pub(super) const GROUP_BYTES: usize = 1024;
pub(super) const MEMBER_BYTES: usize = 1024;
pub(super) const PENDING_MEMBER_BYTES: usize = 256 + ID_BYTES_MAX;
pub(super) const TOPIC_BYTES: usize = 1024;
pub(super) const OFFSET_BYTES: usize = 96;
/// In a consumer group: in a target, in a member's hands, and in the index of who holds it.
pub(super) const PARTITION_BYTES: usize = 128;
pub(super) const NAME_BYTES: usize = 64;
