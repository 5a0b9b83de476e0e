//! The settings that only a member of a cluster has.

use std::sync::Arc;
use std::time::Duration;

use super::listeners::{is_wildcard, parse_address, refuse_tls_for_controllers};
use super::sources::Sources;
use super::table;
use super::value::list;
use super::{
    ClientAuth, ConfigError, Endpoint, ListenerConfig, SecurityProtocol, TlsConfig, TlsRole,
    ZooKeeperSecurity,
};

/// It is part of every path in a request, and requests have a size limit.
pub const CHROOT_BYTES_MAX: usize = 255;

const ZOOKEEPER_PORT: u16 = 2181;
const REPLICATION_PORT: u16 = 9192;

/// In a cluster these replace the table's defaults, which are a single node's.
pub(super) const DEFAULTS: &[(&str, &str)] = &[
    ("default.replication.factor", "3"),
    ("offsets.topic.replication.factor", "3"),
    ("transaction.state.log.replication.factor", "3"),
    ("transaction.state.log.min.isr", "2"),
    ("min.insync.replicas", "2"),
];

/// These have no effect on a single node, and neither have those about ZooKeeper.
const CLUSTER_KEYS: &[&str] = &[
    "inter.broker.listener.name",
    "security.inter.broker.protocol",
    "replication.listener",
    "advertised.replication.listener",
    "replica.lag.time.max.ms",
    "replica.selector.class",
    "leader.replication.throttled.rate",
    "follower.replication.throttled.rate",
    "auto.leader.rebalance.enable",
    "leader.imbalance.check.interval.seconds",
    "controlled.shutdown.enable",
];

#[derive(Clone, Debug)]
pub struct ClusterConfig {
    /// `HOST:PORT[,HOST:PORT]...[/CHROOT]`
    pub zookeeper_connect: String,
    pub zookeeper_session_timeout: Duration,
    /// How long a start waits for ZooKeeper.
    pub zookeeper_connection_timeout: Duration,
    pub zookeeper_security: ZooKeeperSecurity,
    /// Between brokers, in both directions.
    pub tls: Option<TlsConfig>,
    pub replication_listener: Endpoint,
    /// Where other brokers are told to connect. Port 0 stands for the port that was bound.
    pub advertised_replication: Endpoint,
}

impl ClusterConfig {
    pub fn zookeeper_servers_and_chroot(&self) -> (&str, Option<&str>) {
        split_chroot(&self.zookeeper_connect)
    }

    /// Where other brokers are told to connect, once the listener is bound to `bound_port`.
    pub fn advertised_endpoint(&self, bound_port: u16) -> Endpoint {
        super::with_port(&self.advertised_replication, bound_port)
    }
}

pub(super) fn read(
    sources: &Sources,
    listeners: &[Arc<ListenerConfig>],
    ignored: &mut Vec<String>,
) -> Result<Option<ClusterConfig>, ConfigError> {
    let model = inter_broker_listener(sources, listeners)?;
    if !sources.is_cluster() {
        let factors = [
            "offsets.topic.replication.factor",
            "transaction.state.log.replication.factor",
        ];
        if let Some(key) = factors.iter().find(|key| sources.value(key).int() > 1) {
            let reason = "a single node holds one replica; set zookeeper.connect, or remove this";
            return Err(sources.invalid(key, reason));
        }
        let is_for_zookeeper = |key: &str| {
            key.starts_with("zookeeper.")
                && key != "zookeeper.connect"
                && table::by_broker_key(key).is_some()
        };
        let given = sources
            .keys()
            .filter(|key| CLUSTER_KEYS.contains(key) || is_for_zookeeper(key));
        ignored.extend(given.map(str::to_owned));
        return Ok(None);
    }
    let ListenerConfig {
        bind: bound,
        advertised: told,
        ..
    } = model.unwrap_or(&listeners[0]);
    let mut listener = endpoint(sources, "replication.listener")?.unwrap_or(Endpoint {
        host: bound.host.clone(),
        port: REPLICATION_PORT,
    });
    if listener.host.is_empty() {
        listener.host = "0.0.0.0".into();
    }
    let advertised = match endpoint(sources, "advertised.replication.listener")? {
        Some(given) if given.host.is_empty() || is_wildcard(&given) => {
            let reason = "it needs a host that the other brokers can reach";
            return Err(sources.invalid("advertised.replication.listener", reason));
        }
        Some(given) => given,
        None if is_wildcard(&listener) => Endpoint {
            host: told.host.clone(),
            port: listener.port,
        },
        None => listener.clone(),
    };
    let tls = model.and_then(|it| it.tls.clone()).map(|tls| TlsConfig {
        role: TlsRole::Peer {
            host: advertised.host.clone(),
        },
        client_auth: ClientAuth::Required,
        ..tls
    });
    if tls.is_none() {
        refuse_tls_for_controllers(sources)?;
    }
    if tls.as_ref().is_some_and(|tls| tls.truststore.is_none()) {
        let reason =
            "brokers use TLS between them, and need the issuer of each other's certificates";
        return Err(sources.invalid("ssl.truststore.location", reason));
    }
    let millis = |key| Duration::from_millis(sources.value(key).int() as u64);
    Ok(Some(ClusterConfig {
        zookeeper_connect: parse_connect(&sources.value("zookeeper.connect").to_string())
            .map_err(|reason| sources.invalid("zookeeper.connect", reason))?,
        zookeeper_session_timeout: millis("zookeeper.session.timeout.ms"),
        zookeeper_connection_timeout: millis("zookeeper.connection.timeout.ms"),
        zookeeper_security: ZooKeeperSecurity::read(sources)?,
        tls,
        replication_listener: listener,
        advertised_replication: advertised,
    }))
}

/// The listener whose host and protection the replication listener takes on. `None` means plaintext.
fn inter_broker_listener<'a>(
    sources: &Sources,
    listeners: &'a [Arc<ListenerConfig>],
) -> Result<Option<&'a ListenerConfig>, ConfigError> {
    const NAME: &str = "inter.broker.listener.name";
    const PROTOCOL: &str = "security.inter.broker.protocol";
    let given = |key| sources.given(key).filter(|text| !text.is_empty());
    let protocol = given(PROTOCOL).map(SecurityProtocol::parse).transpose();
    let protocol = protocol.map_err(|reason| sources.invalid(PROTOCOL, reason))?;
    let all = listeners.iter().map(|listener| &**listener);
    let named = |name: &str| all.clone().find(|it| it.name.eq_ignore_ascii_case(name));
    match (given(NAME), protocol) {
        (Some(name), _) => match named(name) {
            None => Err(sources.invalid(NAME, "it is not one of the listeners")),
            Some(found) if protocol.is_some_and(|it| it != found.protocol) => {
                let reason = format!("{NAME} names a listener with {}", found.protocol.name());
                Err(sources.invalid(PROTOCOL, reason))
            }
            found => Ok(found),
        },
        (None, Some(protocol)) => {
            let mut candidates = named(protocol.name()).into_iter().chain(all.clone());
            match candidates.find(|it| it.protocol == protocol) {
                None if protocol != SecurityProtocol::Plaintext => {
                    Err(sources.invalid(PROTOCOL, "no listener has that protocol"))
                }
                found => Ok(found),
            }
        }
        // Where every client has to use TLS, so do the brokers.
        (None, None) => Ok((all.clone().find(|it| it.tls.is_none())).or(all.clone().next())),
    }
}

/// Whether `replica.selector.class` names Kafka's rack-aware selector.
pub(super) fn rack_aware_reads(sources: &Sources) -> Result<bool, ConfigError> {
    const RACK_AWARE: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    match sources.value("replica.selector.class").to_string().as_str() {
        "" => Ok(false),
        RACK_AWARE => Ok(true),
        _ => Err(sources.invalid(
            "replica.selector.class",
            format!("Java plugins cannot be loaded; only {RACK_AWARE} is built in"),
        )),
    }
}

fn endpoint(sources: &Sources, key: &str) -> Result<Option<Endpoint>, ConfigError> {
    let text = sources.value(key).to_string();
    let parse = || {
        parse_address(&text)
            .ok_or_else(|| sources.invalid(key, "expected HOST:PORT, such as 10.0.0.1:9192"))
    };
    (!text.is_empty()).then(parse).transpose()
}

fn split_chroot(text: &str) -> (&str, Option<&str>) {
    let (servers, chroot) = text.split_at(text.find('/').unwrap_or(text.len()));
    (servers, Some(chroot).filter(|chroot| chroot.len() > 1))
}

/// Gives every server a port, and drops the spaces.
fn parse_connect(text: &str) -> Result<String, String> {
    const FORM: &str = "expected HOST:PORT[,HOST:PORT]...[/CHROOT], such as zk1:2181,zk2:2181/prod";
    let (servers, chroot) = split_chroot(text);
    let server = |item: &str| {
        let parsed = parse_address(item);
        let parsed = parsed.or_else(|| parse_address(&format!("{item}:{ZOOKEEPER_PORT}")))?;
        (!parsed.host.is_empty() && parsed.port != 0).then(|| parsed.to_string())
    };
    let servers: Option<Vec<String>> = list(servers).map(server).collect();
    let servers = servers.filter(|servers| !servers.is_empty()).ok_or(FORM)?;
    let chroot = chroot.unwrap_or_default();
    let is_plain = |name: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        !matches!(name, "" | "." | "..") && name.chars().all(is_allowed)
    };
    if chroot.len() > CHROOT_BYTES_MAX || !chroot.split('/').skip(1).all(is_plain) {
        return Err(format!(
            "the chroot comes once, after the last server, and is at most {CHROOT_BYTES_MAX} bytes \
             of names made of ASCII letters, digits, '.', '_' and '-', with no '/' at the end"
        ));
    }
    Ok(servers.join(",") + chroot)
}
