//! One end of a TLS connection, as a machine that turns records into plaintext and back.
//!
//! It uses rustls's unbuffered interface, so records are decrypted where they were received, and
//! encrypted into a buffer that the caller reuses.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, EncryptError, UnbufferedStatus};
use rustls::{CertificateError, ClientConfig, CommonState, Error, InvalidMessage, ServerConfig};

const HEADER_BYTES: usize = 5;
pub const RECORD_BYTES_MAX: usize = HEADER_BYTES + (16 + 2) * 1024;

/// A smaller part is cheaper to copy beside its neighbours than to give a record of its own.
const OWN_RECORD_BYTES_MIN: usize = 8 * 1024;

enum End {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

pub struct Session {
    /// Over a kilobyte, which every future that holds a session would have several copies of.
    end: Box<End>,
    /// As received. Whoever reads the socket appends to them.
    pub records: BytesMut,
    /// Decrypted, and not yet taken.
    plain: Bytes,
    /// Messages of TLS's own, which have to go out before anything else.
    owed: Output,
    /// The kind and text of the error that ended it.
    failure: Option<(ErrorKind, String)>,
}

/// Records to send. Its memory stays initialized, so reusing it costs nothing.
#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    len: usize,
}

enum Task<'a> {
    Open(&'a mut dyn FnMut(&[u8])),
    Seal(&'a [u8]),
    Close,
}

enum Step {
    Again,
    Done,
    NeedsRecords,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Session")
    }
}

impl Session {
    pub(super) fn accept(config: Arc<ServerConfig>) -> io::Result<Session> {
        let end = UnbufferedServerConnection::new(config).map_err(failed)?;
        Ok(Session::new(End::Server(end)))
    }

    pub(super) fn connect(config: Arc<ClientConfig>, host: &str) -> io::Result<Session> {
        let name = ServerName::try_from(host.to_owned());
        let name = name.map_err(|_| invalid(format!("{host:?} is not a host's name")))?;
        let end = UnbufferedClientConnection::new(config, name).map_err(failed)?;
        let mut session = Session::new(End::Client(end));
        session.shake()?;
        Ok(session)
    }

    fn new(end: End) -> Session {
        Session {
            end: Box::new(end),
            records: BytesMut::new(),
            plain: Bytes::new(),
            owed: Output::default(),
            failure: None,
        }
    }

    fn state(&self) -> &CommonState {
        match &*self.end {
            End::Client(end) => end,
            End::Server(end) => end,
        }
    }

    pub fn is_handshaking(&self) -> bool {
        self.state().is_handshaking()
    }

    pub fn peer_certificate(&self) -> Option<CertificateDer<'static>> {
        self.state().peer_certificates()?.first().cloned()
    }

    /// Takes the handshake as far as the records allow. Then, after an error too, send what is owed.
    pub fn shake(&mut self) -> io::Result<()> {
        self.open(|_| 0).map(drop)
    }

    pub fn take_owed(&mut self) -> Vec<u8> {
        let Output { mut bytes, len } = std::mem::take(&mut self.owed);
        bytes.truncate(len);
        bytes
    }

    /// Shakes hands with another session in memory.
    pub(super) fn meet(mut self, mut other: Session) -> io::Result<()> {
        while self.is_handshaking() || other.is_handshaking() {
            other.records.extend_from_slice(&self.take_owed());
            other.shake()?;
            std::mem::swap(&mut self, &mut other);
        }
        Ok(())
    }

    /// Whether [`Session::open`] has something to work on, or to refuse.
    pub fn has_input(&self) -> bool {
        !self.plain.is_empty() || self.failure.is_some() || self.has_record()
    }

    fn has_record(&self) -> bool {
        let Some(&[kind, _, _, high, low]) = self.records.first_chunk::<HEADER_BYTES>() else {
            return false;
        };
        let size = HEADER_BYTES + usize::from(u16::from_be_bytes([high, low]));
        size <= self.records.len() || size > RECORD_BYTES_MAX || !(20..=23).contains(&kind)
    }

    /// Offers `take` the next plaintext, and keeps what it does not count as taken. False means that
    /// more records are needed. The other end's goodbye is an error of the kind `UnexpectedEof`.
    pub fn open(&mut self, mut take: impl FnMut(&[u8]) -> usize) -> io::Result<bool> {
        if !self.plain.is_empty() {
            let taken = take(&self.plain);
            // Advancing to the end would keep the allocation.
            self.plain = self.plain.slice(taken..);
            return Ok(true);
        }
        let (mut records, mut owed) = (
            std::mem::take(&mut self.records),
            std::mem::take(&mut self.owed),
        );
        let mut rest = Bytes::new();
        let mut offer = |plain: &[u8]| rest = Bytes::copy_from_slice(&plain[take(plain)..]);
        let opened = self.run(Task::Open(&mut offer), &mut records, &mut owed);
        (self.records, self.owed, self.plain) = (records, owed, rest);
        if matches!(opened, Ok(false)) && !self.is_handshaking() && self.has_record() {
            // rustls keeps the first part of such a message in `records`, and would look for it
            // there when it is asked to encrypt, by which time a receive may have the buffer.
            return Err(self.fail(invalid(
                "a message after the handshake is fragmented".into(),
            )));
        }
        opened
    }

    fn write(&mut self, task: Task<'_>, out: &mut Output) -> io::Result<()> {
        if self.owed.len > 0 {
            out.bytes.truncate(out.len);
            out.bytes.append(&mut self.take_owed());
            out.len = out.bytes.len();
        }
        match self.run(task, &mut BytesMut::new(), out)? {
            true => Ok(()),
            false => Err(invalid("the handshake is not over".into())),
        }
    }

    /// The records that say goodbye.
    pub fn close(&mut self) -> Vec<u8> {
        let mut out = Output::default();
        // After a failure there is only the alert that tells of it.
        let _ = self.write(Task::Close, &mut out);
        out.bytes.truncate(out.len);
        out.bytes
    }

    /// False if the task needs more records.
    fn run(
        &mut self,
        mut task: Task<'_>,
        records: &mut BytesMut,
        out: &mut Output,
    ) -> io::Result<bool> {
        if let Some((kind, text)) = &self.failure {
            return Err(io::Error::new(*kind, text.clone()));
        }
        loop {
            match self.step(&mut task, records, out) {
                Ok(Step::Again) => {}
                Ok(Step::Done) => return Ok(true),
                Ok(Step::NeedsRecords) => return Ok(false),
                Err(error) => {
                    // Collects the alert that tells the other end why.
                    while self.state().wants_write() && self.step(&mut task, records, out).is_ok() {
                    }
                    return Err(self.fail(error));
                }
            }
        }
    }

    fn fail(&mut self, error: io::Error) -> io::Error {
        self.failure = Some((error.kind(), error.to_string()));
        error
    }

    fn step(
        &mut self,
        task: &mut Task<'_>,
        records: &mut BytesMut,
        out: &mut Output,
    ) -> io::Result<Step> {
        let (used, step) = match &mut *self.end {
            End::Client(end) => act(end.process_tls_records(records), task, out),
            End::Server(end) => act(end.process_tls_records(records), task, out),
        };
        records.advance(used);
        step
    }
}

/// Also counts the bytes of records that are done with.
fn act<Data>(
    status: UnbufferedStatus<'_, '_, Data>,
    task: &mut Task<'_>,
    out: &mut Output,
) -> (usize, io::Result<Step>) {
    let mut used = status.discard;
    let step = status
        .state
        .map_err(failed)
        .and_then(|state| match (state, task) {
            (ConnectionState::ReadTraffic(mut traffic), Task::Open(offer)) => {
                if let Some(record) = traffic.next_record().transpose().map_err(failed)? {
                    used += record.discard;
                    offer(record.payload);
                }
                Ok(Step::Done)
            }
            (ConnectionState::EncodeTlsData(mut message), _) => {
                let written = out.append(|room| {
                    message.encode(room).map_err(|error| match error {
                        EncodeError::InsufficientSize(lack) => EncryptError::InsufficientSize(lack),
                        EncodeError::AlreadyEncoded => unreachable!("a success ends the attempts"),
                    })
                });
                written.map(|()| Step::Again)
            }
            (ConnectionState::TransmitTlsData(messages), _) => {
                messages.done();
                Ok(Step::Again)
            }
            (ConnectionState::WriteTraffic(mut traffic), Task::Seal(plain)) => {
                let written = out.append(|room| traffic.encrypt(plain, room));
                written.map(|()| Step::Done)
            }
            (ConnectionState::WriteTraffic(mut traffic), Task::Close) => {
                let written = out.append(|room| traffic.queue_close_notify(room));
                written.map(|()| Step::Done)
            }
            (ConnectionState::WriteTraffic(_) | ConnectionState::BlockedHandshake, _) => {
                Ok(Step::NeedsRecords)
            }
            _ => Err(io::Error::new(
                ErrorKind::UnexpectedEof,
                "the connection was closed",
            )),
        });
    (used, step)
}

impl Output {
    fn append(
        &mut self,
        mut write: impl FnMut(&mut [u8]) -> Result<usize, EncryptError>,
    ) -> io::Result<()> {
        loop {
            match write(&mut self.bytes[self.len..]) {
                Ok(count) => {
                    self.len += count;
                    return Ok(());
                }
                Err(EncryptError::InsufficientSize(lack)) => {
                    self.bytes.resize(self.len + lack.required_size, 0);
                }
                Err(error) => return Err(invalid(error.to_string())),
            }
        }
    }
}

/// Gathers plaintext into large records. One can serve many sessions, one after another.
#[derive(Default)]
pub struct Sealer {
    /// Plaintext that waits for more. The caller may append to it.
    pub gathered: BytesMut,
    out: Output,
}

impl Sealer {
    pub fn clear(&mut self) {
        self.gathered.clear();
        self.out.len = 0;
    }

    pub fn push(&mut self, session: &mut Session, plain: &[u8]) -> io::Result<()> {
        if plain.len() < OWN_RECORD_BYTES_MIN {
            self.gathered.extend_from_slice(plain);
            return Ok(());
        }
        self.finish(session)?;
        session.write(Task::Seal(plain), &mut self.out)
    }

    /// Encrypts what is gathered.
    pub fn finish(&mut self, session: &mut Session) -> io::Result<()> {
        if !self.gathered.is_empty() {
            session.write(Task::Seal(&self.gathered), &mut self.out)?;
            self.gathered.clear();
        }
        Ok(())
    }

    /// All that has been encrypted since it was cleared.
    pub fn records(&self) -> &[u8] {
        &self.out.bytes[..self.out.len]
    }
}

fn invalid(reason: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason)
}

fn failed(error: Error) -> io::Error {
    invalid(explain(&error))
}

/// In words, where rustls has only a name.
pub(super) fn explain(error: &Error) -> String {
    use CertificateError::{BadSignature, Expired, ExpiredContext, Other, UnknownIssuer};
    let words = match error {
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            "the other side does not speak TLS"
        }
        Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "the certificate is from no issuer in the trust store"
        }
        Error::InvalidCertificate(Expired | ExpiredContext { .. }) => "the certificate has expired",
        Error::InvalidCertificate(CertificateError::NotValidYet) => {
            "the certificate is not valid yet"
        }
        Error::InvalidCertificate(Other(cause))
            if cause.to_string().contains("UnsupportedCertVersion") =>
        {
            "the certificate is of X.509 version 1; issue it again, with a subjectAltName"
        }
        Error::InconsistentKeys(_) => "the first certificate is not the private key's",
        Error::NoCertificatesPresented => "a client certificate is required, and none was sent",
        Error::AlertReceived(alert) => return format!("the other side refused TLS: {alert:?}"),
        other => return other.to_string(),
    };
    words.to_owned()
}
