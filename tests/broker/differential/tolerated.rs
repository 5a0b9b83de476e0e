//! Where Tailrace means to answer differently from Kafka, and why.

use kafka_protocol::messages::ApiKey;

pub struct Tolerated {
    /// Any API if empty.
    apis: &'static [ApiKey],
    /// Any case if empty.
    cases: &'static [&'static str],
    /// Parts of field paths.
    paths: &'static [&'static str],
    /// What Tailrace may have there. Anything if empty.
    ours: &'static [&'static str],
    /// As docs/compatibility.md has it.
    pub reason: &'static str,
}

impl Tolerated {
    pub fn covers(&self, api: ApiKey, case: &str, path: &str, ours: &str) -> bool {
        fn allows<T: PartialEq>(list: &[T], item: T) -> bool {
            list.is_empty() || list.contains(&item)
        }
        allows(self.apis, api)
            && allows(self.cases, case)
            && allows(self.ours, ours)
            && self.paths.iter().any(|part| path.contains(part))
    }
}

pub static TOLERATED: &[Tolerated] = &[
    Tolerated {
        apis: &[],
        cases: &[],
        paths: &["error_message"],
        ours: &[],
        reason: "Error messages are in our own words, so a script should match the code or the exception's class.",
    },
    Tolerated {
        apis: &[ApiKey::ApiVersions],
        cases: &[],
        paths: &[".api_keys"],
        ours: &[],
        reason: "Only the APIs that are served are advertised.",
    },
    Tolerated {
        apis: &[ApiKey::ApiVersions],
        cases: &[],
        paths: &["_features"],
        ours: &[
            "nothing",
            "1 items",
            "0",
            "2",
            "\"transaction.version\"",
            "{}",
        ],
        reason: "The only feature is `transaction.version`, fixed at 2. Clients find the consumer protocol by its APIs.",
    },
    Tolerated {
        apis: &[ApiKey::CreateTopics],
        cases: &[],
        paths: &["[min.insync.replicas].config_source"],
        ours: &["5"],
        reason: "`min.insync.replicas` starts as a plain default. KRaft stores it as a setting for all brokers.",
    },
    Tolerated {
        apis: &[ApiKey::DescribeConfigs],
        cases: &["documentation"],
        paths: &[".documentation"],
        ours: &["None"],
        reason: "Settings come without documentation strings.",
    },
    Tolerated {
        apis: &[ApiKey::AlterConfigs, ApiKey::IncrementalAlterConfigs],
        cases: &["unknown broker key"],
        paths: &[".error_code"],
        ours: &["42"],
        reason: "An unknown broker key gets `INVALID_REQUEST`. Kafka stores it, for its plugins.",
    },
    Tolerated {
        apis: &[ApiKey::ConsumerGroupHeartbeat],
        cases: &["waiting for partitions"],
        paths: &[".heartbeat_interval_ms"],
        ours: &["500"],
        reason: "A member that waits for partitions is told to ask again in 500 ms, so groups settle sooner.",
    },
    Tolerated {
        apis: &[ApiKey::Produce],
        cases: &["offsets out of order"],
        paths: &[".error_code", ".base_offset"],
        ours: &["87", "-1"],
        reason: "Records whose offsets go backwards get `INVALID_RECORD`. Kafka stores them if they are uncompressed.",
    },
    Tolerated {
        apis: &[ApiKey::Produce],
        cases: &["offsets out of order, compressed", "records of noise"],
        paths: &[".error_code"],
        ours: &["87"],
        reason: "Some malformed records get `INVALID_RECORD` where Kafka answers `UNKNOWN_SERVER_ERROR`.",
    },
    Tolerated {
        apis: &[ApiKey::Produce],
        cases: &[],
        paths: &[".log_start_offset"],
        ours: &["-1"],
        reason: "A bad batch's log start offset is -1, since it is refused before it reaches the partition's shard.",
    },
    Tolerated {
        apis: &[ApiKey::Produce],
        cases: &[
            "retry of the last batch",
            "retry of an earlier batch",
            "retry from five batches back",
        ],
        paths: &[".log_append_time_ms"],
        ours: &["-1"],
        reason: "A retry gets the answer of its original. Kafka adds an append time that the records lack.",
    },
    Tolerated {
        apis: &[ApiKey::Fetch],
        cases: &["past leader epoch"],
        paths: &[".partitions[", ".node_endpoints"],
        ours: &[],
        reason: "A leader epoch below -1, which no client sends, is fenced. Kafka does that only in ListOffsets.",
    },
    Tolerated {
        apis: &[ApiKey::ListOffsets],
        cases: &["a partition twice", "no partitions"],
        paths: &[".topics"],
        ours: &[],
        reason: "The answer mirrors the request. Kafka merges repeats and drops topics without partitions.",
    },
    Tolerated {
        apis: &[ApiKey::EndTxn],
        cases: &["timed out commits", "commit after the abort"],
        paths: &[".error_code"],
        ours: &["90"],
        reason: "A version 2 commit of a transaction that is already aborted, as by its timeout, gets `PRODUCER_FENCED`. Kafka's `INVALID_TXN_STATE` kills a Streams thread.",
    },
];
