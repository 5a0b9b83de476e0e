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
        reason: "Error messages are for people, and ours are in our own words. Clients act on the code.",
    },
    Tolerated {
        apis: &[ApiKey::ApiVersions],
        cases: &[],
        paths: &[".api_keys"],
        ours: &[],
        reason: "Only the APIs that are built are advertised. Their ranges are compared separately.",
    },
    Tolerated {
        apis: &[ApiKey::ApiVersions],
        cases: &[],
        paths: &["_features"],
        ours: &["nothing", "[]", "-1"],
        reason: "Kafka's features are KRaft, transactions and newer group protocols. A feature is a promise.",
    },
    Tolerated {
        apis: &[ApiKey::CreateTopics],
        cases: &["compacted"],
        paths: &[".topics"],
        ours: &[],
        reason: "Compaction is not built, so a topic that asks for it is refused.",
    },
    Tolerated {
        apis: &[ApiKey::CreateTopics],
        cases: &[],
        paths: &["[min.insync.replicas].config_source"],
        ours: &["5"],
        reason: "KRaft stores this default as a cluster-wide setting. Here it is a plain default.",
    },
    Tolerated {
        apis: &[ApiKey::InitProducerId],
        cases: &["transactional id"],
        paths: &[".error_code"],
        ours: &["53"],
        reason: "Transactions are not built. Clients give up on this code, where others make them retry.",
    },
    Tolerated {
        apis: &[ApiKey::Produce],
        cases: &["offsets out of order"],
        paths: &[".error_code", ".base_offset"],
        ours: &["87", "-1"],
        reason: "Kafka stores uncompressed records whose offsets go backwards. We keep offsets in order.",
    },
    Tolerated {
        apis: &[ApiKey::Produce],
        cases: &["offsets out of order, compressed", "records of noise"],
        paths: &[".error_code"],
        ours: &["87"],
        reason: "Kafka trips over these, and answers UNKNOWN_SERVER_ERROR in place of INVALID_RECORD.",
    },
    Tolerated {
        apis: &[ApiKey::Produce],
        cases: &[],
        paths: &[".log_start_offset"],
        ours: &["-1"],
        reason: "A bad batch is refused before it reaches the shard that knows where the log starts.",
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
        reason: "No client sends an epoch below -1. Kafka ignores it in Fetch, and fences it in ListOffsets.",
    },
    Tolerated {
        apis: &[ApiKey::ListOffsets],
        cases: &["a partition twice", "no partitions"],
        paths: &[".topics"],
        ours: &[],
        reason: "The answer mirrors the request. Kafka merges repeats and drops topics without partitions.",
    },
];
