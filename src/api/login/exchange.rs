//! SaslHandshake (17) and SaslAuthenticate (36): a connection's first login, and later ones.

use std::future::poll_fn;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use kafka_protocol::protocol::Decodable;

use super::{Logins, shorter};
use crate::access::{Caller, audit};
use crate::api::connection::Connection;
use crate::api::table;
use crate::config::{ListenerSasl, Mechanism, Offer};
use crate::metadata::Principal;
use crate::protocol::RequestHeader;
use crate::security::sasl::{Exchange, Failure, Step};

/// From the connection's start, or from the handshake of a later login.
const LOGIN_TIME_MAX: Duration = Duration::from_secs(10);
/// A client asks again if its first version was too new.
const API_VERSIONS_MAX: usize = 3;
/// A token may claim any lifetime, which a clock may not hold.
const SESSION_MAX: Duration = Duration::from_secs(10 * 365 * 86_400);

/// The same for an unknown user and a wrong password.
const REFUSED: &str = "Authentication failed: invalid credentials";
const TOKEN_REFUSED: &[u8] = br#"{"status":"invalid_token"}"#;

/// What a SASL message came in. After version 0 of the handshake there is no request around it.
type Envelope = Option<RequestHeader>;

/// A login that has an end.
#[derive(Clone, Copy)]
pub struct Session {
    mechanism: &'static str,
    end: Instant,
}

impl Session {
    /// After the end, only a new login may begin.
    pub fn admit(&self, now: Instant, frame: &[u8]) -> anyhow::Result<()> {
        let is_login = || frame.starts_with(&(ApiKey::SaslHandshake as i16).to_be_bytes());
        ensure!(
            now < self.end || is_login(),
            "its session has ended, and it has not logged in again"
        );
        Ok(())
    }
}

struct Proven {
    principal: Principal,
    reply: Vec<u8>,
    lifetime: Option<Duration>,
}

impl Connection<'_> {
    /// Serves nothing else until the client has logged in.
    pub(in crate::api) async fn log_in(&mut self, sasl: &ListenerSasl) -> anyhow::Result<()> {
        let io = self.node.shard.io.clone();
        let login = async {
            for _ in 0..=API_VERSIONS_MAX {
                let (header, body) = self.next_request().await?;
                match header.key {
                    ApiKey::ApiVersions => self.handle_alone(header, body, None).await?,
                    ApiKey::SaslHandshake => return self.handshake(sasl, header, body).await,
                    key => return Err(self.refuse_stranger(format!("{key:?} before a login"))),
                }
                self.send().await?;
            }
            Err(self.refuse_stranger("ApiVersions too often before a login".into()))
        };
        in_time(io.within(io.now() + LOGIN_TIME_MAX, login).await)
    }

    /// Either request, once the connection serves the others.
    pub(in crate::api) async fn handle_sasl(
        &mut self,
        header: RequestHeader,
        body: Bytes,
    ) -> anyhow::Result<()> {
        let (io, listener) = (self.node.shard.io.clone(), self.listener.clone());
        let code = ResponseError::IllegalSaslState.code();
        match (header.key, &listener.sasl) {
            (ApiKey::SaslHandshake, Some(sasl)) if self.session.is_some() && header.version > 0 => {
                let login = self.handshake(sasl, header, body);
                in_time(io.within(io.now() + LOGIN_TIME_MAX, login).await)
            }
            (ApiKey::SaslHandshake, _) => (self.out).push(
                &header,
                &SaslHandshakeResponse::default().with_error_code(code),
            ),
            _ => {
                let response = SaslAuthenticateResponse::default()
                    .with_error_code(code)
                    .with_error_message(Some("No login is under way.".into()));
                self.out.push(&header, &response)
            }
        }
    }

    async fn handshake(
        &mut self,
        sasl: &ListenerSasl,
        header: RequestHeader,
        body: Bytes,
    ) -> anyhow::Result<()> {
        let wanted = decode::<SaslHandshakeRequest>(&header, body)?.mechanism;
        // A later login keeps the mechanism of the first.
        let is_open = |offer: &&Offer| {
            (self.session).is_none_or(|session| session.mechanism == offer.mechanism.name())
        };
        let open: Vec<&Offer> = sasl.offers.iter().filter(is_open).collect();
        let names = open.iter().map(|offer| offer.mechanism.name().into());
        let response = SaslHandshakeResponse::default().with_mechanisms(names.collect());
        let Some(offer) = open
            .iter()
            .find(|it| it.mechanism.name() == wanted.as_str())
        else {
            let code = ResponseError::UnsupportedSaslMechanism.code();
            self.out.push(&header, &response.with_error_code(code))?;
            self.send().await?;
            return Err(self.refuse_stranger("a mechanism that is not enabled".into()));
        };
        self.out.push(&header, &response)?;
        self.send().await?;
        self.authenticate(sasl, offer, header.version == 0).await
    }

    async fn authenticate(
        &mut self,
        sasl: &ListenerSasl,
        offer: &Offer,
        is_bare: bool,
    ) -> anyhow::Result<()> {
        let shard = self.node.shard.clone();
        let (io, logins) = (&shard.io, shard.mesh.service::<Logins>());
        let mut exchange = Exchange::new(&offer.mechanism, &logins.directory, io.random());
        let (envelope, received, verdict) = loop {
            let (envelope, message) = self.next_message(is_bare).await?;
            ensure!(
                message.len() <= sasl.frame_bytes_max,
                "a SASL message is too long"
            );
            let (received, step) = (io.now(), exchange.step(&message, &shard.settings().users));
            let verdict = match (step, &offer.mechanism) {
                (Ok(Step::Challenge(challenge)), _) => {
                    self.answer(envelope, challenge, None).await?;
                    continue;
                }
                (Ok(Step::Accepted { user, reply }), _) => Ok(Proven {
                    principal: Principal::user(&user),
                    reply,
                    lifetime: None,
                }),
                (Ok(Step::Bearer { token, identity }), Mechanism::OAuthBearer(rules)) => {
                    match logins.verify(io, rules, &token).await {
                        Ok(grant) if identity.iter().all(|it| *it == grant.subject) => Ok(Proven {
                            principal: Principal::user(&grant.subject),
                            reply: Vec::new(),
                            lifetime: Some(grant.lifetime.min(SESSION_MAX)),
                        }),
                        Ok(grant) => Err(Failure::new(
                            Some(&grant.subject),
                            "the authorization id is not the token's subject",
                        )),
                        Err(error) => Err(Failure::new(None, error)),
                    }
                }
                (Ok(Step::Bearer { .. }), _) => unreachable!("only OAUTHBEARER has tokens"),
                (Err(failure), _) => Err(failure),
            };
            break (
                envelope,
                received,
                verdict.and_then(|it| self.keep_principal(it)),
            );
        };
        let mechanism = offer.mechanism.name();
        let proven = match verdict {
            Ok(proven) => proven,
            Err(Failure { user, reason }) => {
                let Caller {
                    address, listener, ..
                } = &*self.caller;
                audit::failed_login(*address, listener, mechanism, user.as_deref(), &reason);
                io.sleep_until(received + shard.config.sasl.failure_delay)
                    .await;
                // A client that hangs up at the refusal has still failed to log in.
                drop(self.refuse(envelope, &offer.mechanism).await);
                bail!("its {mechanism} login failed: {reason}");
            }
        };
        self.caller = Rc::new(Caller {
            principal: proven.principal,
            ..Caller::clone(&self.caller)
        });
        audit::login(&self.caller, mechanism);
        let lifetime = shorter(proven.lifetime, offer.session_max);
        self.session = lifetime.map(|lifetime| Session {
            mechanism,
            end: io.now() + lifetime,
        });
        self.answer(envelope, proven.reply, lifetime).await
    }

    fn keep_principal(&self, proven: Proven) -> Result<Proven, Failure> {
        if self.session.is_some() && proven.principal != self.caller.principal {
            let reason = "the connection belongs to another user";
            return Err(Failure::new(Some(proven.principal.name()), reason));
        }
        Ok(proven)
    }

    async fn refuse(&mut self, mut envelope: Envelope, kind: &Mechanism) -> anyhow::Result<()> {
        // RFC 7628 has the client acknowledge the refusal of its token.
        if matches!(kind, Mechanism::OAuthBearer(_)) {
            self.answer(envelope, TOKEN_REFUSED.into(), None).await?;
            envelope = self.next_message(envelope.is_none()).await?.0;
        }
        if let Some(header) = envelope {
            let response = SaslAuthenticateResponse::default()
                .with_error_code(ResponseError::SaslAuthenticationFailed.code())
                .with_error_message(Some(REFUSED.into()));
            self.out.push(&header, &response)?;
        }
        Ok(self.send().await?)
    }

    fn refuse_stranger(&self, sent: String) -> anyhow::Error {
        let (
            Caller {
                address, listener, ..
            },
            error,
        ) = (&*self.caller, anyhow!("it sent {sent}"));
        audit::failed_login(*address, listener, "SASL", None, &error);
        error
    }

    async fn answer(
        &mut self,
        envelope: Envelope,
        message: Vec<u8>,
        lifetime: Option<Duration>,
    ) -> anyhow::Result<()> {
        match envelope {
            None => self.out.push_bare(&message),
            Some(header) => {
                let response = SaslAuthenticateResponse::default()
                    .with_auth_bytes(message.into())
                    .with_session_lifetime_ms(lifetime.map_or(0, |it| it.as_millis() as i64));
                self.out.push(&header, &response)?;
            }
        }
        Ok(self.send().await?)
    }

    async fn next_frame(&mut self) -> anyhow::Result<Bytes> {
        loop {
            match self.inbound.take_frame()? {
                Some(frame) => return Ok(frame.bytes),
                None => poll_fn(|context| self.inbound.poll_receive(context)).await?,
            }
        }
    }

    async fn next_request(&mut self) -> anyhow::Result<(RequestHeader, Bytes)> {
        let mut bytes = self.next_frame().await?;
        // The bytes may be a password that a client sent out of turn, so none is quoted.
        let header = RequestHeader::decode(&mut bytes)?;
        Ok((
            header.map_err(|_| anyhow!("it sent no request of a login"))?,
            bytes,
        ))
    }

    async fn next_message(&mut self, is_bare: bool) -> anyhow::Result<(Envelope, Bytes)> {
        if is_bare {
            return Ok((None, self.next_frame().await?));
        }
        let (header, body) = self.next_request().await?;
        if header.key != ApiKey::SaslAuthenticate {
            return Err(self.refuse_stranger(format!("{:?} during a login", header.key)));
        }
        let request: SaslAuthenticateRequest = decode(&header, body)?;
        Ok((Some(header), request.auth_bytes))
    }
}

fn decode<R: Decodable>(header: &RequestHeader, mut body: Bytes) -> anyhow::Result<R> {
    let RequestHeader { key, version, .. } = header;
    ensure!(
        table::is_served(header),
        "{key:?} version {version} is not supported"
    );
    header.decode_rest(&mut body)?;
    R::decode(&mut body, *version)
}

fn in_time(login: Option<anyhow::Result<()>>) -> anyhow::Result<()> {
    login.unwrap_or_else(|| Err(anyhow!("it has not logged in within {LOGIN_TIME_MAX:?}")))
}
