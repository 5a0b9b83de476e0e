//! A Kafka client's properties file, as `--command-config` names it.

use std::path::Path;
use std::time::Duration;

use super::client_sasl::{self, ClientSasl};
use super::listeners::parse_address;
use super::sources::Sources;
use super::value::{SettingError, list};
use super::{ConfigError, SecurityProtocol, TlsConfig, foreign, table, tls};

const KEYS: [&str; 5] = [
    "bootstrap.servers",
    "client.id",
    "default.api.timeout.ms",
    "request.timeout.ms",
    "security.protocol",
];
/// It is sent with every request.
const CLIENT_ID_BYTES_MAX: usize = 1024;

#[derive(Clone, Debug)]
pub struct ClientConfig {
    /// Each is `HOST:PORT`.
    pub bootstrap: Vec<String>,
    pub client_id: String,
    pub protocol: SecurityProtocol,
    pub tls: Option<TlsConfig>,
    pub sasl: Option<ClientSasl>,
    pub request_timeout: Option<Duration>,
    pub api_timeout: Option<Duration>,
}

impl Default for ClientConfig {
    fn default() -> ClientConfig {
        ClientConfig::read(&Sources::default()).expect("the defaults are valid")
    }
}

impl ClientConfig {
    pub fn load(path: &Path) -> Result<ClientConfig, ConfigError> {
        ClientConfig::read(&Sources::read(&[path.to_owned()], &[])?)
    }

    fn read(sources: &Sources) -> Result<ClientConfig, ConfigError> {
        sources.keys().try_for_each(|key| check(sources, key))?;
        let given = |key| sources.given(key).filter(|text| !text.is_empty());
        let protocol = given("security.protocol").map(SecurityProtocol::parse);
        let protocol = protocol.transpose();
        let protocol = protocol.map_err(|reason| sources.invalid("security.protocol", reason))?;
        let protocol = protocol.unwrap_or_default();
        let sasl = client_sasl::read(sources, protocol)?;

        if given("security.protocol").is_none() {
            let reason = "without security.protocol=SSL the connection is not encrypted";
            sources
                .keys()
                .try_for_each(|key| tls::refuse_unused(sources, key, reason))?;
        }
        let tls = protocol
            .has_tls()
            .then(|| TlsConfig::of_client(&sources.unscoped()));
        let client_id = given("client.id").unwrap_or("tailrace");
        if client_id.len() > CLIENT_ID_BYTES_MAX {
            let reason = format!("it is longer than {CLIENT_ID_BYTES_MAX} bytes");
            return Err(sources.refuse("client.id", &reason));
        }
        let server = |item: &str| {
            // Kafka's clients pass over a listener's name.
            let parsed = parse_address(item.rsplit("://").next().unwrap_or(item));
            let parsed = parsed
                .filter(|it| !it.host.is_empty())
                .map(|it| it.to_string());
            parsed.ok_or_else(|| sources.invalid("bootstrap.servers", "expected HOST:PORT"))
        };
        let millis = |key| {
            let parse = |text: &str| match text.parse::<i32>() {
                Ok(ms @ 1..) => Ok(Duration::from_millis(ms as u64)),
                _ => Err(sources.invalid(key, "expected a positive number of milliseconds")),
            };
            given(key).map(parse).transpose()
        };
        let servers = list(given("bootstrap.servers").unwrap_or_default());
        Ok(ClientConfig {
            bootstrap: servers.map(server).collect::<Result<_, _>>()?,
            client_id: client_id.to_owned(),
            protocol,
            tls: tls.transpose()?,
            sasl,
            request_timeout: millis("request.timeout.ms")?,
            api_timeout: millis("default.api.timeout.ms")?,
        })
    }
}

/// The file may be a producer's or a consumer's too, so other keys pass, unless they are about
/// security or look like a slip of the hand.
fn check(sources: &Sources, key: &str) -> Result<(), ConfigError> {
    const SLIPS_MAX: usize = 2;
    let text = sources.given(key).unwrap_or_default();
    let rows = table::SETTINGS.iter().flat_map(|row| row.broker).copied();
    let known = rows.filter(|key| key.starts_with("ssl.")).chain(KEYS);
    let nearest = table::nearest(key, known);
    let is_slip = |near| strsim::levenshtein(&key.to_ascii_lowercase(), near) <= SLIPS_MAX;
    let unknown = || Err(SettingError::unknown(key, nearest));
    let checked = if KEYS.contains(&key) {
        Ok(())
    } else if key.starts_with("ssl.") || key.starts_with("security.") {
        match table::by_broker_key(key) {
            Some(setting) => setting.parse(key, text).map(drop),
            None => foreign::check(key, text).unwrap_or_else(unknown),
        }
    } else if nearest.is_some_and(is_slip) {
        unknown()
    } else {
        Ok(())
    };
    checked.map_err(|error| sources.blame(key, error))
}
