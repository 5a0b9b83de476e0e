//! Limits on clients' connections.

use std::collections::BTreeMap;
use std::net::{IpAddr, ToSocketAddrs};

use super::ConfigError;
use super::scoped::Scoped;
use super::sources::Sources;
use super::value::list;

/// Of the broker, or of one listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admission {
    pub connections_max: usize,
    /// New connections in a second.
    pub rate_max: u32,
}

impl Admission {
    pub(super) fn read(scoped: &Scoped) -> Admission {
        Admission {
            connections_max: scoped.value("max.connections").int() as usize,
            rate_max: scoped.value("max.connection.creation.rate").int() as u32,
        }
    }
}

/// How many connections one address may have, over all listeners.
#[derive(Clone, Debug)]
pub struct AddressLimits {
    default: usize,
    overrides: BTreeMap<IpAddr, usize>,
}

impl AddressLimits {
    pub fn of(&self, address: IpAddr) -> usize {
        *self.overrides.get(&address).unwrap_or(&self.default)
    }

    /// Resolves host names, once.
    pub(super) fn read(sources: &Sources) -> Result<AddressLimits, ConfigError> {
        const KEY: &str = "max.connections.per.ip.overrides";
        let mut overrides = BTreeMap::new();
        for item in list(&sources.value(KEY).to_string()) {
            let parsed = (item.rsplit_once(':'))
                .and_then(|(host, count)| Some((host.trim(), count.trim().parse().ok()?)));
            let (host, count) = parsed
                .ok_or_else(|| sources.invalid(KEY, "expected HOST:COUNT, such as 10.0.0.7:200"))?;
            let addresses = (host.trim_matches(['[', ']']), 0).to_socket_addrs();
            let addresses = addresses
                .map_err(|error| sources.invalid(KEY, format!("cannot resolve {host}: {error}")))?;
            overrides.extend(addresses.map(|address| (address.ip().to_canonical(), count)));
        }
        let default = sources.value("max.connections.per.ip").int() as usize;
        if default == 0 && overrides.is_empty() {
            let reason = format!("nobody could connect; name those who may in {KEY}");
            return Err(sources.invalid("max.connections.per.ip", reason));
        }
        Ok(AddressLimits { default, overrides })
    }
}
