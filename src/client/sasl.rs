//! The client's side of a login.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use uuid::Uuid;

use super::issuer::fetch_token;
use super::{ClientError, Connection, check};
use crate::config::{ClientSasl, Secret, TokenSource};
use crate::security::sasl::FIELD_END;
use crate::security::scram::{BrokerProof, Prover, ScramError};

/// The first that wraps the messages in requests, and allows logging in again.
pub const HANDSHAKE_VERSION: i16 = 1;

/// A token or a session is renewed after this part of its life.
const RENEWAL: f64 = 0.8;
const RENEWAL_MAX: Duration = Duration::from_secs(24 * 3600);

fn renewal_after(start: Instant, lifetime: Duration) -> Instant {
    start + lifetime.mul_f64(RENEWAL).min(RENEWAL_MAX)
}

/// What all of a client's connections log in with.
pub struct Sasl {
    config: ClientSasl,
    /// With the time at which to get another.
    token: Mutex<Option<(Secret, Instant)>>,
}

/// A login whose handshake is done.
pub struct Login {
    started: Instant,
    stage: Stage,
}

enum Stage {
    Greeted(Prover, Secret),
    Proved(BrokerProof),
    /// A password or a token has gone whole, and only a refusal has anything to say.
    Presented,
}

pub enum Progress {
    Send(SaslAuthenticateRequest),
    /// With the time at which to log in again, if the session has an end.
    Done(Option<Instant>),
}

fn request(message: impl Into<Bytes>) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest::default().with_auth_bytes(message.into())
}

impl Sasl {
    pub fn new(config: ClientSasl) -> Sasl {
        Sasl {
            config,
            token: Mutex::default(),
        }
    }

    pub fn handshake(&self) -> SaslHandshakeRequest {
        SaslHandshakeRequest::default().with_mechanism(self.config.mechanism().into())
    }

    /// Takes the answer to the handshake.
    pub fn begin(
        &self,
        address: &str,
        answer: &SaslHandshakeResponse,
    ) -> Result<(Login, SaslAuthenticateRequest), ClientError> {
        let offered = || Vec::from_iter(answer.mechanisms.iter().map(|name| name.as_str()));
        let hint = match ResponseError::try_from_code(answer.error_code) {
            Some(ResponseError::IllegalSaslState) => "this listener does not use SASL".to_owned(),
            _ => format!("its mechanisms are {}", offered().join(", ")),
        };
        check(answer.error_code, address, Some(hint.into()))?;
        let (message, stage) = match &self.config {
            ClientSasl::Token(source) => (self.bearer(source)?.into_bytes(), Stage::Presented),
            ClientSasl::Password {
                scram,
                user,
                password,
            } => match *scram {
                None => (
                    format!("\0{user}\0{}", password.expose()).into(),
                    Stage::Presented,
                ),
                Some(mechanism) => {
                    let nonce = Uuid::new_v4().simple().to_string();
                    let (greeting, prover) = Prover::greet(mechanism, user, &nonce);
                    (greeting, Stage::Greeted(prover, password.clone()))
                }
            },
        };
        let started = Instant::now();
        Ok((Login { started, stage }, request(message)))
    }

    fn bearer(&self, source: &TokenSource) -> Result<String, ClientError> {
        let mut kept = self.token.lock().expect("nothing panics under it");
        let now = Instant::now();
        let fresh = match kept.take().filter(|(_, renewal)| now < *renewal) {
            Some(fresh) => fresh,
            None => {
                let (token, lifetime) = fetch_token(source).map_err(ClientError::Protocol)?;
                (token, renewal_after(now, lifetime))
            }
        };
        let token = kept.insert(fresh).0.expose();
        let mut message = format!("n,,{FIELD_END}auth=Bearer {token}{FIELD_END}");
        for (key, value) in &source.extensions {
            message += &format!("{key}={}{FIELD_END}", value.expose());
        }
        message.push(FIELD_END);
        Ok(message)
    }

    /// Gives the time at which to log in again, if the session has an end.
    pub(super) fn log_in(
        &self,
        connection: &mut Connection,
        address: &str,
    ) -> Result<Option<Instant>, ClientError> {
        let version = (connection.versions()).newest::<SaslAuthenticateRequest>(i16::MAX)?;
        let answer = connection.call(HANDSHAKE_VERSION, &self.handshake())?;
        let (mut login, mut request) = self.begin(address, &answer)?;
        loop {
            match login.step(address, connection.call(version, &request)?)? {
                Progress::Send(next) => request = next,
                Progress::Done(renewal) => return Ok(renewal),
            }
        }
    }
}

impl Login {
    pub fn step(
        &mut self,
        address: &str,
        answer: SaslAuthenticateResponse,
    ) -> Result<Progress, ClientError> {
        check(answer.error_code, address, answer.error_message)?;
        let failed = |error: ScramError| ClientError::Protocol(format!("{address}: {error}"));
        match std::mem::replace(&mut self.stage, Stage::Presented) {
            Stage::Greeted(prover, password) => {
                let proved = prover.prove(password.expose().as_bytes(), &answer.auth_bytes);
                let (message, expected) = proved.map_err(failed)?;
                self.stage = Stage::Proved(expected);
                return Ok(Progress::Send(request(message)));
            }
            Stage::Proved(expected) => expected.check(&answer.auth_bytes).map_err(failed)?,
            Stage::Presented if answer.auth_bytes.is_empty() => {}
            Stage::Presented => {
                let refusal = String::from_utf8_lossy(&answer.auth_bytes).into_owned();
                let code = ResponseError::SaslAuthenticationFailed.code();
                check(code, address, Some(refusal.into()))?;
            }
        }
        let lifetime_ms = u64::try_from(answer.session_lifetime_ms)
            .ok()
            .filter(|ms| *ms > 0);
        let renewal = |ms| renewal_after(self.started, Duration::from_millis(ms));
        Ok(Progress::Done(lifetime_ms.map(renewal)))
    }
}
