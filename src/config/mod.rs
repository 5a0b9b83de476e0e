//! The broker's settings, under Kafka's names. Everything is checked here: at start, or when it is
//! changed.

mod access;
mod admin;
mod client;
mod client_sasl;
mod cluster;
mod describe;
mod dynamic;
mod foreign;
mod group;
mod group_overrides;
mod jaas;
mod limits;
mod listeners;
mod location;
mod name_rules;
mod sasl;
mod scoped;
mod secret;
mod shards;
mod sources;
mod table;
#[cfg(test)]
mod tests;
mod throttle;
mod tls;
mod topic;
mod transactions;
mod value;
mod zookeeper;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use crate::metadata::Endpoint;
use crate::metadata::{BrokerId, DirectoryId};
pub use access::AccessConfig;
pub use admin::{AdminConfig, LoggingConfig};
pub use client::ClientConfig;
pub use client_sasl::{ClientSasl, TokenSource};
pub use cluster::{CHROOT_BYTES_MAX, ClusterConfig};
pub use describe::{Defaults, Described, Source, Synonym, ValueType};
pub use dynamic::{Layers, MIN_INSYNC_REPLICAS, UNCLEAN_ELECTION, check_dynamic};
pub use group::{Assignor, ConsumerGroupConfig, GroupConfig};
pub use limits::{AddressLimits, Admission};
pub use listeners::{ListenerConfig, SecurityProtocol};
pub use location::{Location, read_document, read_file};
pub use name_rules::NameRules;
pub use sasl::{KeysConfig, ListenerSasl, Mechanism, Offer, SaslConfig, TokenRules};
pub use secret::Secret;
pub use shards::{SHARDS_MAX, ShardConfig, cpu_ranges};
use sources::Sources;
pub use throttle::{Side, ThrottledReplicas};
pub use tls::{ClientAuth, StoreConfig, StoreSource, TlsConfig, TlsRole};
pub use topic::{LogConfig, check_overrides};
pub use transactions::{InternalTopicConfig, TransactionConfig};
use value::Value;
pub use value::{SettingError, list};
pub use zookeeper::ZooKeeperSecurity;

/// Stands for "never": a century can still be added to any clock.
const DURATION_MAX: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Sent in every Metadata response.
const RACK_BYTES_MAX: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {reason}", path.display())]
    File { path: PathBuf, reason: String },
    /// Leaves out the argument, which may be a password.
    #[error("--set takes KEY=VALUE, and number {0} has no =")]
    Set(usize),
    #[error("{origin}: {error}")]
    Setting { origin: String, error: SettingError },
    #[error("cannot learn this machine's name or CPUs: {0}")]
    Host(nix::Error),
}

#[derive(Clone, Debug)]
pub struct Config {
    pub node_id: BrokerId,
    pub rack: Option<String>,
    /// Never empty.
    pub listeners: Vec<Arc<ListenerConfig>>,
    /// `None` for a single node.
    pub cluster: Option<ClusterConfig>,
    /// How long the controller lets a broker stay silent.
    pub broker_session_timeout: Duration,
    pub replica_lag_time_max: Duration,
    /// Whether a consumer is sent to a follower in its own rack.
    pub rack_aware_reads: bool,
    pub auto_leader_rebalance: bool,
    pub leader_imbalance_check_interval: Duration,
    pub controlled_shutdown: bool,
    /// Never empty.
    pub log_dirs: Vec<PathBuf>,
    /// Data directories that the operator has given up for good.
    pub lost_dirs: Vec<DirectoryId>,
    pub disk_reserve_bytes: u64,
    pub retention_check_interval: Duration,
    pub checkpoint_interval: Duration,
    pub cleaner: CleanerConfig,
    pub auto_create_topics: bool,
    pub delete_topic_enable: bool,
    pub num_partitions: i32,
    pub default_replication_factor: i16,
    pub request_max_bytes: usize,
    pub fetch_max_bytes: usize,
    /// In one DescribeTopicPartitions response.
    pub partitions_per_page: usize,
    /// `None` leaves the size to the kernel's tuning.
    pub socket_send_buffer_bytes: Option<usize>,
    pub socket_receive_buffer_bytes: Option<usize>,
    pub admission: Admission,
    pub address_limits: AddressLimits,
    /// How long a client may take to send the rest of a request.
    pub request_time_max: Duration,
    pub connection_idle: Duration,
    pub producer_id_expiration: Duration,
    pub admin: AdminConfig,
    pub logging: LoggingConfig,
    pub offsets_topic: InternalTopicConfig,
    pub group: GroupConfig,
    pub access: Arc<AccessConfig>,
    pub transactions: TransactionConfig,
    pub sasl: SaslConfig,
    /// The settings of a topic with no overrides, while none are stored for the broker.
    pub log: LogConfig,
    /// Never empty.
    pub shards: Vec<ShardConfig>,
    /// Keys that were set and have no effect here, for the broker to name once in its log.
    pub ignored: Vec<String>,
    /// Files with secrets that every user of the host may read, for the broker to warn of.
    pub exposed_files: Vec<PathBuf>,
    inherited: topic::Inherited,
    sources: Sources,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CleanerConfig {
    pub is_enabled: bool,
    /// How long a shard waits between rounds of compaction.
    pub backoff: Duration,
    /// For the key map of each shard.
    pub map_bytes: usize,
}

impl Config {
    /// Reads `files` and then `sets` (each `KEY=VALUE`). A later value for a key replaces an
    /// earlier one.
    pub fn load(files: &[PathBuf], sets: &[String]) -> Result<Config, ConfigError> {
        Self::load_for(files, sets, &shards::usable_cpus()?)
    }

    /// As [`Config::load`], for a broker that may use these CPUs.
    pub fn load_for(
        files: &[PathBuf],
        sets: &[String],
        cpus: &[usize],
    ) -> Result<Config, ConfigError> {
        Self::build(&Sources::read(files, sets)?, cpus)
    }

    fn build(sources: &Sources, usable_cpus: &[usize]) -> Result<Config, ConfigError> {
        let mut ignored = sources.check()?;
        check_combinations(sources)?;
        let listeners = listeners::read(sources, &mut ignored)?;
        let cluster = cluster::read(sources, &listeners, &mut ignored)?;
        let sasl = sasl::read(sources, &listeners, &mut ignored)?;
        let inherited = topic::Inherited::read(sources)?;
        // The table's ranges make each of the casts below exact.
        let int = |key| sources.value(key).int();
        let flag = |key| sources.value(key) == Value::Bool(true);
        let text = |key| sources.value(key).to_string();
        let size = |key| usize::try_from(int(key)).ok().filter(|&bytes| bytes > 0);
        let millis = |key| {
            let duration = u64::try_from(int(key)).map_or(DURATION_MAX, Duration::from_millis);
            duration.min(DURATION_MAX)
        };
        Ok(Config {
            node_id: BrokerId(int("node.id") as i32),
            rack: Some(text("broker.rack")).filter(|rack| !rack.is_empty()),
            listeners,
            cluster,
            broker_session_timeout: millis("broker.session.timeout.ms"),
            replica_lag_time_max: millis("replica.lag.time.max.ms"),
            rack_aware_reads: cluster::rack_aware_reads(sources)?,
            auto_leader_rebalance: flag("auto.leader.rebalance.enable"),
            leader_imbalance_check_interval: Duration::from_secs(int(
                "leader.imbalance.check.interval.seconds",
            ) as u64),
            controlled_shutdown: flag("controlled.shutdown.enable"),
            log_dirs: list(&text("log.dirs")).map(PathBuf::from).collect(),
            lost_dirs: (list(&text("lost.directory.ids")).map(str::parse))
                .collect::<Result<_, _>>()
                .map_err(|_| {
                    sources.invalid("lost.directory.ids", "not a list of directory ids")
                })?,
            disk_reserve_bytes: int("log.disk.reserve.bytes") as u64,
            retention_check_interval: millis("log.retention.check.interval.ms"),
            checkpoint_interval: millis("log.flush.offset.checkpoint.interval.ms"),
            cleaner: CleanerConfig {
                is_enabled: flag("log.cleaner.enable"),
                backoff: millis("log.cleaner.backoff.ms"),
                map_bytes: int("log.cleaner.dedupe.buffer.size") as usize,
            },
            auto_create_topics: flag("auto.create.topics.enable"),
            delete_topic_enable: flag("delete.topic.enable"),
            num_partitions: int("num.partitions") as i32,
            default_replication_factor: int("default.replication.factor") as i16,
            request_max_bytes: int("socket.request.max.bytes") as usize,
            fetch_max_bytes: int("fetch.max.bytes") as usize,
            partitions_per_page: int("max.request.partition.size.limit") as usize,
            socket_send_buffer_bytes: size("socket.send.buffer.bytes"),
            socket_receive_buffer_bytes: size("socket.receive.buffer.bytes"),
            admission: Admission::read(&sources.unscoped()),
            address_limits: AddressLimits::read(sources)?,
            request_time_max: millis("socket.request.max.ms"),
            connection_idle: millis("connections.max.idle.ms"),
            producer_id_expiration: millis("producer.id.expiration.ms"),
            admin: admin::read(sources)?,
            logging: admin::read_logging(sources),
            offsets_topic: InternalTopicConfig {
                num_partitions: int("offsets.topic.num.partitions") as i32,
                replication_factor: int("offsets.topic.replication.factor") as i16,
                segment_bytes: int("offsets.topic.segment.bytes") as u64,
                min_insync_replicas: None,
            },
            group: group::read(sources)?,
            sasl,
            access: Arc::new(access::read(sources)?),
            transactions: transactions::read(sources),
            log: (inherited.log_config(&Default::default())).expect("no overrides, so none is bad"),
            shards: shards::read(sources, usable_cpus)?,
            ignored,
            exposed_files: sources.exposed_files(),
            inherited,
            sources: sources.clone(),
        })
    }

    /// Every directory that the node writes to: `log.dirs`, then the shards' own. May repeat.
    pub fn data_dirs(&self) -> Vec<PathBuf> {
        let of_shards = self
            .shards
            .iter()
            .filter_map(|shard| shard.log_dir.as_ref());
        self.log_dirs.iter().chain(of_shards).cloned().collect()
    }
}

#[cfg(test)]
impl Config {
    /// The defaults, changed by `sets`.
    pub fn with(sets: &[&str]) -> Arc<Config> {
        let sets: Vec<String> = sets.iter().map(|&set| set.into()).collect();
        Config::load(&[], &sets).unwrap().into()
    }
}

fn with_port(advertised: &Endpoint, bound_port: u16) -> Endpoint {
    let mut endpoint = advertised.clone();
    if endpoint.port == 0 {
        endpoint.port = bound_port;
    }
    endpoint
}

/// The rules that a row of the table cannot state.
fn check_combinations(sources: &Sources) -> Result<(), ConfigError> {
    let broker_id = sources.given_value(sources::row("broker.id"), "broker.id");
    if let Some(other) = broker_id.filter(|id| *id != sources.value("node.id")) {
        return Err(sources.invalid(
            "node.id",
            format!("it must equal broker.id, which is {other}"),
        ));
    }
    if list(&sources.value("log.dirs").to_string())
        .next()
        .is_none()
    {
        return Err(sources.invalid("log.dirs", "at least one directory is needed"));
    }
    if sources.value("broker.rack").to_string().len() > RACK_BYTES_MAX {
        return Err(sources.invalid("broker.rack", format!("longer than {RACK_BYTES_MAX} bytes")));
    }
    Ok(())
}
