//! The options of `tailrace bench`, and the plan that they describe.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Subcommand};
use uuid::Uuid;

use crate::cli::command_config::CommandConfig;
use crate::cli::values::{address, seconds, setting};
use crate::client::{NewTopic, topic_name};
use crate::loadgen::{Acks, Consuming, Load, Payload, Plan, Producing, STREAMS_MAX, Shape, Target};
use crate::metadata::TopicName;
use crate::records::Compression;

const PARTITIONS_MAX: usize = 1_000_000;
pub const CONSUMERS_MAX: usize = 2000;
/// A record or a batch of this size still fits a request.
pub const BYTES_MAX: u64 = 1_000_000;

#[derive(Subcommand)]
pub enum Mode {
    /// Produce, then read back what the broker retains
    Produce {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        producers: Producers,
    },
    /// Read existing topics from their start to their present end
    Consume {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        groups: Groups,
    },
    /// Produce while consumer groups read every record
    EndToEnd {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        producers: Producers,
        #[command(flatten)]
        groups: Groups,
        /// At the maximum rate, producers pause while a group is this far behind
        #[arg(long, value_name = "BYTES", default_value_t = 64 << 20)]
        max_lag: u64,
    },
}

/// The options of every mode.
#[derive(Args)]
pub struct Place {
    /// Brokers to start from [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    #[arg(value_delimiter = ',', value_parser = address)]
    bootstrap: Vec<String>,
    #[command(flatten)]
    command_config: CommandConfig,
    /// The topic, which is kept afterwards [default: a new one, deleted afterwards]
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// How long a request, or the run, may go without progress
    #[arg(long, value_name = "SECONDS", default_value = "30")]
    #[arg(value_parser = |text: &str| seconds(text, 3.0))]
    pub timeout: Duration,
    /// Print a JSON line as the window starts, one as it ends, and one with the result
    #[arg(long)]
    json: bool,
    /// Also write a report with charts to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(Args)]
pub struct Common {
    #[command(flatten)]
    place: Place,
    /// Above 1, use the topics NAME-0 to NAME-<N-1>
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count::<usize>(100_000))]
    topics: usize,
    /// Records a second: over all producers, or else for each group [default: the maximum]
    #[arg(long, value_name = "N", value_parser = count::<u64>(1_000_000_000))]
    rate: Option<u64>,
    /// Load before the measured window [default: 2; 0 with --records and in consume]
    #[arg(long, value_name = "SECONDS", value_parser = |text: &str| seconds(text, 0.0))]
    warmup: Option<Duration>,
    /// Length of the measured window [default: 10; no limit with --records, --until-eof and in consume]
    #[arg(long, value_name = "SECONDS", value_parser = |text: &str| seconds(text, 0.001))]
    duration: Option<Duration>,
    /// Stop this many records after the warm-up
    #[arg(long, value_name = "N", value_parser = count::<u64>(1_000_000_000_000_000))]
    records: Option<u64>,
    /// End the window when standard input closes
    #[arg(long)]
    until_eof: bool,
    /// Ride through failed brokers and leader changes; needs --acks all
    #[arg(long)]
    retry: bool,
    /// Threads that share the producers and consumers
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count::<usize>(256))]
    threads: usize,
}

#[derive(Args)]
#[command(next_help_heading = "Producing")]
pub struct Producers {
    /// Partitions of each new topic
    #[arg(long, value_name = "N", default_value_t = 12)]
    #[arg(value_parser = count::<usize>(PARTITIONS_MAX as u64))]
    partitions: usize,
    /// Replicas of each new topic [default: the broker's]
    #[arg(long, value_name = "N", value_parser = count::<i16>(i16::MAX as u64))]
    replication_factor: Option<i16>,
    /// A setting of each new topic, such as flush.messages=1; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    topic_config: Vec<(String, String)>,
    /// Producers, each with its own connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count::<usize>(10_000))]
    producers: usize,
    /// Size of each value
    #[arg(long, value_name = "BYTES", default_value_t = 1024)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(0..=BYTES_MAX))]
    record_size: usize,
    /// What the values hold
    #[arg(long, value_enum, default_value_t = Payload::Random)]
    payload: Payload,
    /// Give records keys, which scatter them over the partitions
    #[arg(long)]
    keyed: bool,
    /// Most bytes in a batch, after compression
    #[arg(long, value_name = "BYTES", default_value_t = 16384)]
    #[arg(value_parser = count::<usize>(BYTES_MAX))]
    batch_size: usize,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none")]
    compression: Compression,
    /// Acknowledgements to ask for; producers are idempotent with all
    #[arg(long, value_enum, default_value_t = Acks::All, allow_negative_numbers = true)]
    acks: Acks,
    /// At a fixed rate, how long a batch waits to fill
    #[arg(long, value_name = "MS", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u64).range(0..=1000))]
    linger_ms: u64,
    /// Unanswered requests on a connection
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = count::<usize>(5))]
    max_in_flight: usize,
    /// Most records in a request [default: what fits]
    #[arg(long, value_name = "N", value_parser = count::<u32>(1_000_000))]
    records_per_request: Option<u32>,
}

#[derive(Args)]
#[command(next_help_heading = "Consuming")]
pub struct Groups {
    /// Consumer groups, each reading everything
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = count::<usize>(CONSUMERS_MAX as u64))]
    groups: usize,
    /// Members of each group
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = count::<usize>(CONSUMERS_MAX as u64))]
    consumers: usize,
}

/// How a run deals with whoever started it.
pub struct Console {
    pub json: bool,
    pub stepped: bool,
    pub until_eof: bool,
    pub html: Option<PathBuf>,
}

impl Mode {
    /// Fails with why the options do not go together.
    pub fn plan(self) -> Result<(Plan, Console), String> {
        let (common, producing, groups) = match self {
            Self::Produce { common, producers } => (common, Some(producers.plan(u64::MAX)), None),
            Self::Consume { common, groups } => (common, None, Some(groups)),
            Self::EndToEnd {
                common,
                producers,
                groups,
                max_lag,
            } => (common, Some(producers.plan(max_lag)), Some(groups)),
        };
        let consuming = groups.map(Groups::plan).transpose()?;
        match &producing {
            Some(producing) if common.retry && producing.acks != Acks::All => {
                return Err("--retry needs --acks all: only an idempotent producer retries without duplicates".to_owned());
            }
            Some(producing) => check_size(producing, common.topics)?,
            None if common.place.topic.is_none() => return Err("consume needs --topic".to_owned()),
            None => {}
        }
        let timed = producing.is_some() && common.records.is_none();
        let by_default = |seconds| timed.then_some(Duration::from_secs(seconds));
        let plan = Plan {
            target: common.place.target(common.topics)?,
            load: Load {
                producing,
                consuming,
                rate: common.rate,
                warmup: common.warmup.or(by_default(2)).unwrap_or_default(),
                duration: common
                    .duration
                    .or(by_default(10).filter(|_| !common.until_eof)),
                records: common.records,
                threads: common.threads,
                timeout: common.place.timeout,
                retry: common.retry,
            },
        };
        let console = Console {
            until_eof: common.until_eof,
            ..common.place.console()
        };
        Ok((plan, console))
    }
}

impl Place {
    pub fn console(&self) -> Console {
        Console {
            json: self.json,
            stepped: false,
            until_eof: false,
            html: self.html.clone(),
        }
    }

    pub fn target(&self, topics: usize) -> Result<Target, String> {
        let fresh = || format!("bench-{:08x}", Uuid::new_v4().as_fields().0);
        let stem = self.topic.clone().unwrap_or_else(fresh);
        let name = |number| match topics {
            1 => TopicName::new(&stem),
            _ => TopicName::new(&format!("{stem}-{number}")),
        };
        let names: Result<Vec<_>, _> = (0..topics).map(name).collect();
        let names = names.map_err(|error| format!("--topic: {error}"))?;
        let connector = self.command_config.connector();
        let connector = connector.map_err(|error| format!("--command-config: {error:#}"))?;
        Ok(Target {
            bootstrap: connector.bootstrap(&self.bootstrap),
            connector,
            topics: names.iter().map(|name| topic_name(name.as_str())).collect(),
            delete_topics: self.topic.is_none(),
        })
    }
}

impl Producers {
    fn plan(self, max_lag_bytes: u64) -> Producing {
        Producing {
            new_topic: NewTopic {
                partitions: self.partitions as i32,
                replication_factor: self.replication_factor,
                configs: self.topic_config,
            },
            producers: self.producers,
            shape: Shape {
                record_bytes: self.record_size,
                batch_bytes: self.batch_size,
                records_per_request: self.records_per_request,
                keyed: self.keyed,
                payload: self.payload,
                compression: self.compression,
            },
            acks: self.acks,
            linger: Duration::from_millis(self.linger_ms),
            max_in_flight: self.max_in_flight,
            max_lag_bytes,
        }
    }
}

impl Groups {
    fn plan(self) -> Result<Consuming, String> {
        if self.groups * self.consumers > CONSUMERS_MAX {
            return Err(format!(
                "--groups times --consumers is at most {CONSUMERS_MAX}"
            ));
        }
        Ok(Consuming {
            groups: self.groups,
            consumers_per_group: self.consumers,
        })
    }
}

/// Refuses an oversized run before it has created any topic.
fn check_size(producing: &Producing, topics: usize) -> Result<(), String> {
    let partitions = topics * producing.new_topic.partitions as usize;
    check_partitions(partitions)?;
    if partitions * producing.producers > STREAMS_MAX {
        return Err(format!(
            "--producers times all the partitions is at most {STREAMS_MAX}"
        ));
    }
    Ok(())
}

pub fn check_partitions(partitions: usize) -> Result<(), String> {
    if partitions > PARTITIONS_MAX {
        return Err(format!(
            "--topics times --partitions is at most {PARTITIONS_MAX}"
        ));
    }
    Ok(())
}

pub fn count<T: TryFrom<u64>>(max: u64) -> RangedU64ValueParser<T> {
    RangedU64ValueParser::new().range(1..=max)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(subcommand)]
        mode: Mode,
    }

    fn plan(line: &str) -> Result<Plan, String> {
        let words = ["bench"].into_iter().chain(line.split(' '));
        let line = Line::try_parse_from(words).map_err(|error| error.to_string())?;
        Ok(line.mode.plan()?.0)
    }

    #[test]
    fn a_named_topic_is_never_deleted() {
        assert!(plan("produce").unwrap().target.delete_topics);
        let named = plan("produce --topic orders --topics 2").unwrap().target;
        assert!(!named.delete_topics);
        assert_eq!(
            named.topics,
            [topic_name("orders-0"), topic_name("orders-1")]
        );
    }

    #[test]
    fn a_count_of_records_replaces_the_default_times() {
        let times = |line| {
            plan(line)
                .map(|p| (p.load.warmup.as_secs(), p.load.duration))
                .unwrap()
        };
        assert_eq!(times("end-to-end"), (2, Some(Duration::from_secs(10))));
        assert_eq!(times("produce --records 5"), (0, None));
        assert_eq!(times("produce --until-eof"), (2, None));
        assert_eq!(times("consume --topic t --warmup 1"), (1, None));
    }

    #[test]
    fn bad_options_are_explained() {
        for (line, cause) in [
            ("consume", "needs --topic"),
            ("produce --bootstrap localhost", "expected HOST:PORT"),
            ("produce --topic a/b", "--topic:"),
            ("produce --duration NaN", "number of seconds"),
            ("produce --retry --acks 1", "needs --acks all"),
            ("produce --rate 0", "0 is not in 1..="),
            (
                "produce --topic-config flush.messages",
                "expected KEY=VALUE",
            ),
            ("produce --compression brotli", "brotli"),
            ("produce --topics 2000 --partitions 2000", "at most 1000000"),
            ("end-to-end --groups 100 --consumers 100", "at most 2000"),
        ] {
            let error = plan(line).err().unwrap_or_default();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
