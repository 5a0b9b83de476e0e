//! Keeps pages of other sites from reading, framing or scripting what is served here.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue};

use super::failure::Failure;
use crate::config::Config;

/// With Trusted Types and no policy, the browser refuses to turn any text into markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub fn protect(headers: &mut HeaderMap) {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("x-frame-options", "DENY"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-store"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|it| it.to_str().unwrap_or_default())
}

/// Another site can point its own name at this address, and would then count as the same origin.
/// It cannot do that with an address, or with a name of ours.
pub fn check_host(config: &Config, headers: &HeaderMap) -> Result<(), Failure> {
    let authority = text(headers, HOST.as_str()).and_then(|it| it.parse::<Authority>().ok());
    let host = authority.as_ref().map_or("", Authority::host);
    let host = host.trim_matches(['[', ']']).trim_end_matches('.');
    let advertised = config.listeners.iter().map(|it| &it.advertised.host);
    let mut own = config.admin.hosts.iter().chain(advertised);
    if host.parse::<IpAddr>().is_ok() || own.any(|name| name.eq_ignore_ascii_case(host)) {
        return Ok(());
    }
    Err(Failure::forbidden(
        "This broker does not go by that host name. Use its address, or add the name to admin.allowed.hosts.",
    ))
}

pub fn check_origin(headers: &HeaderMap) -> Result<(), Failure> {
    let is_own = match (
        text(headers, "sec-fetch-site"),
        text(headers, ORIGIN.as_str()),
    ) {
        (Some(site), _) if !matches!(site, "same-origin" | "none") => false,
        (_, Some(origin)) => {
            let authority = origin.split_once("://").map(|(_, authority)| authority);
            authority.is_some() && authority == text(headers, HOST.as_str())
        }
        (_, None) => true,
    };
    (is_own.then_some(())).ok_or_else(|| Failure::forbidden("Other sites may not read this."))
}
