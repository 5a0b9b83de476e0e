//! How clients log in to the SASL listeners.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::jaas::{self, OAUTH_MODULE, Options, PLAIN_MODULE, SCRAM_MODULE};
use super::location::{Location, read_file};
use super::scoped::{Scoped, split_listener_key};
use super::sources::{Sources, general_key};
use super::value::list;
use super::{ConfigError, ListenerConfig, Secret, table};
use crate::metadata::{CLIENT_NAME_BYTES_MAX, ScramMechanism};

pub const PLAIN: &str = "PLAIN";
pub const OAUTHBEARER: &str = "OAUTHBEARER";

pub(super) const JAAS: &str = "sasl.jaas.config";
pub(super) const MECHANISMS: &str =
    "the mechanisms are PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER";
const ENABLED: &str = "sasl.enabled.mechanisms";
const HANDLER: &str = "sasl.server.callback.handler.class";
const JWKS_URL: &str = "sasl.oauthbearer.jwks.endpoint.url";
const INITIAL_USER: &str = "sasl.scram.initial.user";
pub(super) const INITIAL_PASSWORD: &str = "sasl.scram.initial.password.file";

/// Kafka's own classes that do what this broker does, below `org.apache.kafka.common.security`.
const HANDLERS: [&str; 4] = [
    "oauthbearer.OAuthBearerValidatorCallbackHandler",
    "oauthbearer.secured.OAuthBearerValidatorCallbackHandler",
    "plain.internals.PlainServerCallbackHandler",
    "scram.internals.ScramServerCallbackHandler",
];

#[derive(Clone, Debug)]
pub struct SaslConfig {
    /// Those of all listeners.
    pub offers: Vec<Offer>,
    pub initial_user: Option<(String, Secret)>,
    pub failure_delay: Duration,
}

impl SaslConfig {
    pub fn is_enabled(&self) -> bool {
        !self.offers.is_empty()
    }
}

#[derive(Clone, Debug)]
pub struct ListenerSasl {
    /// Never empty.
    pub offers: Vec<Offer>,
    /// Of a frame that comes before a login, and of a SASL message.
    pub frame_bytes_max: usize,
}

/// A mechanism as one listener has it.
#[derive(Clone, Debug)]
pub struct Offer {
    pub mechanism: Mechanism,
    pub session_max: Option<Duration>,
}

#[derive(Clone, Debug)]
pub enum Mechanism {
    /// Passwords by user.
    Plain(Arc<BTreeMap<String, Secret>>),
    Scram(ScramMechanism),
    OAuthBearer(Arc<TokenRules>),
}

impl Mechanism {
    pub fn name(&self) -> &'static str {
        match self {
            Mechanism::Plain(_) => PLAIN,
            Mechanism::Scram(mechanism) => mechanism.name(),
            Mechanism::OAuthBearer(_) => OAUTHBEARER,
        }
    }

    fn module(&self) -> &'static str {
        match self {
            Mechanism::Plain(_) => PLAIN_MODULE,
            Mechanism::Scram(_) => SCRAM_MODULE,
            Mechanism::OAuthBearer(_) => OAUTH_MODULE,
        }
    }
}

#[derive(Clone, Debug)]
pub struct TokenRules {
    pub keys: KeysConfig,
    pub issuer: Option<String>,
    pub audiences: Vec<String>,
    pub subject_claim: String,
    pub clock_skew: Duration,
}

/// Where an issuer's keys are, and how they are kept fresh.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeysConfig {
    pub location: Location,
    pub refresh: Duration,
    pub backoff: Duration,
    pub backoff_max: Duration,
}

fn millis(scoped: &Scoped<'_>, key: &str) -> Duration {
    Duration::from_millis(scoped.value(key).int() as u64).min(super::DURATION_MAX)
}

pub(super) fn read(
    sources: &Sources,
    listeners: &[Arc<ListenerConfig>],
    ignored: &mut Vec<String>,
) -> Result<SaslConfig, ConfigError> {
    let offers = listeners
        .iter()
        .filter_map(|listener| listener.sasl.as_ref());
    let offers: Vec<Offer> = offers.flat_map(|sasl| sasl.offers.clone()).collect();
    for key in sources.keys() {
        check_scope(sources, listeners, key)?;
        check_used(sources, listeners, key)?;
        if offers.is_empty() && key.starts_with("sasl.") && !ignored.iter().any(|it| it == key) {
            ignored.push(key.to_owned());
        }
    }
    let has_scram = (offers.iter()).any(|offer| matches!(offer.mechanism, Mechanism::Scram(_)));
    let initial_user = initial_user(sources)?;
    if initial_user.is_some() && !has_scram {
        return Err(sources.refuse(INITIAL_USER, "no SASL listener has a SCRAM mechanism"));
    }
    let delay = millis(
        &sources.unscoped(),
        "connection.failed.authentication.delay.ms",
    );
    Ok(SaslConfig {
        offers,
        initial_user,
        failure_delay: delay,
    })
}

fn is_about_logins(key: &str) -> bool {
    key.starts_with("sasl.") || key == "connections.max.reauth.ms"
}

/// A key for a listener or a mechanism that takes no login would promise what is not done.
fn check_scope(
    sources: &Sources,
    listeners: &[Arc<ListenerConfig>],
    key: &str,
) -> Result<(), ConfigError> {
    let Some((scope, general)) = split_listener_key(key).filter(|it| is_about_logins(it.1)) else {
        return Ok(());
    };
    let (name, mechanism) = scope.split_once('.').unwrap_or((scope, ""));
    let Some(listener) = (listeners.iter()).find(|it| it.name.eq_ignore_ascii_case(name)) else {
        return Ok(());
    };
    let is_named = |offer: &Offer| offer.mechanism.name().eq_ignore_ascii_case(mechanism);
    let reason = match &listener.sasl {
        None => format!("listener {} does not use SASL", listener.name),
        Some(_) if [INITIAL_USER, INITIAL_PASSWORD].contains(&general) => {
            "SCRAM users are the same on all listeners, so it takes no prefix".to_owned()
        }
        Some(_) if mechanism.is_empty() => return Ok(()),
        Some(_) if [ENABLED, "sasl.server.max.receive.size"].contains(&general) => {
            "it applies to a whole listener, and not to one mechanism".to_owned()
        }
        Some(sasl) if sasl.offers.iter().any(is_named) => return Ok(()),
        Some(_) => format!("{ENABLED} of listener {} lacks {mechanism}", listener.name),
    };
    Err(sources.refuse(key, &reason))
}

/// Refuses a key that asks for something, if none of the mechanisms that it covers would read it.
fn check_used(
    sources: &Sources,
    listeners: &[Arc<ListenerConfig>],
    key: &str,
) -> Result<(), ConfigError> {
    let (general, text) = (general_key(key), sources.given(key).unwrap_or_default());
    let row = table::by_broker_key(&general).filter(|_| is_about_logins(&general));
    if text.is_empty() || row.is_none_or(|row| text == row.default && general != ENABLED) {
        return Ok(());
    }
    let scope = split_listener_key(key).map_or("", |(scope, _)| scope);
    let (listener, mechanism) = scope.split_once('.').unwrap_or((scope, ""));
    let covers = |part: &str, name: &str| part.is_empty() || part.eq_ignore_ascii_case(name);
    let listeners = listeners.iter().filter(|it| covers(listener, &it.name));
    let offers = listeners.flat_map(|it| &it.sasl).flat_map(|it| &it.offers);
    let mechanisms = offers.map(|offer| &offer.mechanism);
    let covered = Vec::from_iter(mechanisms.filter(|it| covers(mechanism, it.name())));
    let has = |name| covered.iter().any(|it| it.name() == name);
    let has_users = text.contains(PLAIN_MODULE) && text.contains("user_");
    let reason = match general.as_str() {
        // The listener is that of KRaft's controllers.
        _ if covered.is_empty() && !scope.is_empty() => return Ok(()),
        _ if covered.is_empty() => "no listener uses SASL_SSL or SASL_PLAINTEXT",
        JAAS if has_users && !has(PLAIN) => "it has users, and sasl.enabled.mechanisms lacks PLAIN",
        JAAS if !covered.iter().any(|it| text.contains(it.module())) => {
            "it names the login module of none of sasl.enabled.mechanisms"
        }
        key if key.starts_with("sasl.oauthbearer.") && !has(OAUTHBEARER) => {
            "OAUTHBEARER is not enabled where it applies"
        }
        _ => return Ok(()),
    };
    Err(sources.refuse(key, reason))
}

fn initial_user(sources: &Sources) -> Result<Option<(String, Secret)>, ConfigError> {
    let [name, file] = [INITIAL_USER, INITIAL_PASSWORD].map(|key| sources.value(key).to_string());
    if name.is_empty() && file.is_empty() {
        return Ok(None);
    }
    if !(1..=CLIENT_NAME_BYTES_MAX).contains(&name.len()) {
        let reason = format!("a user's name has from 1 to {CLIENT_NAME_BYTES_MAX} bytes");
        return Err(sources.invalid(INITIAL_USER, reason));
    }
    let invalid = |reason: String| sources.invalid(INITIAL_PASSWORD, reason);
    if file.is_empty() {
        return Err(invalid(format!(
            "{INITIAL_USER} needs a file with its password"
        )));
    }
    let password = read_file(Path::new(&file)).map_err(invalid)?;
    if password.expose().lines().count() != 1 {
        return Err(invalid("it must hold the password, on one line".into()));
    }
    Ok(Some((name, password)))
}

pub(super) fn of_listener(scoped: &Scoped<'_>, name: &str) -> Result<ListenerSasl, ConfigError> {
    let mut offers: Vec<Offer> = Vec::new();
    for wanted in list(&scoped.text(ENABLED).to_ascii_uppercase()) {
        let own = scoped.of_mechanism(wanted);
        let mechanism = match (wanted, ScramMechanism::from_name(wanted)) {
            (PLAIN, _) => plain(&own, name)?,
            (OAUTHBEARER, _) => Mechanism::OAuthBearer(token_rules(&own)?.into()),
            (_, Some(scram)) => options(&own, SCRAM_MODULE).map(|_| Mechanism::Scram(scram))?,
            (_, None) => return Err(scoped.invalid(ENABLED, MECHANISMS)),
        };
        let handler = own.text(HANDLER);
        let class = handler.strip_prefix("org.apache.kafka.common.security.");
        if !handler.is_empty() && !class.is_some_and(|class| HANDLERS.contains(&class)) {
            return Err(own.invalid(HANDLER, "Java plugins cannot be loaded"));
        }
        let session_max = millis(&own, "connections.max.reauth.ms");
        offers.retain(|offer| offer.mechanism.name() != wanted);
        offers.push(Offer {
            mechanism,
            session_max: Some(session_max).filter(|time| !time.is_zero()),
        });
    }
    if offers.is_empty() {
        return Err(scoped.invalid(ENABLED, MECHANISMS));
    }
    Ok(ListenerSasl {
        offers,
        frame_bytes_max: scoped.value("sasl.server.max.receive.size").int() as usize,
    })
}

fn options(scoped: &Scoped<'_>, module: &str) -> Result<Options, ConfigError> {
    // A value for all mechanisms need not name each one's module.
    let is_needed = module == PLAIN_MODULE || scoped.own().is_given(JAAS);
    let Some(text) = (scoped.secret(JAAS)).filter(|it| is_needed || it.expose().contains(module))
    else {
        return Ok(Options::new());
    };
    jaas::options_of(text.expose(), module).map_err(|reason| scoped.invalid(JAAS, reason))
}

fn plain(scoped: &Scoped<'_>, listener: &str) -> Result<Mechanism, ConfigError> {
    let user = |(key, password): (String, _)| Some((key.strip_prefix("user_")?.into(), password));
    let users: BTreeMap<String, Secret> =
        (options(scoped, PLAIN_MODULE)?.into_iter().filter_map(user)).collect();
    let is_blank =
        |(name, password): (&String, &Secret)| name.is_empty() || password.expose().is_empty();
    if users.is_empty() || users.iter().any(is_blank) {
        let reason = format!(
            "PLAIN needs users with passwords: listener.name.{}.plain.{JAAS}={PLAIN_MODULE} required user_NAME=\"PASSWORD\";",
            listener.to_ascii_lowercase()
        );
        return Err(scoped.invalid(JAAS, reason));
    }
    Ok(Mechanism::Plain(users.into()))
}

fn token_rules(scoped: &Scoped<'_>) -> Result<TokenRules, ConfigError> {
    let options = options(scoped, OAUTH_MODULE)?;
    let url = scoped.text(JWKS_URL);
    if url.is_empty() {
        let reason =
            "OAUTHBEARER needs the issuer's keys, since unsigned tokens are never accepted";
        return Err(scoped.invalid(JWKS_URL, reason));
    }
    let location =
        Location::parse(&url, &options).map_err(|reason| scoped.refuse(JWKS_URL, reason))?;
    let skew_seconds = scoped.value("sasl.oauthbearer.clock.skew.seconds").int();
    let audiences = scoped.text("sasl.oauthbearer.expected.audience");
    Ok(TokenRules {
        keys: KeysConfig {
            location,
            refresh: millis(scoped, "sasl.oauthbearer.jwks.endpoint.refresh.ms"),
            backoff: millis(scoped, "sasl.oauthbearer.jwks.endpoint.retry.backoff.ms"),
            backoff_max: millis(
                scoped,
                "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms",
            ),
        },
        issuer: Some(scoped.text("sasl.oauthbearer.expected.issuer")).filter(|it| !it.is_empty()),
        audiences: list(&audiences).map(str::to_owned).collect(),
        subject_claim: scoped.text("sasl.oauthbearer.sub.claim.name"),
        clock_skew: Duration::from_secs(skew_seconds as u64),
    })
}
