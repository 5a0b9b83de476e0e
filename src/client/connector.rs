//! What every connection of a client is opened with.

use std::sync::Arc;

use super::ClientError;
use crate::config::ClientConfig;

const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";

/// The default one speaks plaintext.
#[derive(Clone, Default)]
pub struct Connector {
    config: Arc<ClientConfig>,
}

impl Connector {
    pub fn new(config: ClientConfig) -> Result<Connector, ClientError> {
        Ok(Connector {
            config: Arc::new(config),
        })
    }

    pub fn config(&self) -> &ClientConfig {
        &self.config
    }

    /// The addresses on the command line, or else those in the file, or else a local broker's.
    pub fn bootstrap(&self, given: &[String]) -> Vec<String> {
        match (given, &self.config.bootstrap[..]) {
            ([], []) => vec![DEFAULT_BOOTSTRAP.to_owned()],
            ([], addresses) | (addresses, _) => addresses.to_vec(),
        }
    }
}
