mod dynamic;
mod files;
mod manual;
mod security;

use std::collections::BTreeMap;

use super::*;

/// On a machine with four CPUs.
fn load(files: &[PathBuf], sets: &[&str]) -> Result<Config, String> {
    let sets: Vec<String> = sets.iter().map(|&set| set.into()).collect();
    Sources::read(files, &sets)
        .and_then(|sources| Config::build(&sources, &[0, 1, 2, 3]))
        .map_err(|error| error.to_string())
}

/// `sets` are separated by spaces.
fn with(sets: &str) -> Result<Config, String> {
    load(&[], &sets.split_whitespace().collect::<Vec<_>>())
}

fn overrides(key: &str, value: &str) -> BTreeMap<String, String> {
    [(key.to_owned(), value.to_owned())].into()
}

#[test]
fn the_defaults_are_one_node_on_loopback_with_a_shard_per_cpu() {
    let config = with("").unwrap();
    assert_eq!(
        config.listeners[0].advertised_endpoint(9092).to_string(),
        "127.0.0.1:9092"
    );
    assert_eq!(config.data_dirs(), [PathBuf::from("./data")]);
    assert_eq!(config.shards.len(), 4);
    assert_eq!(
        (config.log.flush_ms, config.log.retention_ms),
        (None, Some(604_800_000))
    );
    assert!(config.ignored.is_empty());
}

#[test]
fn each_refusal_names_its_cause() {
    for (sets, cause) in [
        ("num.partitions", "--set takes KEY=VALUE"),
        (
            "num.partitions=0",
            "--set: Invalid value 0 for configuration num.partitions: Value must be at least 1",
        ),
        ("num.partitions=", "Not a number"),
        ("num.partitons=1", "did you mean num.partitions?"),
        ("retention.ms=1", "did you mean log.retention.ms?"),
        ("delete.topic.enable=yes", "either true or false"),
        ("log.retention.hours=0", "configuration log.retention.hours"),
        (
            "log.cleanup.policy=compact,shred",
            "one of: compact, delete",
        ),
        ("log.dirs=,", "at least one directory"),
        ("node.id=1 broker.id=2", "must equal broker.id"),
        (
            "group.max.session.timeout.ms=10",
            "above group.max.session.timeout.ms",
        ),
        ("offsets.topic.replication.factor=3", "single node"),
        ("transaction.state.log.replication.factor=3", "single node"),
        (
            "log.cleaner.min.compaction.lag=1",
            "did you mean log.cleaner.min.compaction.lag.ms?",
        ),
        ("zookeeper.conect=zk", "did you mean zookeeper.connect?"),
        (
            "replica.lag.time.ms=1",
            "did you mean replica.lag.time.max.ms?",
        ),
        ("zookeeper.connect=zk:port", "expected HOST:PORT[,"),
        ("zookeeper.connect=/prod", "expected HOST:PORT[,"),
        ("zookeeper.connect=a/prod,b/prod", "the chroot comes once"),
        ("zookeeper.connect=a/prod/", "the chroot comes once"),
        ("zookeeper.ssl.crl.enable=true", "revocation"),
        (
            "zookeeper.connect=zk replication.listener=9192",
            "expected HOST:PORT",
        ),
        (
            "zookeeper.connect=zk advertised.replication.listener=0.0.0.0:1",
            "other brokers can reach",
        ),
        ("replica.selector.class=Mine", "RackAwareReplicaSelector"),
        ("authorizer.class.name=Acls", "Java plugins"),
        ("listeners=localhost:9092", "expected NAME://HOST:PORT"),
        ("listeners=PLAINTEXT://:65536", "expected NAME://HOST:PORT"),
        ("listeners=SSL://:9093", "TLS"),
        ("listener.security.protocol.map=PLAINTEXT:SSL", "TLS"),
        ("listeners=OUT://:1", "no known protocol"),
        ("listeners=CONTROLLER://:1", "no listener for clients"),
        (
            "listeners=PLAINTEXT://:1,PLAINTEXT://:2",
            "two listeners are named PLAINTEXT",
        ),
        (
            "listeners=PLAINTEXT://0.0.0.0:1",
            "set advertised.listeners",
        ),
        ("shard.cpus=3-1", "rising ranges"),
        ("shard.cpus=0-99999999999", "may not use CPU 4"),
        ("shard.4.ring.depth=64", "no such shard"),
        ("shard.01.ring.depth=64", "Unknown setting"),
        ("shard.1.memory.bytes=2000000", "hold one request"),
    ] {
        let error = with(sets).unwrap_err();
        assert!(error.contains(cause), "{sets}: {error}");
    }
}

#[test]
fn a_refused_secret_is_not_repeated() {
    let error = with("ssl.key.password=hunter2").unwrap_err();
    assert!(
        error.contains("ssl.key.password") && !error.contains("hunter2"),
        "{error}"
    );
}

#[test]
fn the_finest_unit_wins_whatever_the_order() {
    for (sets, ms) in [
        ("log.retention.hours=2", Some(7_200_000)),
        (
            "log.retention.minutes=2 log.retention.hours=2",
            Some(120_000),
        ),
        ("log.retention.ms=2 log.retention.minutes=2", Some(2)),
        ("log.retention.hours=-1", None),
    ] {
        assert_eq!(with(sets).unwrap().log.retention_ms, ms, "{sets}");
    }
}

#[test]
fn clients_are_told_the_advertised_address_and_the_bound_port() {
    for (sets, bound, told) in [
        ("listeners=PLAINTEXT://[::1]:0", "[::1]:0", "[::1]:77"),
        (
            "listeners=PLAINTEXT://:1 advertised.listeners=PLAINTEXT://b1:2",
            "0.0.0.0:1",
            "b1:2",
        ),
        (
            "listeners=in://b1:1 listener.security.protocol.map=IN:PLAINTEXT",
            "b1:1",
            "b1:1",
        ),
    ] {
        let config = with(sets).unwrap();
        assert_eq!(config.listeners[0].bind.to_string(), bound);
        assert_eq!(
            config.listeners[0].advertised_endpoint(77).to_string(),
            told
        );
    }
}

#[test]
fn a_cluster_has_safer_defaults_than_a_single_node() {
    let copies = |sets| {
        let config = with(sets).unwrap();
        (
            config.default_replication_factor,
            config.offsets_topic.replication_factor,
            config.log.min_insync_replicas,
        )
    };
    assert_eq!(copies("zookeeper.connect="), (1, 1, 1));
    assert_eq!(copies("zookeeper.connect=zk"), (3, 3, 2));
    assert_eq!(copies("zookeeper.connect=zk min.insync.replicas=1").2, 1);
    let single = with("replication.listener=:1").unwrap();
    assert_eq!(single.ignored, ["replication.listener"]);
}

#[test]
fn zookeeper_servers_may_be_spaced_and_may_lack_ports() {
    let config = load(&[], &["zookeeper.connect=a, b:1 ,[::1]/x/y"]).unwrap();
    assert_eq!(
        config.cluster.unwrap().zookeeper_servers_and_chroot(),
        ("a:2181,b:1,[::1]:2181", Some("/x/y"))
    );
}

#[test]
fn brokers_are_told_a_replication_address_that_they_can_reach() {
    for (sets, bound, told) in [
        ("", "127.0.0.1:9192", "127.0.0.1:9192"),
        ("replication.listener=in:0", "in:0", "in:77"),
        (
            "listeners=PLAINTEXT://:1 advertised.listeners=PLAINTEXT://b1:2",
            "0.0.0.0:9192",
            "b1:9192",
        ),
        (
            "replication.listener=:1 advertised.replication.listener=nat:2",
            "0.0.0.0:1",
            "nat:2",
        ),
    ] {
        let config = with(&format!("zookeeper.connect=zk {sets}")).unwrap();
        let cluster = config.cluster.unwrap();
        assert_eq!(cluster.replication_listener.to_string(), bound);
        assert_eq!(cluster.advertised_endpoint(77).to_string(), told);
    }
}

#[test]
fn a_shards_own_setting_wins() {
    let config =
        with("shard.cpus=2-3,2 shard.1.ring.depth=32 shard.ring.depth=64 shard.2.log.dir=/b")
            .unwrap();
    let shards: Vec<_> = config
        .shards
        .iter()
        .map(|shard| (shard.cpu, shard.ring_depth))
        .collect();
    assert_eq!(shards, [(2, 64), (3, 32), (2, 64)]);
    assert_eq!(config.data_dirs(), ["./data", "/b"].map(PathBuf::from));
}

#[test]
fn a_topic_overrides_the_broker_which_overrides_the_default() {
    let config = with("log.retention.ms=5 log.flush.interval.ms=6").unwrap();
    let own = check_overrides(&overrides("retention.ms", " +007 ")).unwrap();
    let log = config.log_config(&own).unwrap();
    assert_eq!((log.retention_ms, log.flush_ms), (Some(7), Some(6)));
}

#[test]
fn any_values_give_a_usable_config_or_an_error_that_names_a_key() {
    const VALUES: &str = "|0|-1|-2|1|16|4194304|2147483647|2147483648|9223372036854775807|-9223372036854775808|TRUE|0.5|NaN|é|,|0-1|PLAINTEXT://:0";
    let mut rng = fastrand::Rng::with_seed(1);
    let keys: Vec<&str> = table::SETTINGS
        .iter()
        .flat_map(|setting| setting.broker)
        .copied()
        .collect();
    let values: Vec<&str> = VALUES.split('|').collect();
    let defaults = with("").unwrap();
    for _ in 0..3000 {
        let mut set = || {
            format!(
                "{}={}",
                rng.choice(&keys).unwrap(),
                rng.choice(&values).unwrap()
            )
        };
        match load(&[], &[&set(), &set()]) {
            Ok(config) => assert!(
                config
                    .shards
                    .iter()
                    .all(|shard| shard.memory_bytes >= config.request_max_bytes)
            ),
            Err(error) => assert!(keys.iter().any(|key| error.contains(key)), "{error}"),
        }
    }
    for key in table::SETTINGS.iter().filter_map(|setting| setting.topic) {
        for value in &values {
            if let Ok(checked) = check_overrides(&overrides(key, value)) {
                assert_eq!(check_overrides(&checked).as_ref(), Ok(&checked));
                defaults.log_config(&checked).unwrap();
            }
        }
    }
}
