//! `tailrace serve`.

use std::path::PathBuf;

use anyhow::Context;

use crate::config::{Config, ConfigError};
use crate::{broker, logging};

/// A broker's settings.
#[derive(clap::Args)]
pub struct Settings {
    /// A file of settings in the form of Kafka's server.properties. Later files override earlier ones.
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// One setting. It overrides the files.
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Settings {
    pub fn load(&self) -> Result<Config, ConfigError> {
        Config::load(&self.config, &self.set)
    }

    pub fn load_for(&self, cpus: &[usize]) -> Result<Config, ConfigError> {
        Config::load_for(&self.config, &self.set, cpus)
    }
}

pub fn run(settings: &Settings) -> anyhow::Result<()> {
    let config = settings.load()?;
    logging::start(&config.logging).context("cannot start the log")?;
    if !config.ignored.is_empty() {
        tracing::info!(
            "these settings have no effect in Tailrace: {}",
            config.ignored.join(", ")
        );
    }
    for path in &config.exposed_files {
        tracing::warn!("every user may read the secrets in {path:?}; `chmod o-r` it");
    }
    let is_json = config.logging.is_json;
    let served = broker::serve(config);
    // Whatever reads that log expects every line to be JSON.
    if is_json && let Err(error) = &served {
        tracing::error!("{error:#}");
        logging::flush();
        std::process::exit(1);
    }
    logging::flush();
    served
}
