//! Logs a non-blocking connection in again before its session ends. The login's requests go between
//! the others, which wait meanwhile.

use std::time::Instant;

use kafka_protocol::messages::{SaslAuthenticateResponse, SaslHandshakeResponse};
use kafka_protocol::protocol::{Decodable, Request};

use super::link::Frame;
use crate::client::{Connector, HANDSHAKE_VERSION, Login, Progress, encode_header};

/// Tells a login's responses from the others, whose ids count up from 1.
const CORRELATION_ID: i32 = 0;
/// The first that gives a session's lifetime.
const AUTHENTICATE_VERSION: i16 = 1;
const SUBJECT: &str = "logging in again";

pub enum Session {
    Endless,
    RenewAt(Instant),
    Greeting,
    LoggingIn(Login),
}

impl Session {
    pub fn new(renew_at: Option<Instant>) -> Session {
        renew_at.map_or(Session::Endless, Session::RenewAt)
    }

    pub fn is_renewing(&self) -> bool {
        matches!(self, Session::Greeting | Session::LoggingIn(_))
    }

    /// The first request of a login, if it is time for one.
    pub fn renew(&mut self, connector: &Connector) -> Option<Frame> {
        let is_due = matches!(self, Session::RenewAt(at) if *at <= Instant::now());
        let sasl = connector.sasl().filter(|_| is_due)?;
        *self = Session::Greeting;
        Some(frame(connector, HANDSHAKE_VERSION, &sasl.handshake()))
    }

    /// The body of `response`, if that answers the login.
    pub fn claim<'a>(&self, response: &'a [u8]) -> Option<&'a [u8]> {
        (response.strip_prefix(&CORRELATION_ID.to_be_bytes())).filter(|_| self.is_renewing())
    }

    /// Gives the login's next request, unless it is done.
    pub fn step(
        &mut self,
        connector: &Connector,
        mut body: &[u8],
    ) -> anyhow::Result<Option<Frame>> {
        let next = if let Session::LoggingIn(login) = self {
            let answer = SaslAuthenticateResponse::decode(&mut body, AUTHENTICATE_VERSION)?;
            match login.step(SUBJECT, answer)? {
                Progress::Send(request) => request,
                Progress::Done(renew_at) => {
                    *self = Session::new(renew_at);
                    return Ok(None);
                }
            }
        } else {
            let answer = SaslHandshakeResponse::decode(&mut body, HANDSHAKE_VERSION)?;
            let sasl = connector.sasl().expect("it has sent the handshake");
            let (login, request) = sasl.begin(SUBJECT, &answer)?;
            *self = Session::LoggingIn(login);
            request
        };
        Ok(Some(frame(connector, AUTHENTICATE_VERSION, &next)))
    }
}

fn frame<R: Request>(connector: &Connector, version: i16, request: &R) -> Frame {
    let mut frame = Frame::default();
    frame.bytes.extend([0; 4]);
    let client_id = &connector.config().client_id;
    encode_header::<R>(&mut frame.bytes, version, CORRELATION_ID, client_id);
    (request.encode(&mut frame.bytes, version)).expect("these versions have every field");
    frame.seal();
    frame
}
