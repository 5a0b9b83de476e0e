//! The listeners for clients: their names, protocols and addresses.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use super::limits::Admission;
use super::sasl::{self, ListenerSasl};
use super::scoped::split_listener_key;
use super::sources::Sources;
use super::value::list;
use super::{ConfigError, Endpoint, TlsConfig, tls};

const HOST_BYTES_MAX: usize = 255;
const NAME_BYTES_MAX: usize = 64;
/// Each is in every broker's registration.
const LISTENERS_MAX: usize = 64;
const MAP: &str = "listener.security.protocol.map";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SecurityProtocol {
    #[default]
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl SecurityProtocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plaintext => "PLAINTEXT",
            Self::Ssl => "SSL",
            Self::SaslPlaintext => "SASL_PLAINTEXT",
            Self::SaslSsl => "SASL_SSL",
        }
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }

    pub(super) fn parse(name: &str) -> Result<SecurityProtocol, String> {
        let all = [
            Self::Plaintext,
            Self::Ssl,
            Self::SaslPlaintext,
            Self::SaslSsl,
        ];
        let found = all.iter().find(|it| it.name().eq_ignore_ascii_case(name));
        let names = || all.map(Self::name).join(", ");
        (found.copied()).ok_or_else(|| format!("the protocols are {}", names()))
    }
}

#[derive(Clone, Debug)]
pub struct ListenerConfig {
    /// In upper case.
    pub name: Arc<str>,
    pub protocol: SecurityProtocol,
    pub sasl: Option<ListenerSasl>,
    pub bind: Endpoint,
    /// Where clients are told to connect. Port 0 stands for the port that was bound.
    pub advertised: Endpoint,
    pub tls: Option<TlsConfig>,
    /// The broker's own limits apply as well.
    pub admission: Admission,
}

impl ListenerConfig {
    /// Where clients are told to connect, once the listener is bound to `bound_port`.
    pub fn advertised_endpoint(&self, bound_port: u16) -> Endpoint {
        super::with_port(&self.advertised, bound_port)
    }
}

pub(super) fn is_wildcard(endpoint: &Endpoint) -> bool {
    (endpoint.host.parse::<IpAddr>()).is_ok_and(|ip| ip.is_unspecified())
}

/// Never empty.
pub(super) fn read(
    sources: &Sources,
    ignored: &mut Vec<String>,
) -> Result<Vec<Arc<ListenerConfig>>, ConfigError> {
    let bound = endpoints(sources, "listeners", ignored)?;
    let told = endpoints(sources, "advertised.listeners", ignored)?;
    if bound.is_empty() {
        return Err(sources.invalid("listeners", "there is no listener for clients"));
    }
    if let Some((name, _)) = told.iter().find(|(name, _)| find(&bound, name).is_none()) {
        let reason = format!("{name} is not one of the listeners");
        return Err(sources.invalid("advertised.listeners", reason));
    }
    for (place, (name, endpoint)) in bound.iter().enumerate() {
        if endpoint.port != 0 && bound[..place].iter().any(|(_, other)| other == endpoint) {
            let reason = format!("{name} has the address of another listener");
            return Err(sources.invalid("listeners", reason));
        }
    }
    check_prefixed_keys(sources, &bound, ignored)?;
    let read = |(name, bind): &Named| listener(sources, name, bind.clone(), find(&told, name));
    let listeners = bound.iter().map(|it| read(it).map(Arc::new));
    let listeners: Vec<_> = listeners.collect::<Result<_, _>>()?;
    tls::check_used(sources, &listeners)?;
    Ok(listeners)
}

type Named = (String, Endpoint);

fn find<'a>(endpoints: &'a [Named], name: &str) -> Option<&'a Endpoint> {
    let found = endpoints.iter().find(|(other, _)| other == name);
    found.map(|(_, endpoint)| endpoint)
}

/// As in Kafka, an empty host binds every interface and advertises the machine's name.
fn listener(
    sources: &Sources,
    name: &str,
    mut bind: Endpoint,
    told: Option<&Endpoint>,
) -> Result<ListenerConfig, ConfigError> {
    let protocol = protocol_of(sources, name)?;
    let scoped = sources.of_listener(name);
    let sasl = protocol
        .has_sasl()
        .then(|| sasl::of_listener(&scoped, name));

    let tls = TlsConfig::of_listener(&scoped, name, protocol)?;
    let mut advertised = told.unwrap_or(&bind).clone();
    if is_wildcard(&advertised) {
        let reason = format!(
            "clients cannot connect to {}; set advertised.listeners to an address that they can reach",
            advertised.host
        );
        return Err(sources.invalid(told.map_or("listeners", |_| "advertised.listeners"), reason));
    }
    if advertised.host.is_empty() {
        let host = nix::unistd::gethostname().map_err(ConfigError::Host)?;
        advertised.host = host.to_string_lossy().into_owned();
    }
    if bind.host.is_empty() {
        bind.host = "0.0.0.0".into();
    }
    Ok(ListenerConfig {
        name: name.into(),
        protocol,
        sasl: sasl.transpose()?,
        bind,
        advertised,
        tls,
        admission: Admission::read(&scoped.own()),
    })
}

fn controllers_listeners(sources: &Sources) -> impl Iterator<Item = &str> {
    list(
        sources
            .given("controller.listener.names")
            .unwrap_or("CONTROLLER"),
    )
}

fn is_for_controllers(sources: &Sources, name: &str) -> bool {
    controllers_listeners(sources).any(|other| other.eq_ignore_ascii_case(name))
}

/// For a cluster without TLS between brokers, where the controller's traffic has none either.
pub(super) fn refuse_tls_for_controllers(sources: &Sources) -> Result<(), ConfigError> {
    let has_tls = |name: &&str| protocol_of(sources, name).is_ok_and(SecurityProtocol::has_tls);
    let Some(name) = controllers_listeners(sources).find(has_tls) else {
        return Ok(());
    };
    let reason = format!(
        "{name} has TLS, but the controller uses replication.listener, which has none; set \
         inter.broker.listener.name to a listener with TLS"
    );
    Err(sources.invalid(MAP, reason))
}

/// Without those of KRaft's controllers.
fn endpoints(
    sources: &Sources,
    key: &str,
    ignored: &mut Vec<String>,
) -> Result<Vec<Named>, ConfigError> {
    let mut found = Vec::new();
    for item in list(&sources.value(key).to_string()) {
        let (name, endpoint) = parse(item).ok_or_else(|| {
            sources.invalid(
                key,
                "expected NAME://HOST:PORT, such as PLAINTEXT://127.0.0.1:9092",
            )
        })?;
        if is_for_controllers(sources, &name) {
            ignored.push(format!("{key} ({name})"));
        } else if find(&found, &name).is_some() {
            return Err(sources.invalid(key, format!("two listeners are named {name}")));
        } else if found.len() == LISTENERS_MAX {
            return Err(sources.invalid(key, format!("more than {LISTENERS_MAX} listeners")));
        } else {
            found.push((name, endpoint));
        }
    }
    Ok(found)
}

/// A listener that the map leaves out has to be named after its protocol.
fn protocol_of(sources: &Sources, name: &str) -> Result<SecurityProtocol, ConfigError> {
    let mut found = None;
    for pair in list(&sources.value(MAP).to_string()) {
        let form = || sources.invalid(MAP, "expected NAME:PROTOCOL, such as INTERNAL:SSL");
        let (listener, protocol) = pair.split_once(':').ok_or_else(form)?;
        let protocol = SecurityProtocol::parse(protocol.trim());
        let protocol = protocol.map_err(|reason| sources.invalid(MAP, reason))?;
        if listener.trim().eq_ignore_ascii_case(name) && found.replace(protocol).is_some() {
            return Err(sources.invalid(MAP, format!("it names {name} twice")));
        }
    }
    found.or(SecurityProtocol::parse(name).ok()).ok_or_else(|| {
        let reason = format!("{MAP} gives no known protocol for listener {name}");
        sources.invalid("listeners", reason)
    })
}

/// Kafka passes over a key for a listener that it lacks, which can leave another one unprotected.
fn check_prefixed_keys(
    sources: &Sources,
    listeners: &[Named],
    ignored: &mut Vec<String>,
) -> Result<(), ConfigError> {
    for key in sources.keys() {
        let Some((scope, general)) = split_listener_key(key) else {
            continue;
        };
        let takes_mechanism = general.starts_with("sasl.") || general.contains("reauth");
        let split = scope.split_once('.').filter(|_| takes_mechanism);
        let name = split.map_or(scope, |(name, _)| name);
        if is_for_controllers(sources, name) {
            ignored.push(key.to_owned());
        } else if scope != scope.to_ascii_lowercase() {
            return Err(sources.refuse(key, "the names in it must be in lower case"));
        } else if find(listeners, &name.to_ascii_uppercase()).is_none() {
            return Err(sources.refuse(key, &format!("no listener is named {name}")));
        } else if !protocol_of(sources, &name.to_ascii_uppercase())?.has_tls() {
            tls::refuse_unused(sources, key, "that listener does not use TLS")?;
        }
    }
    Ok(())
}

fn parse(item: &str) -> Option<(String, Endpoint)> {
    let (name, address) = item.split_once("://")?;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_name = (1..=NAME_BYTES_MAX).contains(&name.len()) && name.bytes().all(is_plain);
    let endpoint = parse_address(address).filter(|_| is_name)?;
    Some((name.to_ascii_uppercase(), endpoint))
}

/// `HOST:PORT`, where the host may be empty.
pub(super) fn parse_address(address: &str) -> Option<Endpoint> {
    let (host, port) = address.rsplit_once(':')?;
    let host = host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'))
        .unwrap_or(host);
    let is_name = host
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    if host.len() > HOST_BYTES_MAX || !(is_name || host.parse::<Ipv6Addr>().is_ok()) {
        return None;
    }
    Some(Endpoint {
        host: host.to_owned(),
        port: port.parse().ok()?,
    })
}
