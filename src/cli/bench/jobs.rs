//! The options of the modes that measure something other than moving records.

use std::time::Duration;

use clap::Subcommand;

use super::args::{BYTES_MAX, CONSUMERS_MAX, Place, check_partitions, count};
use crate::cli::values::seconds;
use crate::loadgen::jobs::{Commit, Compact, Job, Join, Protocol};

/// Kafka stores a commit as one batch, and fails it if that passes 1 MiB.
const OFFSETS_MAX: u64 = 2000;
/// Kafka's controller creates no more in one request.
const TOPIC_PARTITIONS_MAX: u64 = 10_000;
/// The generator keeps 12 bytes for each.
const KEYS_MAX: u64 = 100_000_000;

#[derive(Subcommand)]
pub enum Mode {
    /// Commit offsets from many groups at the maximum rate
    Commit {
        #[command(flatten)]
        place: Place,
        /// Groups, each with one member and one connection
        #[arg(long, value_name = "N", default_value_t = 1000)]
        #[arg(value_parser = count::<usize>(CONSUMERS_MAX as u64))]
        groups: usize,
        /// Partitions of the topic, and so offsets in each commit
        #[arg(long, value_name = "N", default_value_t = 12, value_parser = count::<i32>(OFFSETS_MAX))]
        partitions: i32,
        /// Load before the measured window
        #[arg(long, value_name = "SECONDS", default_value = "2")]
        #[arg(value_parser = |text: &str| seconds(text, 0.0))]
        warmup: Duration,
        /// Length of the measured window
        #[arg(long, value_name = "SECONDS", default_value = "10")]
        #[arg(value_parser = |text: &str| seconds(text, 0.001))]
        duration: Duration,
    },
    /// Time a group from its first join until every member has an even share
    Join {
        #[command(flatten)]
        place: Place,
        /// Members, which all join at once
        #[arg(long, value_name = "N", default_value_t = 500)]
        #[arg(value_parser = count::<usize>(CONSUMERS_MAX as u64))]
        members: usize,
        /// Partitions of the topic
        #[arg(long, value_name = "N", default_value_t = 1000)]
        #[arg(value_parser = count::<i32>(TOPIC_PARTITIONS_MAX))]
        partitions: i32,
        /// The group protocol
        #[arg(long, value_enum, default_value_t = Protocol::Classic)]
        protocol: Protocol,
    },
    /// Time the creation of topics until every partition has taken a record
    Create {
        #[command(flatten)]
        place: Place,
        /// Above 1, create the topics NAME-0 to NAME-<N-1>
        #[arg(long, value_name = "N", default_value_t = 1000, value_parser = count::<usize>(100_000))]
        topics: usize,
        /// Partitions of each topic
        #[arg(long, value_name = "N", default_value_t = 10)]
        #[arg(value_parser = count::<i32>(TOPIC_PARTITIONS_MAX))]
        partitions: i32,
    },
    /// Write each key twice to one partition, then time its compaction
    Compact {
        #[command(flatten)]
        place: Place,
        /// Distinct keys
        #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = count::<u32>(KEYS_MAX))]
        keys: u32,
        /// Size of each value
        #[arg(long, value_name = "BYTES", default_value_t = 84)]
        #[arg(value_parser = count::<usize>(BYTES_MAX))]
        record_size: usize,
        /// With --json, wait for a line on standard input before the window and after it
        #[arg(long, requires = "json")]
        stepped: bool,
    },
    /// Copy the topic NAME-0 to NAME-1 in transactions that commit the offsets too
    Transactions {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        options: super::transactions::Options,
    },
}

impl Mode {
    pub fn is_stepped(&self) -> bool {
        matches!(self, Self::Compact { stepped: true, .. })
    }

    /// With the number of topics. Fails with why the options do not go together.
    pub fn plan(self) -> Result<(Job, Place, usize), String> {
        Ok(match self {
            Self::Commit {
                place,
                groups,
                partitions,
                warmup,
                duration,
            } => {
                let commit = Commit {
                    groups,
                    partitions,
                    warmup,
                    duration,
                };
                (Job::Commit(commit), place, 1)
            }
            Self::Join {
                place,
                members,
                partitions,
                protocol,
            } => {
                if members > partitions as usize {
                    return Err("--members is at most --partitions".to_owned());
                }
                let join = Join {
                    members,
                    partitions,
                    protocol,
                };
                (Job::Join(join), place, 1)
            }
            Self::Create {
                place,
                topics,
                partitions,
            } => {
                check_partitions(topics * partitions as usize)?;
                (Job::Create { partitions }, place, topics)
            }
            Self::Compact {
                place,
                keys,
                record_size: record_bytes,
                ..
            } => (Job::Compact(Compact { keys, record_bytes }), place, 1),
            Self::Transactions { place, options } => (Job::Transactions(options.plan()?), place, 2),
        })
    }
}
