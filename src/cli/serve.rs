//! `tailrace serve`.

use std::path::PathBuf;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::broker;
use crate::config::{Config, ConfigError};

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
    // A closed standard error must not bring the broker down.
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let levels = Targets::new()
        .with_target(env!("CARGO_CRATE_NAME"), Level::INFO)
        .with_default(Level::WARN);
    tracing_subscriber::registry()
        .with(lines)
        .with(levels)
        .init();
    if !config.ignored.is_empty() {
        tracing::info!(
            "these settings have no effect in Tailrace: {}",
            config.ignored.join(", ")
        );
    }
    broker::serve(config)
}
