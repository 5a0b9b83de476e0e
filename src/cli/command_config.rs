//! `--command-config`, which every command that talks to a broker takes.

use std::path::PathBuf;

use crate::client::Connector;
use crate::config::ClientConfig;

#[derive(clap::Args, Clone)]
pub struct CommandConfig {
    /// A Kafka client's properties file: bootstrap.servers, security.protocol, ssl.*, sasl.*
    #[arg(long, value_name = "FILE", global = true)]
    command_config: Option<PathBuf>,
}

impl CommandConfig {
    pub fn connector(&self) -> anyhow::Result<Connector> {
        let config = self.command_config.as_deref().map(ClientConfig::load);
        Ok(Connector::new(config.transpose()?.unwrap_or_default())?)
    }
}
