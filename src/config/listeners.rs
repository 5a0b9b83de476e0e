//! Picks the one client listener out of `listeners` and `advertised.listeners`.

use std::net::{IpAddr, Ipv6Addr};

use super::sources::Sources;
use super::value::list;
use super::{ConfigError, Endpoint};

const HOST_BYTES_MAX: usize = 255;

pub(super) fn is_wildcard(endpoint: &Endpoint) -> bool {
    (endpoint.host.parse::<IpAddr>()).is_ok_and(|ip| ip.is_unspecified())
}

/// The endpoint to bind, and the one to tell clients if it is another. As in Kafka, an empty
/// host binds every interface and advertises the machine's name.
pub(super) fn read(
    sources: &Sources,
    ignored: &mut Vec<String>,
) -> Result<(Endpoint, Option<Endpoint>), ConfigError> {
    let Some((name, mut listener)) = client_listener(sources, "listeners", ignored)? else {
        return Err(sources.invalid("listeners", "there is no listener for clients"));
    };
    let (key, mut advertised) = match client_listener(sources, "advertised.listeners", ignored)? {
        Some((other, _)) if other != name => {
            let reason = format!("{other} is not one of the listeners");
            return Err(sources.invalid("advertised.listeners", reason));
        }
        Some((_, advertised)) => ("advertised.listeners", advertised),
        None => ("listeners", listener.clone()),
    };
    if is_wildcard(&advertised) {
        let reason = format!(
            "clients cannot connect to {}; set advertised.listeners to an address that they can reach",
            advertised.host
        );
        return Err(sources.invalid(key, reason));
    }
    if advertised.host.is_empty() {
        let host = nix::unistd::gethostname().map_err(ConfigError::Host)?;
        advertised.host = host.to_string_lossy().into_owned();
    }
    if listener.host.is_empty() {
        listener.host = "0.0.0.0".into();
    }
    let advertised = (advertised != listener).then_some(advertised);
    Ok((listener, advertised))
}

fn client_listener(
    sources: &Sources,
    key: &str,
    ignored: &mut Vec<String>,
) -> Result<Option<(String, Endpoint)>, ConfigError> {
    let controllers = sources
        .given("controller.listener.names")
        .unwrap_or("CONTROLLER");
    let mut found = None;
    for item in list(&sources.value(key).to_string()) {
        let (name, endpoint) = parse(item).ok_or_else(|| {
            sources.invalid(
                key,
                "expected NAME://HOST:PORT, such as PLAINTEXT://127.0.0.1:9092",
            )
        })?;
        if list(controllers).any(|controller| controller.eq_ignore_ascii_case(&name)) {
            ignored.push(format!("{key} ({name})"));
            continue;
        }
        check_plaintext(sources, &name).map_err(|reason| sources.invalid(key, reason))?;
        if found.replace((name, endpoint)).is_some() {
            return Err(sources.invalid(key, "only one listener for clients is supported"));
        }
    }
    Ok(found)
}

fn check_plaintext(sources: &Sources, name: &str) -> Result<(), String> {
    let map = sources.value("listener.security.protocol.map").to_string();
    let mapped = list(&map)
        .filter_map(|pair| pair.split_once(':'))
        .filter(|(listener, _)| listener.trim().eq_ignore_ascii_case(name))
        .last();
    let protocol = mapped.map_or(name, |(_, protocol)| protocol.trim());
    match protocol.to_ascii_uppercase().as_str() {
        "PLAINTEXT" => Ok(()),
        "SSL" | "SASL_SSL" | "SASL_PLAINTEXT" => Err(format!(
            "listener {name} uses {protocol}, but TLS and SASL are not supported"
        )),
        _ => Err(format!(
            "listener.security.protocol.map gives no known protocol for listener {name}"
        )),
    }
}

fn parse(item: &str) -> Option<(String, Endpoint)> {
    let (name, address) = item.split_once("://")?;
    let endpoint = parse_address(address).filter(|_| !name.is_empty())?;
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
