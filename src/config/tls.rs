//! Kafka's `ssl.*` settings, for a listener, a client or the connection to ZooKeeper.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::ALL_CIPHER_SUITES;
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use super::scoped::Scoped;
use super::sources::{Sources, general_key};
use super::value::list;
use super::{ConfigError, ListenerConfig, NameRules, Secret, SecurityProtocol, table};

const CLIENT_AUTH: &str = "ssl.client.auth";
const MAPPING_RULES: &str = "ssl.principal.mapping.rules";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TlsRole {
    Server,
    Client,
    /// Both, between brokers. The others reach this one at `host`.
    Peer {
        host: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

#[derive(Clone, Debug)]
pub struct TlsConfig {
    pub role: TlsRole,
    /// Only a client may lack one.
    pub keystore: Option<StoreConfig>,
    pub key_password: Option<Secret>,
    /// Without one, a client trusts what the system does.
    pub truststore: Option<StoreConfig>,
    pub client_auth: ClientAuth,
    pub name_rules: NameRules,
    /// Whether a server's certificate has to name the host that was dialed.
    pub checks_host: bool,
    pub versions: Vec<&'static SupportedProtocolVersion>,
    /// In order of preference.
    pub cipher_suites: Vec<SupportedCipherSuite>,
}

#[derive(Clone, Debug)]
pub struct StoreConfig {
    /// The setting that names it.
    pub key: String,
    pub source: StoreSource,
    pub password: Option<Secret>,
}

#[derive(Clone, Debug)]
pub enum StoreSource {
    File(PathBuf),
    /// PEM.
    Inline(Secret),
}

impl TlsConfig {
    pub(super) fn of_client(scoped: &Scoped) -> Result<TlsConfig, ConfigError> {
        let newest = scoped.text("ssl.protocol");
        if !["", "TLS", "TLSv1.2", "TLSv1.3"]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(&newest))
        {
            return Err(scoped.invalid("ssl.protocol", "expected TLSv1.2 or TLSv1.3"));
        }
        let mut versions = vec![&TLS13, &TLS12];
        let enabled = scoped.text("ssl.enabled.protocols");
        let has_12 = enabled.is_empty() || enabled.contains("TLSv1.2");
        let has_13 = enabled.is_empty() || enabled.contains("TLSv1.3");
        if !has_12 {
            versions.pop();
        } else if !has_13 || newest.ends_with("1.2") {
            versions.remove(0);
        }
        let identification = scoped.text("ssl.endpoint.identification.algorithm");
        if !(identification.is_empty() || identification.eq_ignore_ascii_case("https")) {
            let reason = "expected https, or nothing to leave the host's name unchecked";
            return Err(scoped.invalid("ssl.endpoint.identification.algorithm", reason));
        }
        Ok(TlsConfig {
            role: TlsRole::Client,
            keystore: store(scoped, "keystore", &["key", "certificate.chain"])?,
            key_password: scoped.secret("ssl.key.password"),
            truststore: store(scoped, "truststore", &["certificates"])?,
            client_auth: ClientAuth::None,
            name_rules: NameRules::parse(&scoped.text(MAPPING_RULES))
                .map_err(|reason| scoped.invalid(MAPPING_RULES, reason))?,
            checks_host: !identification.is_empty(),
            cipher_suites: cipher_suites(scoped, &versions)?,
            versions,
        })
    }

    /// `None` for a protocol without TLS.
    pub(super) fn of_listener(
        scoped: &Scoped,
        name: &str,
        protocol: SecurityProtocol,
    ) -> Result<Option<TlsConfig>, ConfigError> {
        if !protocol.has_tls() {
            return Ok(None);
        }
        // As in Kafka, a listener with SASL asks for certificates only if its own setting says so.
        let auth = if protocol.has_sasl() {
            &scoped.own()
        } else {
            scoped
        };
        let config = TlsConfig {
            role: TlsRole::Server,
            client_auth: match auth.text(CLIENT_AUTH).as_str() {
                "required" => ClientAuth::Required,
                "requested" => ClientAuth::Requested,
                _ => ClientAuth::None,
            },
            ..TlsConfig::of_client(scoped)?
        };
        if config.keystore.is_none() {
            let reason = format!("listener {name} uses TLS, so it needs a key and a certificate");
            return Err(scoped.invalid("ssl.keystore.location", reason));
        }
        if config.client_auth != ClientAuth::None && config.truststore.is_none() {
            let reason = "set ssl.truststore.location to the issuers of clients' certificates";
            return Err(auth.invalid(CLIENT_AUTH, reason));
        }
        Ok(Some(config))
    }
}

/// `parts` are the keys that hold it inline. Whichever form has the narrower scope decides.
fn store(scoped: &Scoped, kind: &str, parts: &[&str]) -> Result<Option<StoreConfig>, ConfigError> {
    let key = |part: &str| format!("ssl.{kind}.{part}");
    let format = scoped.text(&key("type")).to_ascii_uppercase();
    if !["", "JKS", "PKCS12", "PEM"].contains(&format.as_str()) {
        return Err(scoped.invalid(&key("type"), "only PEM and PKCS12 can be read"));
    }
    let (own, location) = (scoped.own(), key("location"));
    let path = scoped.text(&location);
    if path.contains("-----BEGIN") || path.contains("password=") {
        return Err(scoped.invalid(&location, "expected the path of a file"));
    }
    let inline: Vec<Secret> = parts
        .iter()
        .filter_map(|it| scoped.secret(&key(it)))
        .collect();
    let is_inline = match (path.is_empty(), inline.is_empty()) {
        (true, true) => return Ok(None),
        (false, false) if own.is_given(&location) == own.is_given(&key(parts[0])) => {
            let reason = format!("{} is set too; keep one of them", key(parts[0]));
            return Err(scoped.invalid(&location, reason));
        }
        (false, false) => !own.is_given(&location),
        (has_no_path, _) => has_no_path,
    };
    let (key_given, source) = if is_inline {
        let text = inline.iter().map(Secret::expose).collect();
        (key(parts[0]), StoreSource::Inline(Secret::new(text)))
    } else {
        (location, StoreSource::File(path.into()))
    };
    Ok(Some(StoreConfig {
        key: scoped.key(&key_given),
        source,
        password: scoped.secret(&key("password")),
    }))
}

fn cipher_suites(
    scoped: &Scoped,
    versions: &[&SupportedProtocolVersion],
) -> Result<Vec<SupportedCipherSuite>, ConfigError> {
    const KEY: &str = "ssl.cipher.suites";
    let name_of = |it: &SupportedCipherSuite| format!("{:?}", it.suite()).replace("TLS13_", "TLS_");
    let mut suites = Vec::new();
    for name in list(&scoped.text(KEY)) {
        let Some(suite) = ALL_CIPHER_SUITES.iter().find(|it| name_of(it) == name) else {
            let known: Vec<String> = ALL_CIPHER_SUITES.iter().map(name_of).collect();
            return Err(scoped.invalid(KEY, format!("{name} is not one of {}", known.join(", "))));
        };
        suites.push(*suite);
    }
    if suites.is_empty() {
        suites = ALL_CIPHER_SUITES.to_vec();
        // The fastest comes first.
        suites.sort_by_key(|suite| !name_of(suite).contains("AES_128"));
    }
    suites.retain(|suite| versions.contains(&suite.version()));
    if suites.is_empty() {
        return Err(scoped.invalid(KEY, "none of them goes with ssl.enabled.protocols"));
    }
    Ok(suites)
}

/// Refuses the keys without a prefix that none of the listeners would honour.
pub(super) fn check_used(
    sources: &Sources,
    listeners: &[Arc<ListenerConfig>],
) -> Result<(), ConfigError> {
    if !listeners.iter().any(|it| it.protocol.has_tls()) {
        let mut keys = sources.keys().filter(|key| key.starts_with("ssl."));
        return keys
            .try_for_each(|key| refuse_unused(sources, key, "no listener uses SSL or SASL_SSL"));
    }
    let asks = |it: &TlsConfig| it.client_auth != ClientAuth::None;
    if !(listeners.iter())
        .any(|it| it.protocol == SecurityProtocol::Ssl || it.tls.as_ref().is_some_and(asks))
    {
        let reason = "a SASL_SSL listener follows only listener.name.NAME.ssl.client.auth";
        refuse_unused(sources, CLIENT_AUTH, reason)?;
    }
    Ok(())
}

/// Refuses the given key if it is an `ssl.*` setting that asks for something, as `reason` says
/// that nothing would honour it.
pub(super) fn refuse_unused(sources: &Sources, key: &str, reason: &str) -> Result<(), ConfigError> {
    let general = general_key(key);
    let general = general.strip_prefix("zookeeper.").unwrap_or(&general);
    let row = table::by_broker_key(general).filter(|_| general.starts_with("ssl."));
    let text = sources.given(key).unwrap_or_default();
    match row {
        Some(row) if !text.is_empty() && !text.eq_ignore_ascii_case(row.default) => {
            Err(sources.refuse(key, reason))
        }
        _ => Ok(()),
    }
}
