//! Who is asking. A caller has to show what the strictest Kafka listener demands. Every request
//! brings its own credentials, so there are no sessions or cookies.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use uuid::Uuid;
use zeroize::Zeroizing;

use super::Shards;
use super::failure::Failure;
use super::server::Peer;
use crate::access::Caller;
use crate::api::{self, LoggedIn, Presented};
use crate::config::{ClientAuth, Config, ListenerConfig, Offer, StoreSource};
use crate::metadata::Principal;

/// How long credentials count without another check, and so how long they outlast their user.
const TRUST: Duration = Duration::from_secs(60);
const TRUSTED_MAX: usize = 1024;
/// A failed check is slow on purpose, so this also bounds the rate of guesses.
const CHECKS_MAX: usize = 2;

fn needs_certificate(listener: &ListenerConfig) -> bool {
    (listener.tls.as_ref()).is_some_and(|tls| tls.client_auth == ClientAuth::Required)
}

/// The first of those that demand the most.
fn strictest(config: &Config) -> (usize, &ListenerConfig) {
    let listeners = config.listeners.iter().map(|it| &**it).enumerate();
    let demands = |(_, it): &(usize, &ListenerConfig)| {
        (
            it.protocol.has_sasl(),
            needs_certificate(it),
            it.tls.is_some(),
        )
    };
    let strictest = listeners.rev().max_by_key(demands);
    strictest.expect("there is a listener")
}

/// Those of the listeners that would let the caller get as far as a login. A certificate is checked
/// against the strictest one's truststore, and so opens no listener that has another.
fn offers(config: &Config) -> Arc<[Offer]> {
    fn trust(listener: &ListenerConfig) -> Option<&StoreSource> {
        Some(&listener.tls.as_ref()?.truststore.as_ref()?.source)
    }
    let (_, own) = strictest(config);
    let is_open = |listener: &&Arc<ListenerConfig>| match (trust(listener), trust(own)) {
        _ if !needs_certificate(listener) => true,
        (Some(StoreSource::File(one)), Some(StoreSource::File(other))) => one == other,
        (Some(StoreSource::Inline(one)), Some(StoreSource::Inline(other))) => {
            one.expose() == other.expose()
        }
        (one, other) => one.is_none() && other.is_none(),
    };
    let open = config.listeners.iter().filter(is_open);
    open.flat_map(|it| &it.sasl)
        .flat_map(|sasl| sasl.offers.clone())
        .collect()
}

/// The place of the listener whose TLS settings serve HTTPS: the strictest, if it has any.
pub fn tls_listener(config: &Config) -> Option<usize> {
    let (own, _) = strictest(config);
    let listeners = config.listeners.iter().enumerate();
    let with_tls = listeners.filter(|(_, it)| it.tls.is_some());
    let best = with_tls.min_by_key(|(place, it)| (*place != own, needs_certificate(it)));
    best.map(|(place, _)| place)
}

/// On a cluster that uses TLS, neither a login form nor a record crosses a network without it.
pub fn check_transport(uses_tls: bool, peer: &Peer) -> Result<(), Failure> {
    match uses_tls && !peer.is_encrypted && !peer.address.ip().is_loopback() {
        true => Err(Failure::forbidden("Use https:// on this same port.")),
        false => Ok(()),
    }
}

/// Credentials that have passed a check, by the salted digest of their header.
#[derive(Default)]
struct Trusted(HashMap<[u8; 32], (Principal, Instant)>);

impl Trusted {
    fn get(&self, digest: &[u8; 32], now: Instant) -> Option<Principal> {
        let (principal, until) = self.0.get(digest)?;
        (now < *until).then(|| principal.clone())
    }

    fn add(&mut self, digest: [u8; 32], login: &LoggedIn, now: Instant) {
        self.0.retain(|_, (_, until)| now < *until);
        if self.0.len() < TRUSTED_MAX {
            let until = now + login.lifetime.map_or(TRUST, |left| left.min(TRUST));
            self.0.insert(digest, (login.principal.clone(), until));
        }
    }
}

pub struct Logins {
    config: Arc<Config>,
    offers: Arc<[Offer]>,
    salt: Uuid,
    trusted: RefCell<Trusted>,
    checks: Arc<Semaphore>,
}

impl Logins {
    pub fn new(config: Arc<Config>) -> Logins {
        Logins {
            offers: offers(&config),
            config,
            salt: Uuid::new_v4(),
            trusted: RefCell::default(),
            checks: Semaphore::new(CHECKS_MAX).into(),
        }
    }

    pub async fn caller(
        &self,
        shards: &Shards,
        headers: &HeaderMap,
        peer: &Peer,
    ) -> Result<Caller, Failure> {
        let (_, listener) = strictest(&self.config);
        if needs_certificate(listener) && peer.certificate_name.is_none() {
            return Err(Failure::forbidden(
                "Use https:// on this same port, with a client certificate.",
            ));
        }
        let principal = if listener.protocol.has_sasl() {
            let header = headers.get(AUTHORIZATION);
            let header = header.ok_or_else(|| unauthorized("Log in to see this."))?;
            self.log_in(shards, header.as_bytes(), peer).await?
        } else {
            (peer.certificate_name.as_deref()).map_or_else(Principal::anonymous, Principal::user)
        };
        Ok(peer.caller(principal))
    }

    async fn log_in(
        &self,
        shards: &Shards,
        header: &[u8],
        peer: &Peer,
    ) -> Result<Principal, Failure> {
        let digest = Sha256::new().chain_update(self.salt).chain_update(header);
        let digest: [u8; 32] = digest.finalize().into();
        if let Some(principal) = self.trusted.borrow().get(&digest, Instant::now()) {
            return Ok(principal);
        }
        let refusal = || unauthorized("The user name, password or token is wrong.");
        let presented = parse(header).ok_or_else(refusal)?;
        let (place, address) = (self.checks.clone().acquire_owned().await, peer.address);
        let offers = self.offers.clone();
        let check = shards.on_any(move |node| async move {
            (
                api::check_login(&node, &offers, presented, address).await,
                place,
            )
                .0
        });
        let login = check.await.ok_or_else(refusal)?;
        self.trusted
            .borrow_mut()
            .add(digest, &login, Instant::now());
        Ok(login.principal)
    }
}

fn unauthorized(reason: &str) -> Failure {
    Failure::new(StatusCode::UNAUTHORIZED, reason)
}

fn parse(header: &[u8]) -> Option<Presented> {
    let (scheme, rest) = str::from_utf8(header).ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(Presented::Token(rest.trim().to_owned().into()));
    }
    let pair = Zeroizing::new(STANDARD.decode(rest.trim()).ok()?);
    let (user, password) = str::from_utf8(&pair).ok()?.split_once(':')?;
    (scheme.eq_ignore_ascii_case("basic")).then(|| Presented::Password {
        user: user.to_owned(),
        password: password.to_owned().into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_trusted_for_a_minute_or_until_they_end() {
        let (mut trusted, start) = (Trusted::default(), Instant::now());
        let seconds = Duration::from_secs;
        for (key, lifetime, last) in [(0, None, 59), (1, Some(3600), 59), (2, Some(5), 4)] {
            let login = LoggedIn {
                principal: Principal::user("support"),
                lifetime: lifetime.map(seconds),
            };
            trusted.add([key; 32], &login, start);
            let after = |passed| trusted.get(&[key; 32], start + seconds(passed));
            assert_eq!(
                [after(last), after(last + 1)],
                [Some(login.principal), None]
            );
        }
        assert_eq!(trusted.get(&[3; 32], start), None);
    }

    #[test]
    fn with_tls_in_the_cluster_only_this_host_may_do_without_it() {
        let is_allowed = |uses_tls, address: &str, is_encrypted| {
            let peer = Peer {
                address: address.parse().unwrap(),
                is_encrypted,
                certificate_name: None,
            };
            check_transport(uses_tls, &peer).is_ok()
        };
        assert!(!is_allowed(true, "192.0.2.1:5000", false));
        assert!(is_allowed(true, "192.0.2.1:5000", true));
        assert!(is_allowed(true, "127.0.0.1:5000", false));
        assert!(is_allowed(false, "192.0.2.1:5000", false));
    }
}
