//! What every connection of a client is opened with.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use super::{ClientError, Sasl};
use crate::config::ClientConfig;
use crate::tls::{Keys, Stream, host_of};

const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";

/// The default one speaks plaintext.
#[derive(Clone, Default)]
pub struct Connector {
    config: Arc<ClientConfig>,
    keys: Option<Arc<Keys>>,
    sasl: Option<Arc<Sasl>>,
}

impl Connector {
    pub fn new(config: ClientConfig) -> Result<Connector, ClientError> {
        let keys = config.tls.as_ref().map(Keys::load).transpose();
        Ok(Connector {
            keys: keys.map_err(|error| ClientError::Protocol(error.to_string()))?,
            sasl: config.sasl.clone().map(Sasl::new).map(Arc::new),
            config: Arc::new(config),
        })
    }

    pub fn config(&self) -> &ClientConfig {
        &self.config
    }

    /// Starts TLS, if it is asked for, on a socket that is connected to `HOST:PORT`.
    pub(super) fn secure(&self, socket: TcpStream, address: &str) -> io::Result<Stream<TcpStream>> {
        match &self.keys {
            Some(keys) => Stream::secure(socket, keys.connect(host_of(address))?),
            None => Ok(Stream::plain(socket)),
        }
    }

    pub fn sasl(&self) -> Option<&Arc<Sasl>> {
        self.sasl.as_ref()
    }

    /// The addresses on the command line, or else those in the file, or else a local broker's.
    pub fn bootstrap(&self, given: &[String]) -> Vec<String> {
        match (given, &self.config.bootstrap[..]) {
            ([], []) => vec![DEFAULT_BOOTSTRAP.to_owned()],
            ([], addresses) | (addresses, _) => addresses.to_vec(),
        }
    }
}
