//! Kafka's broker keys that have no row in the table: those that mean nothing here, and those
//! that ask for something this broker does not do. A trailing `*` stands for any ending.

use super::value::SettingError;

/// A key, the one value that describes how this broker behaves (if there is one), and why others
/// are refused. The first match decides, and these come before `IGNORED`.
#[rustfmt::skip]
pub(super) const REFUSED: &[(&str, &str, &str)] = &[
    ("sasl.oauthbearer.jwt.validator.class", "org.apache.kafka.common.security.oauthbearer.BrokerJwtValidator", NO_PLUGINS),
    ("security.providers", "", NO_PLUGINS),
    ("delegation.token.secret.key", "", NO_DELEGATION),
    ("delegation.token.master.key", "", NO_DELEGATION),
    ("sasl.kerberos.service.name", "", NO_KERBEROS),
    ("sasl.kerberos.principal.to.local.rules", "DEFAULT", NO_KERBEROS),
    ("principal.builder.class", "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder", NO_PLUGINS),
    ("create.topic.policy.class.name", "", NO_PLUGINS),
    ("alter.config.policy.class.name", "", NO_PLUGINS),
    ("config.providers*", "", NO_PLUGINS),
    ("client.quota.callback.class", "", NO_PLUGINS),
    ("quota.producer.default", "", NO_QUOTAS),
    ("quota.consumer.default", "", NO_QUOTAS),
    ("queued.max.request.bytes", "-1", "shard.memory.bytes bounds the requests being read"),
    ("ssl.provider", "", NO_PLUGINS),
    ("ssl.secure.random.implementation", "", NO_PLUGINS),
    ("ssl.engine.factory.class", "org.apache.kafka.common.security.ssl.DefaultSslEngineFactory", NO_PLUGINS),
    ("ssl.keymanager.algorithm", "SunX509", NO_PLUGINS),
    ("ssl.trustmanager.algorithm", "PKIX", NO_PLUGINS),
    ("ssl.allow.*", "true", "a reloaded certificate may have other names than the last"),
    ("zookeeper.ssl.protocol", "TLSv1.2", ZOOKEEPER_TLS),
    ("zookeeper.ssl.enabled.protocols", "", ZOOKEEPER_TLS),
    ("zookeeper.ssl.cipher.suites", "", ZOOKEEPER_TLS),
    ("zookeeper.ssl.crl.enable", "false", NO_REVOCATION),
    ("zookeeper.ssl.ocsp.enable", "false", NO_REVOCATION),
    ("metadata.log.dir", "", "the metadata store lives in ZooKeeper or in each of log.dirs"),
    ("cordoned.log.dirs", "", "any of log.dirs may receive new partitions"),
    ("remote.log.storage.system.enable", "false", "tiered storage is not supported"),
    ("transaction.two.phase.commit.enable", "false", "two-phase commit is not supported"),
    ("offsets.topic.compression.codec", "0", "committed offsets are stored uncompressed"),
    ("unstable.*", "false", "unstable APIs and features are not served"),
];

const ZOOKEEPER_TLS: &str = "ZooKeeper is offered TLS 1.2 and 1.3, with every cipher suite";
const NO_REVOCATION: &str = "certificates are not checked for revocation";
const NO_DELEGATION: &str = "delegation tokens are not supported";
const NO_KERBEROS: &str = "Kerberos is not supported";
const NO_PLUGINS: &str = "Java plugins cannot be loaded";
const NO_QUOTAS: &str = "default quotas are set with kafka-configs.sh or AlterClientQuotas";

#[rustfmt::skip]
pub(super) const IGNORED: &[&str] = &[
    // Threads, queues and timers of Kafka's implementation.
    "background.threads", "num.io.threads", "num.network.threads", "num.recovery.threads.per.data.dir",
    "queued.max.requests", "socket.listen.backlog.size", "server.max.startup.time.ms",
    "delete.records.purgatory.purge.interval.requests", "fetch.purgatory.purge.interval.requests",
    "producer.purgatory.purge.interval.requests", "producer.id.expiration.check.interval.ms",
    "max.incremental.fetch.session.cache.slots",
    "log.dir.failure.timeout.ms", "log.flush.start.offset.checkpoint.interval.ms", "log.initial.task.delay.ms",
    "group.coordinator.*", "offsets.commit.timeout.ms", "offsets.load.buffer.size",
    // KRaft, and what ZooKeeper-era files still carry.
    "process.roles", "controller.*", "metadata.*", "internal.metadata.*", "early.start.listeners",
    "broker.heartbeat.interval.ms", "initial.broker.registration.timeout.ms",
    "zookeeper.sync.time.ms", "zookeeper.max.in.flight.requests", "zookeeper.clientCnxnSocket",
    "zookeeper.metadata.migration.*", "broker.id.generation.enable", "reserved.broker.max.id",
    "inter.broker.protocol.version", "log.message.format.version",
    // Between brokers.
    "num.replica.fetchers", "num.replica.alter.log.dirs.threads",
    "replica.fetch.*", "replica.socket.*", "replica.high.watermark.checkpoint.interval.ms",
    "leader.imbalance.per.broker.percentage", "unclean.leader.election.interval.ms",
    "controlled.shutdown.max.retries", "controlled.shutdown.retry.backoff.ms", "request.timeout.ms", "socket.connection.setup.*",
    // Tuning for features that clients are not offered, or that another key would have to turn on.
    "transaction.abort.timed.out.transaction.cleanup.interval.ms", "transaction.remove.expired.transaction.cleanup.interval.ms",
    "transaction.state.log.load.buffer.size", "transaction.partition.verification.enable", "add.partitions.to.txn.*",
    "group.consumer.assignor.offload.enable", "group.consumer.regex.refresh.interval.ms",
    "group.consumer.min.assignment.interval.ms", "group.consumer.max.assignment.interval.ms",
    "group.share.*", "group.streams.*", "share.*", "errors.deadletterqueue.*",
    "log.cleaner.threads", "log.cleaner.io.*", "remote.*", "follower.fetch.last.tiered.offset.enable",
    "quota.window.*", "replication.quota.window.*", "alter.log.dirs.replication.quota.window.*",
    "delegation.token.*",
    // Kerberos's tickets, scopes, and a broker's own logins to others.
    "sasl.kerberos.*", "sasl.oauthbearer.scope*", "sasl.mechanism.*", "sasl.login.*", "sasl.client.callback.handler.class",
    "sasl.oauthbearer.token.endpoint.url", "sasl.oauthbearer.client.credentials.*", "sasl.oauthbearer.assertion.*", "sasl.oauthbearer.jwt.retriever.class",
    // JMX and metrics reporters.
    "metric.reporters", "metrics.*", "kafka.metrics.*", "telemetry.max.bytes",
];

fn matches(pattern: &str, key: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => key.starts_with(prefix),
        None => pattern == key,
    }
}

/// `None` if Kafka has no such key, and `Some(Ok)` if it can be ignored.
pub(super) fn check(key: &str, value: &str) -> Option<Result<(), SettingError>> {
    let Some((_, allowed, reason)) = REFUSED.iter().find(|row| matches(row.0, key)) else {
        return IGNORED
            .iter()
            .any(|row| matches(row, key))
            .then_some(Ok(()));
    };
    Some(if value.is_empty() || value.eq_ignore_ascii_case(allowed) {
        Ok(())
    } else {
        Err(SettingError::unsupported(key, reason, allowed))
    })
}

pub(super) fn whole_keys() -> impl Iterator<Item = &'static str> {
    let patterns = REFUSED
        .iter()
        .map(|row| row.0)
        .chain(IGNORED.iter().copied());
    patterns.filter(|pattern| !pattern.ends_with('*'))
}
