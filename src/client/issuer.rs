//! Asks the issuer of bearer tokens: for its keys on behalf of a broker, for a token on behalf of a
//! client. These calls wait.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use ureq::http::Response;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::config::{
    Location, Secret, StoreConfig, StoreSource, TokenSource, read_document, read_file,
};
use crate::security::token::KeySet;
use crate::tls::trusted_certificates;

const TIMEOUT: Duration = Duration::from_secs(10);

/// It follows no redirect, which could lead from https to http.
fn agent(url: &str, truststore: &Option<(PathBuf, Option<Secret>)>) -> Result<Agent, String> {
    let store = truststore.clone().map(|(path, password)| StoreConfig {
        key: "the login module's ssl.truststore.location".into(),
        source: StoreSource::File(path),
        password,
    });
    let roots = match url.to_ascii_lowercase().starts_with("https") {
        true => trusted_certificates(store.as_ref()).map_err(|error| error.to_string())?,
        false => Vec::new(),
    };
    let roots = (roots.iter()).map(|der| Certificate::from_der(der).to_owned());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
        .unversioned_rustls_crypto_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(TIMEOUT));
    Ok(config.build().new_agent())
}

fn body_of(answer: Result<Response<Body>, ureq::Error>) -> Result<Secret, String> {
    let response = answer.map_err(|error| error.to_string())?;
    if !response.status().is_success() {
        return Err(format!("it answers {}", response.status()));
    }
    read_document(response.into_body().into_reader())
}

pub fn fetch_keys(location: &Location) -> Result<KeySet, String> {
    let document = match location {
        Location::File(path) => read_file(path),
        Location::Web { url, truststore } => {
            agent(url, truststore).and_then(|agent| body_of(agent.get(url).call()))
        }
    };
    let keys = document.and_then(|document| KeySet::parse(document.expose()));
    keys.map_err(|reason| format!("cannot get the keys for OAUTHBEARER from {location}: {reason}"))
}

/// The token, and how long the issuer says that it is good for.
pub(super) fn fetch_token(source: &TokenSource) -> Result<(Secret, Duration), String> {
    let location = &source.location;
    let token = match location {
        Location::File(path) => read_file(path).map(|token| (token, Duration::ZERO)),
        Location::Web { url, truststore } => {
            agent(url, truststore).and_then(|agent| grant(&agent, url, source))
        }
    };
    token.map_err(|reason| format!("cannot get a token from {location}: {reason}"))
}

/// OAuth's client credentials grant.
fn grant(agent: &Agent, url: &str, source: &TokenSource) -> Result<(Secret, Duration), String> {
    #[derive(Deserialize)]
    struct Granted {
        access_token: String,
        #[serde(default)]
        expires_in: serde_json::Value,
    }
    let mut request = agent.post(url);
    if let Some((id, secret)) = &source.client {
        let pair = BASE64_STANDARD.encode(format!("{id}:{}", secret.expose()));
        request = request.header("Authorization", format!("Basic {pair}"));
    }
    let scope = source.scope.as_deref().map(|scope| ("scope", scope));
    let form = [("grant_type", "client_credentials")]
        .into_iter()
        .chain(scope);
    let granted = serde_json::from_str(body_of(request.send_form(form))?.expose());
    let granted: Granted = granted.map_err(|_| "its answer has no access_token")?;
    let lifetime = Duration::from_secs(granted.expires_in.as_u64().unwrap_or(0));
    Ok((Secret::new(granted.access_token), lifetime))
}
