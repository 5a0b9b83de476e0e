//! One blocking connection to a broker: framing, correlation and version negotiation.

use std::io::{self, BufReader, IoSlice, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ResponseHeader};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request, StrBytes};

use super::{ClientError, Connector, check};
use crate::config::SecurityProtocol;
use crate::tls::Stream;

/// The largest response accepted. A peer that speaks another protocol usually announces more.
pub const RESPONSE_BYTES_MAX: usize = 256 << 20;

const SOFTWARE_NAME: &str = "tailrace";

/// The first ApiVersions version that names the client's software.
const HANDSHAKE_VERSION: i16 = 3;

/// The versions of each API that one broker serves.
#[derive(Default)]
pub struct Versions(Vec<ApiVersion>);

impl Versions {
    /// The newest version of `R`, up to `version_max`, that both sides speak.
    pub fn newest<R: Request>(&self, version_max: i16) -> Result<i16, ClientError> {
        self.0
            .iter()
            .find(|api| api.api_key == R::KEY)
            .map(|api| (api, api.max_version.min(version_max).min(R::VERSIONS.max)))
            .filter(|(api, newest)| *newest >= api.min_version.max(R::VERSIONS.min))
            .map(|(_, newest)| newest)
            .ok_or_else(|| {
                ClientError::Protocol(format!(
                    "the broker serves no version of {} that this client speaks",
                    api_name::<R>()
                ))
            })
    }
}

fn api_name<R: Request>() -> String {
    ApiKey::try_from(R::KEY).map_or_else(|_| format!("API {}", R::KEY), |key| format!("{key:?}"))
}

/// Appends the header of a request. It is written by hand so that a hot path allocates nothing.
pub fn encode_header<R: Request>(
    out: &mut Vec<u8>,
    version: i16,
    correlation_id: i32,
    client_id: &str,
) {
    out.extend(R::KEY.to_be_bytes());
    out.extend(version.to_be_bytes());
    out.extend(correlation_id.to_be_bytes());
    out.extend((client_id.len() as i16).to_be_bytes());
    out.extend(client_id.as_bytes());
    if R::header_version(version) >= 2 {
        out.push(0);
    }
}

pub struct Connection {
    connector: Connector,
    address: String,
    /// Buffered, so that a small response takes one read.
    stream: BufReader<Stream<TcpStream>>,
    versions: Versions,
    correlation_id: i32,
    /// Requests from [`Self::start`] whose responses nobody has begun to read.
    unanswered: i32,
    /// Whether anything but ApiVersions has been answered, which a stranger gets too.
    is_admitted: bool,
    /// When to log in again.
    renew_at: Option<Instant>,
    /// Once nothing else refers to it, the next one is read over it, which saves zeroing a buffer.
    last_response: Bytes,
}

impl Connection {
    /// Connects to `HOST:PORT` and learns its versions. `timeout` bounds each wait on the socket.
    pub fn open(
        connector: &Connector,
        address: &str,
        timeout: Duration,
    ) -> Result<Self, ClientError> {
        let stream = connect(address, timeout).and_then(|socket| connector.secure(socket, address));
        let stream = stream.map_err(|cause| io_error(address, cause))?;
        let mut connection = Self {
            connector: connector.clone(),
            address: address.to_owned(),
            stream: BufReader::new(stream),
            versions: Versions::default(),
            correlation_id: 0,
            unanswered: 0,
            is_admitted: false,
            renew_at: None,
            last_response: Bytes::new(),
        };
        connection.negotiate()?;
        connection.log_in()?;
        Ok(connection)
    }

    fn log_in(&mut self) -> Result<(), ClientError> {
        if let Some(sasl) = self.connector.sasl().cloned() {
            self.renew_at = None;
            self.renew_at = sasl.log_in(self, &self.address.clone())?;
        }
        Ok(())
    }

    /// The next request waits for a login if no other is unanswered.
    pub(super) fn must_log_in(&self) -> bool {
        self.renew_at.is_some_and(|at| at <= Instant::now())
    }

    /// When to log in again, if the session has an end.
    pub fn renew_at(&self) -> Option<Instant> {
        self.renew_at
    }

    pub fn versions(&self) -> &Versions {
        &self.versions
    }

    /// Gives up the socket, for a caller with an event loop of its own.
    pub fn into_stream(self) -> Stream<TcpStream> {
        self.stream.into_inner()
    }

    /// Sends a request and waits for its response. After an error the connection is unusable.
    pub fn call<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        let body = self.exchange(version, request)?;
        self.decode::<R>(version, body)
    }

    /// Sends a request without waiting, in the newest version up to `version_max`.
    pub(super) fn start<R: Request>(
        &mut self,
        version_max: i16,
        request: &R,
    ) -> Result<(), ClientError> {
        let frame = self.frame(self.versions.newest::<R>(version_max)?, request)?;
        self.unanswered += 1;
        self.send(&frame)
    }

    /// The same for a request that `encode` gives in pieces, which are not copied.
    pub(super) fn start_in_pieces<R: Request>(
        &mut self,
        version_max: i16,
        encode: impl FnOnce(i16) -> Vec<Bytes>,
    ) -> Result<(), ClientError> {
        let version = self.versions.newest::<R>(version_max)?;
        let (mut head, body) = (self.head::<R>(version)?, encode(version));
        let body_bytes = body.iter().map(Bytes::len).sum();
        set_size(&mut head, body_bytes);
        let pieces = std::iter::once(&head[..]).chain(body.iter().map(|piece| &piece[..]));
        self.unanswered += 1;
        self.send_pieces(&mut Vec::from_iter(pieces.map(IoSlice::new)))
    }

    /// Waits for the response to the oldest such request.
    pub(super) fn finish<R: Request>(
        &mut self,
        version_max: i16,
    ) -> Result<R::Response, ClientError> {
        let version = self.versions.newest::<R>(version_max)?;
        self.unanswered -= 1;
        let body = self.receive::<R>(version)?;
        self.decode::<R>(version, body)
    }

    pub(super) fn decode<R: Request>(
        &self,
        version: i16,
        mut body: Bytes,
    ) -> Result<R::Response, ClientError> {
        R::Response::decode(&mut body, version).map_err(|error| self.malformed::<R>(error))
    }

    fn negotiate(&mut self) -> Result<(), ClientError> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(StrBytes::from_static_str(SOFTWARE_NAME))
            .with_client_software_version(StrBytes::from_static_str(env!("CARGO_PKG_VERSION")));
        let mut body = self.exchange(HANDSHAKE_VERSION, &request)?;
        // An older broker refuses in the layout of version 0, so look before decoding.
        let response = if body.starts_with(&ResponseError::UnsupportedVersion.code().to_be_bytes())
        {
            self.call(0, &ApiVersionsRequest::default())?
        } else {
            Decodable::decode(&mut body, HANDSHAKE_VERSION)
                .map_err(|error| self.malformed::<ApiVersionsRequest>(error))?
        };
        check(response.error_code, &self.address, None)?;
        self.versions = Versions(response.api_keys);
        Ok(())
    }

    fn exchange<R: Request>(&mut self, version: i16, request: &R) -> Result<Bytes, ClientError> {
        let frame = self.frame(version, request)?;
        self.send(&frame)?;
        self.receive::<R>(version)
    }

    /// Begins the next request, with room for its size.
    fn head<R: Request>(&mut self, version: i16) -> Result<Vec<u8>, ClientError> {
        if self.unanswered == 0 && self.must_log_in() {
            self.log_in()?;
        }
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let mut frame = vec![0; 4];
        let client_id = &self.connector.config().client_id;
        encode_header::<R>(&mut frame, version, self.correlation_id, client_id);
        Ok(frame)
    }

    /// Encodes the next request.
    pub(super) fn frame<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> Result<Vec<u8>, ClientError> {
        let mut frame = self.head::<R>(version)?;
        frame.reserve_exact(request.compute_size(version).unwrap_or(0));
        request.encode(&mut frame, version).map_err(|error| {
            ClientError::Protocol(format!("cannot encode {}: {error}", api_name::<R>()))
        })?;
        set_size(&mut frame, 0);
        Ok(frame)
    }

    pub(super) fn send(&mut self, frame: &[u8]) -> Result<(), ClientError> {
        self.send_pieces(&mut [IoSlice::new(frame)])
    }

    fn send_pieces(&mut self, pieces: &mut [IoSlice<'_>]) -> Result<(), ClientError> {
        let sent = write_all(self.stream.get_mut(), pieces);
        sent.map_err(|cause| self.lost(cause))
    }

    /// Returns the bytes after the header of the next response.
    pub(super) fn receive<R: Request>(&mut self, version: i16) -> Result<Bytes, ClientError> {
        let mut prefix = [0; 4];
        self.stream
            .read_exact(&mut prefix)
            .map_err(|cause| self.lost(cause))?;
        let size = u32::from_be_bytes(prefix) as usize;
        if size > RESPONSE_BYTES_MAX {
            return Err(ClientError::Protocol(format!(
                "{} announced a response of {size} bytes; is it a Kafka listener, and does it need security.protocol=SSL?",
                self.address
            )));
        }
        let last = std::mem::take(&mut self.last_response);
        let mut response = last.try_into_mut().unwrap_or_default();
        response.resize(size, 0);
        self.stream
            .read_exact(&mut response)
            .map_err(|cause| self.lost(cause))?;

        self.is_admitted |= R::KEY != ApiKey::ApiVersions as i16;
        self.last_response = response.freeze();
        let mut response = self.last_response.clone();
        let header = ResponseHeader::decode(&mut response, R::Response::header_version(version))
            .map_err(|error| self.malformed::<R>(error))?;
        if header.correlation_id != self.correlation_id.wrapping_sub(self.unanswered) {
            return Err(self.malformed::<R>("it answers another request"));
        }
        Ok(response)
    }

    /// A SASL listener hangs up without a word at the first request that needs a login.
    fn lost(&self, cause: io::Error) -> ClientError {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        let config = self.connector.config();
        let is_stranger = config.sasl.is_none() && !self.is_admitted && !self.versions.0.is_empty();
        if !(is_stranger && matches!(cause.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)) {
            return io_error(&self.address, cause);
        }
        let protocol = match config.tls {
            Some(_) => SecurityProtocol::SaslSsl,
            None => SecurityProtocol::SaslPlaintext,
        };
        let reason = format!(
            "the connection was closed at the first request. If the listener needs a login, give \
             --command-config a file with security.protocol={} and the sasl.* keys",
            protocol.name()
        );
        ClientError::Io {
            address: self.address.clone(),
            cause: io::Error::new(cause.kind(), reason),
        }
    }

    fn malformed<R: Request>(&self, cause: impl std::fmt::Display) -> ClientError {
        ClientError::Protocol(format!(
            "{} sent a malformed {} response: {cause}",
            self.address,
            api_name::<R>()
        ))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.get_ref().socket().as_fd()
    }
}

impl AsRawFd for Connection {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

/// `more` bytes will follow `frame`.
fn set_size(frame: &mut [u8], more: usize) {
    let size = (frame.len() - 4 + more) as u32;
    frame[..4].copy_from_slice(&size.to_be_bytes());
}

fn write_all(stream: &mut impl Write, mut pieces: &mut [IoSlice<'_>]) -> io::Result<()> {
    while !pieces.is_empty() {
        match stream.write_vectored(pieces) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(count) => IoSlice::advance_slices(&mut pieces, count),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    stream.flush()
}

fn connect(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
    for candidate in address.to_socket_addrs()? {
        match TcpStream::connect_timeout(&candidate, timeout) {
            Ok(stream) => {
                stream.set_nodelay(true)?;
                stream.set_read_timeout(Some(timeout))?;
                stream.set_write_timeout(Some(timeout))?;
                return Ok(stream);
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn io_error(address: &str, cause: io::Error) -> ClientError {
    let cause = match cause.kind() {
        // A refusal in TLS, which another attempt would only repeat.
        io::ErrorKind::InvalidData => return ClientError::Protocol(format!("{address}: {cause}")),
        io::ErrorKind::WouldBlock => io::Error::new(io::ErrorKind::TimedOut, "no answer in time"),
        kind @ io::ErrorKind::UnexpectedEof => io::Error::new(kind, "the connection was closed"),
        _ => cause,
    };
    ClientError::Io {
        address: address.to_owned(),
        cause,
    }
}
