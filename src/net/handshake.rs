//! Carries a TLS handshake over a socket, while other threads do its cryptography.

use std::io::{self, ErrorKind};
use std::time::Duration;

use bytes::BytesMut;
use rustls::pki_types::CertificateDer;

use super::Socket;
use super::socket::{Protection, receive_raw, send_raw};
use crate::io::{Burden, Handle, Io};
use crate::tls::Session;

/// Several times a long chain of certificates.
const HANDSHAKE_BYTES_MAX: usize = 64 * 1024;
const RECEIVE_BYTES: usize = 4 * 1024;
/// How long the other end gets to read why it is refused.
const LINGER: Duration = Duration::from_millis(500);

/// Gives the other end's certificate too. The caller limits the time. An error of the kind
/// `InvalidData` is a refusal by either end, and any other a lost connection.
pub async fn shake_hands(
    io: &Io,
    handle: Handle,
    mut session: Session,
    burden: Burden,
) -> io::Result<(Socket, Option<CertificateDer<'static>>)> {
    let mut received = 0;
    send_raw(io, &handle, &session.take_owed()).await?;
    while session.is_handshaking() {
        if received >= HANDSHAKE_BYTES_MAX {
            let reason = format!("the handshake is longer than {HANDSHAKE_BYTES_MAX} bytes");
            return Err(io::Error::new(ErrorKind::InvalidData, reason));
        }
        let more = receive_raw(io, &handle, BytesMut::with_capacity(RECEIVE_BYTES)).await?;
        received += more.len();
        session.records.extend_from_slice(&more);
        if !session.has_input() {
            continue;
        }
        let shake = move || (session.shake(), session);
        let shaken;
        (shaken, session) = io.offload(burden, shake).await?;
        let owed = session.take_owed();
        let sent = send_raw(io, &handle, &owed).await;
        if shaken.is_err() && !owed.is_empty() {
            io.within(io.now() + LINGER, drain(io, &handle)).await;
        }
        shaken.and(sent)?;
    }
    let certificate = session.peer_certificate();
    let tls = Some(Box::new(Protection {
        session: session.into(),
        is_behind: false.into(),
    }));
    Ok((Socket { handle, tls }, certificate))
}

/// Closing a socket that has unread bytes resets the connection, which can overtake the alert.
async fn drain(io: &Io, handle: &Handle) {
    for _ in 0..HANDSHAKE_BYTES_MAX / RECEIVE_BYTES {
        let buffer = BytesMut::with_capacity(RECEIVE_BYTES);
        if receive_raw(io, handle, buffer).await.is_err() {
            return;
        }
    }
}
