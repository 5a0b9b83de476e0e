//! The one table of settings: names, ranges, defaults and precedence. docs/configuration.md
//! describes each row, and a test keeps the two in step.

use super::value::Kind::{self, Bool, Choice, Int, List, Ratio, Replicas, Secret, Text};
use crate::metadata::PARTITIONS_PER_TOPIC_MAX;

pub(super) struct Setting {
    /// Keys in the broker's configuration. Of those that are set, the first wins.
    pub broker: &'static [&'static str],
    /// The key with which a topic overrides the broker's value.
    pub topic: Option<&'static str>,
    pub kind: Kind,
    /// In the unit of the first key.
    pub default: &'static str,
    pub support: Support,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Support {
    Honoured,
    /// Tunes something that this broker does not have.
    NoEffect,
    /// Only the default is honoured, for this reason.
    DefaultOnly(&'static str),
}

const fn broker(broker: &'static [&'static str], kind: Kind, default: &'static str) -> Setting {
    Setting {
        broker,
        topic: None,
        kind,
        default,
        support: Support::Honoured,
    }
}

const fn topic(
    topic: &'static str,
    broker: &'static [&'static str],
    kind: Kind,
    default: &'static str,
    support: Support,
) -> Setting {
    Setting {
        broker,
        topic: Some(topic),
        kind,
        default,
        support,
    }
}

const MIB: i64 = 1 << 20;
const INT: i64 = i32::MAX as i64;
const LONG: i64 = i64::MAX;
const NEVER: &str = "9223372036854775807";
const PARTITIONS: Kind = Int(1, PARTITIONS_PER_TOPIC_MAX as i64);
const CODECS: Kind = Choice(&["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"]);

use Support::{DefaultOnly, Honoured, NoEffect};

const NO_TIERS: Support = DefaultOnly("tiered storage is not supported");

#[rustfmt::skip]
pub(super) static SETTINGS: &[Setting] = &[
    broker(&["node.id", "broker.id"], Int(0, INT), "1"),
    broker(&["broker.rack"], Text, ""),
    broker(&["listeners"], Text, "PLAINTEXT://127.0.0.1:9092"),
    broker(&["advertised.listeners"], Text, ""),
    broker(&["listener.security.protocol.map"], Text, ""),
    broker(&["log.dirs", "log.dir"], Text, "./data"),
    broker(&["lost.directory.ids"], Text, ""),
    broker(&["log.disk.reserve.bytes"], Int(0, LONG), "134217728"),
    broker(&["log.retention.check.interval.ms"], Int(1, LONG), "300000"),
    broker(&["log.flush.offset.checkpoint.interval.ms"], Int(1, INT), "60000"),
    broker(&["log.cleaner.enable"], Bool, "true"),
    broker(&["log.cleaner.backoff.ms"], Int(0, LONG), "15000"),
    broker(&["log.cleaner.dedupe.buffer.size"], Int(1024, LONG), "134217728"),
    broker(&["auto.create.topics.enable"], Bool, "true"),
    broker(&["delete.topic.enable"], Bool, "true"),
    broker(&["num.partitions"], PARTITIONS, "1"),
    broker(&["default.replication.factor"], Int(1, i16::MAX as i64), "1"),
    broker(&["socket.request.max.bytes"], Int(1, INT), "104857600"),
    broker(&["socket.send.buffer.bytes"], Int(-1, INT), "-1"),
    broker(&["socket.receive.buffer.bytes"], Int(-1, INT), "-1"),
    broker(&["fetch.max.bytes"], Int(1024, INT), "57671680"),
    broker(&["max.request.partition.size.limit"], Int(1, INT), "2000"),
    broker(&["max.connections"], Int(0, INT), "2147483647"),
    broker(&["max.connections.per.ip"], Int(0, INT), "2147483647"),
    broker(&["max.connections.per.ip.overrides"], Text, ""),
    broker(&["max.connection.creation.rate"], Int(1, INT), "2147483647"),
    broker(&["socket.request.max.ms"], Int(1, INT), "60000"),
    broker(&["connections.max.idle.ms"], Int(-1, LONG), "600000"),
    broker(&["producer.id.expiration.ms"], Int(1, INT), "86400000"),
    broker(&["offsets.topic.num.partitions"], PARTITIONS, "50"),
    broker(&["offsets.topic.segment.bytes"], Int(MIB, INT), "104857600"),
    broker(&["offsets.topic.replication.factor"], Int(1, i16::MAX as i64), "1"),
    broker(&["transaction.state.log.num.partitions"], PARTITIONS, "50"),
    broker(&["transaction.state.log.segment.bytes"], Int(MIB, INT), "104857600"),
    broker(&["transaction.state.log.replication.factor"], Int(1, i16::MAX as i64), "1"),
    broker(&["transaction.state.log.min.isr"], Int(1, INT), "1"),
    broker(&["transaction.max.timeout.ms"], Int(1, INT), "900000"),
    broker(&["transactional.id.expiration.ms"], Int(1, INT), "604800000"),
    broker(&["offset.metadata.max.bytes"], Int(0, INT), "4096"),
    broker(&["group.initial.rebalance.delay.ms"], Int(0, INT), "3000"),
    broker(&["group.min.session.timeout.ms"], Int(0, INT), "6000"),
    broker(&["group.max.session.timeout.ms"], Int(0, INT), "1800000"),
    broker(&["group.max.size"], Int(1, INT), "2147483647"),
    broker(&["offsets.retention.minutes"], Int(1, INT), "10080"),
    broker(&["offsets.retention.check.interval.ms"], Int(1, LONG), "600000"),
    broker(&["group.consumer.session.timeout.ms"], Int(1, INT), "45000"),
    broker(&["group.consumer.min.session.timeout.ms"], Int(1, INT), "45000"),
    broker(&["group.consumer.max.session.timeout.ms"], Int(1, INT), "60000"),
    broker(&["group.consumer.heartbeat.interval.ms"], Int(1, INT), "5000"),
    broker(&["group.consumer.min.heartbeat.interval.ms"], Int(1, INT), "5000"),
    broker(&["group.consumer.max.heartbeat.interval.ms"], Int(1, INT), "15000"),
    broker(&["group.consumer.assignment.interval.ms"], Int(0, INT), "1000"),
    broker(&["group.consumer.max.size"], Int(1, INT), "2147483647"),
    broker(&["group.consumer.assignors"], Text, "uniform,range"),
    broker(&["group.consumer.migration.policy"], Text, "bidirectional"),

    broker(&["ssl.keystore.location"], Text, ""),
    broker(&["ssl.keystore.password"], Secret, ""),
    broker(&["ssl.keystore.type"], Text, "JKS"),
    broker(&["ssl.keystore.key"], Secret, ""),
    broker(&["ssl.keystore.certificate.chain"], Secret, ""),
    broker(&["ssl.key.password"], Secret, ""),
    broker(&["ssl.truststore.location"], Text, ""),
    broker(&["ssl.truststore.password"], Secret, ""),
    broker(&["ssl.truststore.type"], Text, "JKS"),
    broker(&["ssl.truststore.certificates"], Secret, ""),
    broker(&["ssl.client.auth"], Choice(&["none", "requested", "required"]), "none"),
    broker(&["ssl.principal.mapping.rules"], Text, "DEFAULT"),
    broker(&["ssl.endpoint.identification.algorithm"], Text, "https"),
    broker(&["ssl.enabled.protocols"], List(&["TLSv1.2", "TLSv1.3"]), "TLSv1.2,TLSv1.3"),
    broker(&["ssl.protocol"], Text, "TLSv1.3"),
    broker(&["ssl.cipher.suites"], Text, ""),

    broker(&["sasl.enabled.mechanisms"], Text, "SCRAM-SHA-256,SCRAM-SHA-512"),
    broker(&["sasl.jaas.config"], Secret, ""),
    broker(&["sasl.scram.initial.user"], Text, ""),
    broker(&["sasl.scram.initial.password.file"], Text, ""),
    broker(&["sasl.server.callback.handler.class"], Text, ""),
    broker(&["sasl.server.max.receive.size"], Int(1024, MIB), "16000"),
    broker(&["connection.failed.authentication.delay.ms"], Int(0, 5000), "100"),
    broker(&["connections.max.reauth.ms"], Int(0, LONG), "0"),
    broker(&["sasl.oauthbearer.jwks.endpoint.url"], Text, ""),
    broker(&["sasl.oauthbearer.jwks.endpoint.refresh.ms"], Int(100, LONG), "3600000"),
    broker(&["sasl.oauthbearer.jwks.endpoint.retry.backoff.ms"], Int(1, LONG), "100"),
    broker(&["sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms"], Int(1, LONG), "10000"),
    broker(&["sasl.oauthbearer.expected.issuer"], Text, ""),
    broker(&["sasl.oauthbearer.expected.audience"], Text, ""),
    broker(&["sasl.oauthbearer.sub.claim.name"], Text, "sub"),
    broker(&["sasl.oauthbearer.clock.skew.seconds"], Int(0, INT), "30"),

    broker(&["zookeeper.connect"], Text, ""),
    broker(&["zookeeper.session.timeout.ms"], Int(100, INT), "6000"),
    broker(&["zookeeper.connection.timeout.ms"], Int(1, INT), "18000"),
    broker(&["inter.broker.listener.name"], Text, ""),
    broker(&["security.inter.broker.protocol"], Text, ""),
    broker(&["zookeeper.ssl.client.enable"], Bool, "false"),
    broker(&["zookeeper.ssl.keystore.location"], Text, ""),
    broker(&["zookeeper.ssl.keystore.password"], Secret, ""),
    broker(&["zookeeper.ssl.keystore.type"], Text, ""),
    broker(&["zookeeper.ssl.truststore.location"], Text, ""),
    broker(&["zookeeper.ssl.truststore.password"], Secret, ""),
    broker(&["zookeeper.ssl.truststore.type"], Text, ""),
    broker(&["zookeeper.ssl.endpoint.identification.algorithm"], Choice(&["HTTPS", "https"]), "HTTPS"),
    broker(&["zookeeper.sasl.username"], Text, ""),
    broker(&["zookeeper.sasl.password"], Secret, ""),
    broker(&["zookeeper.set.acl"], Bool, "false"),
    broker(&["replication.listener"], Text, ""),
    broker(&["advertised.replication.listener"], Text, ""),
    broker(&["broker.session.timeout.ms"], Int(100, INT), "2000"),
    broker(&["replica.lag.time.max.ms"], Int(100, LONG), "10000"),
    broker(&["replica.selector.class"], Text, ""),
    broker(&["leader.replication.throttled.rate"], Int(0, LONG), NEVER),
    broker(&["follower.replication.throttled.rate"], Int(0, LONG), "104857600"),
    broker(&["auto.leader.rebalance.enable"], Bool, "true"),
    broker(&["leader.imbalance.check.interval.seconds"], Int(1, INT), "300"),
    broker(&["controlled.shutdown.enable"], Bool, "true"),

    broker(&["authorizer.class.name"], Text, ""),
    broker(&["super.users"], Text, ""),
    broker(&["allow.everyone.if.no.acl.found"], Bool, "false"),
    broker(&["audit.log.file"], Text, ""),

    broker(&["admin.listener"], Text, "127.0.0.1:9644"),
    broker(&["admin.allowed.hosts"], Text, ""),
    broker(&["logging.format"], Choice(&["text", "json"]), "text"),
    broker(&["logging.level"], Choice(&["error", "warn", "info", "debug"]), "info"),

    broker(&["shard.cpus"], Text, ""),
    broker(&["shard.memory.bytes"], Int(MIB, 1 << 40), "268435456"),
    broker(&["shard.journal.bytes"], Int(4 * MIB, 4096 * MIB), "268435456"),
    broker(&["shard.ring.depth"], Int(16, 32_768), "1024"),
    broker(&["shard.busy.poll.us"], Int(0, 1_000_000), "0"),
    broker(&["shard.log.dir"], Text, ""),

    topic("segment.bytes", &["log.segment.bytes"], Int(MIB, INT), "1073741824", Honoured),
    topic("segment.ms", &["log.roll.ms", "log.roll.hours"], Int(1, LONG), "604800000", Honoured),
    topic("retention.ms", &["log.retention.ms", "log.retention.minutes", "log.retention.hours"], Int(-1, LONG), "604800000", Honoured),
    topic("retention.bytes", &["log.retention.bytes"], Int(i64::MIN, LONG), "-1", Honoured),
    topic("flush.messages", &["log.flush.interval.messages"], Int(1, LONG), NEVER, Honoured),
    topic("flush.ms", &["log.flush.interval.ms", "log.flush.scheduler.interval.ms"], Int(0, LONG), NEVER, Honoured),
    topic("index.interval.bytes", &["log.index.interval.bytes"], Int(0, INT), "4096", Honoured),
    topic("max.message.bytes", &["message.max.bytes"], Int(0, INT), "1048588", Honoured),
    topic("message.timestamp.before.max.ms", &["log.message.timestamp.before.max.ms"], Int(0, LONG), NEVER, Honoured),
    topic("message.timestamp.after.max.ms", &["log.message.timestamp.after.max.ms"], Int(0, LONG), "3600000", Honoured),
    topic("message.timestamp.type", &["log.message.timestamp.type"], Choice(&["CreateTime", "LogAppendTime"]), "CreateTime", Honoured),
    topic("compression.type", &["compression.type"], CODECS, "producer", Honoured),
    topic("compression.gzip.level", &["compression.gzip.level"], Int(-1, 9), "-1", Honoured),
    topic("compression.lz4.level", &["compression.lz4.level"], Int(1, 17), "9", Honoured),
    topic("compression.zstd.level", &["compression.zstd.level"], Int(-131_072, 22), "3", Honoured),
    topic("min.insync.replicas", &["min.insync.replicas"], Int(1, INT), "1", Honoured),
    topic("unclean.leader.election.enable", &["unclean.leader.election.enable"], Bool, "false", Honoured),
    topic("leader.replication.throttled.replicas", &[], Replicas, "", Honoured),
    topic("follower.replication.throttled.replicas", &[], Replicas, "", Honoured),
    topic("cleanup.policy", &["log.cleanup.policy"], List(&["compact", "delete"]), "delete", Honoured),
    topic("delete.retention.ms", &["log.cleaner.delete.retention.ms"], Int(0, LONG), "86400000", Honoured),
    topic("min.compaction.lag.ms", &["log.cleaner.min.compaction.lag.ms"], Int(0, LONG), "0", Honoured),
    topic("max.compaction.lag.ms", &["log.cleaner.max.compaction.lag.ms"], Int(1, LONG), NEVER, Honoured),
    topic("min.cleanable.dirty.ratio", &["log.cleaner.min.cleanable.ratio"], Ratio, "0.5", Honoured),

    topic("max.decompressed.message.bytes", &["max.decompressed.message.bytes"], Int(1, INT - 8), "2147483639", DefaultOnly("the bound on decompression is fixed")),
    topic("segment.index.bytes", &["log.index.size.max.bytes"], Int(4, INT), "10485760", DefaultOnly("the size of an index does not roll a segment")),
    topic("segment.jitter.ms", &["log.roll.jitter.ms", "log.roll.jitter.hours"], Int(0, LONG), "0", DefaultOnly("segments roll without jitter")),
    topic("remote.storage.enable", &[], Bool, "false", NO_TIERS),

    topic("file.delete.delay.ms", &["log.segment.delete.delay.ms"], Int(0, LONG), "60000", NoEffect),
    topic("preallocate", &["log.preallocate"], Bool, "false", NoEffect),
    topic("local.retention.ms", &["log.local.retention.ms"], Int(-2, LONG), "-2", NoEffect),
    topic("local.retention.bytes", &["log.local.retention.bytes"], Int(-2, LONG), "-2", NoEffect),
    topic("remote.copy.lag.ms", &["log.remote.copy.lag.ms"], Int(-1, LONG), "0", NoEffect),
    topic("remote.copy.lag.bytes", &["log.remote.copy.lag.bytes"], Int(-1, LONG), "-1", NoEffect),
    topic("remote.log.copy.disable", &[], Bool, "false", NoEffect),
    topic("remote.log.delete.on.disable", &[], Bool, "false", NoEffect),
    topic("errors.deadletterqueue.group.enable", &[], Bool, "false", NoEffect),
];

pub(super) fn by_broker_key(key: &str) -> Option<&'static Setting> {
    SETTINGS
        .iter()
        .find(|setting| setting.broker.contains(&key))
}

pub(super) fn by_topic_key(key: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.topic == Some(key))
}

/// The known key that `unknown` most resembles, if any resembles it at all.
pub(super) fn nearest<'a>(unknown: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    // Scoring is quadratic in length, and a client chooses the key of a topic setting.
    const KEY_BYTES_MAX: usize = 64;
    const LIKENESS_MIN: f64 = 0.5;
    if unknown.len() > KEY_BYTES_MAX {
        return None;
    }
    let unknown = unknown.to_ascii_lowercase();
    known
        .map(|key| (strsim::normalized_levenshtein(&unknown, key), key))
        .filter(|&(likeness, _)| likeness >= LIKENESS_MIN)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, key)| key)
}
