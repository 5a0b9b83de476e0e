//! The settings for watching a broker: its HTTP listener, and its own log.

use tracing::Level;

use super::listeners::parse_address;
use super::sources::Sources;
use super::value::list;
use super::{ConfigError, Endpoint};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdminConfig {
    /// `None` if it is switched off.
    pub listener: Option<Endpoint>,
    /// Nobody asked for that address, so another port will do if it is taken.
    pub is_default: bool,
    /// Names by which it may be addressed, in lower case. The advertised ones come on top.
    pub hosts: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoggingConfig {
    pub is_json: bool,
    pub level: Level,
}

pub(super) fn read(sources: &Sources) -> Result<AdminConfig, ConfigError> {
    let mut listener = match sources.value("admin.listener").to_string().as_str() {
        "" => None,
        address => Some(parse_address(address).ok_or_else(|| {
            let reason = "expected HOST:PORT, such as 127.0.0.1:9644, or nothing to switch it off";
            sources.invalid("admin.listener", reason)
        })?),
    };
    let machine = nix::unistd::gethostname().map_err(ConfigError::Host)?;
    let mut hosts = vec!["localhost".into(), machine.to_string_lossy().into_owned()];
    if let Some(Endpoint { host, .. }) = &mut listener {
        if host.is_empty() {
            *host = "0.0.0.0".into();
        }
        hosts.push(host.clone());
    }
    for host in list(&sources.value("admin.allowed.hosts").to_string()) {
        let endpoint = parse_address(&format!("{host}:0")).ok_or_else(|| {
            let reason = "expected host names, with no scheme, port or wildcard";
            sources.invalid("admin.allowed.hosts", reason)
        })?;
        hosts.push(endpoint.host);
    }
    hosts.iter_mut().for_each(|it| it.make_ascii_lowercase());
    Ok(AdminConfig {
        listener,
        is_default: sources.given("admin.listener").is_none(),
        hosts,
    })
}

pub(super) fn read_logging(sources: &Sources) -> LoggingConfig {
    let level = sources.value("logging.level").to_string().parse();
    LoggingConfig {
        is_json: sources.value("logging.format").to_string() == "json",
        level: level.expect("the table lists only levels"),
    }
}
