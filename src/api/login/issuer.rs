//! Keeps an issuer's keys fresh on a thread of their own, and checks tokens against them.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use futures::channel::oneshot;
use zeroize::Zeroizing;

use crate::client::fetch_keys;
use crate::config::{KeysConfig, TokenRules};
use crate::io::Io;
use crate::security::token::{Grant, KeySet, TokenError};

/// A token with an unknown key has the keys fetched again, but strangers can send such tokens.
const PROMPTED_INTERVAL_MIN: Duration = Duration::from_secs(10);
/// Logins that wait for that. Others are judged by the keys at hand.
const WAITING_MAX: usize = 4096;

/// No shard takes the lock.
type Latest = Arc<Mutex<Arc<KeySet>>>;

pub(super) struct Issuer {
    pub config: KeysConfig,
    keys: Latest,
    /// Each is dropped once the keys are as fresh as they will be.
    prompts: SyncSender<oneshot::Sender<()>>,
}

impl Issuer {
    /// Waits for the first keys.
    pub fn connect(config: KeysConfig) -> anyhow::Result<Issuer> {
        let (started, mut pause) = (Instant::now(), config.backoff);
        let keys = loop {
            match fetch_keys(&config.location) {
                Ok(keys) => break keys,
                Err(error) if started.elapsed() + pause > config.backoff_max => {
                    return Err(anyhow!(error));
                }
                Err(_) => thread::sleep(pause),
            }
            pause *= 2;
        };
        let location = &config.location;
        ensure!(
            !keys.is_empty(),
            "{location} has no public key that can check a token"
        );
        let (prompts, prompted) = mpsc::sync_channel(WAITING_MAX);
        let keys = Latest::new(Mutex::new(keys.into()));
        let (own_config, own_keys) = (config.clone(), keys.clone());
        let thread = thread::Builder::new().name("jwks".into());
        thread.spawn(move || keep_fresh(&own_config, &own_keys, &prompted))?;
        Ok(Issuer {
            config,
            keys,
            prompts,
        })
    }

    pub async fn verify(
        &self,
        io: &Io,
        rules: &Arc<TokenRules>,
        token: &Zeroizing<String>,
    ) -> Result<Grant, TokenError> {
        let attempt = || {
            let (keys, rules, token) = (self.keys.clone(), rules.clone(), token.clone());
            let now_ms = io.wall_ms();
            io.compute(move || {
                let keys = keys.lock().expect("a panic ends the process").clone();
                keys.verify(&token, &rules, now_ms)
            })
        };
        match attempt().await {
            // An issuer may also give a new key the id of the old one, or no id.
            Err(TokenError::UnknownKey | TokenError::Signature) => {
                let (prompt, refreshed) = oneshot::channel();
                drop(self.prompts.try_send(prompt));
                let _ = refreshed.await;
                attempt().await
            }
            verdict => verdict,
        }
    }
}

/// While the issuer cannot be reached, its last keys stay in use.
fn keep_fresh(config: &KeysConfig, keys: &Latest, prompts: &Receiver<oneshot::Sender<()>>) {
    let (mut due, mut may_prompt_at) = (Instant::now() + config.refresh, Instant::now());
    let mut backoff: Option<Duration> = None;
    loop {
        let prompt = match prompts.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Err(RecvTimeoutError::Disconnected) => return,
            prompt => prompt.ok(),
        };
        if Instant::now() < due.min(may_prompt_at) {
            continue;
        }
        match fetch_keys(&config.location) {
            Ok(fresh) => {
                *keys.lock().expect("a panic ends the process") = fresh.into();
                backoff = None;
            }
            Err(error) => {
                if backoff.is_none() {
                    tracing::warn!("{error}; the last keys stay in use until it can");
                }
                let doubled = backoff.map_or(config.backoff, |pause| 2 * pause);
                backoff = Some(doubled.min(config.backoff_max));
            }
        }
        due = Instant::now() + backoff.unwrap_or(config.refresh);
        if prompt.is_some() {
            may_prompt_at = Instant::now() + PROMPTED_INTERVAL_MIN;
        }
    }
}
