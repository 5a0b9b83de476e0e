//! `tailrace serve`.

use std::path::PathBuf;

use nix::sys::signal::{SigSet, Signal};

use crate::broker::Broker;
use crate::config::Config;

/// Runs a broker until SIGTERM or SIGINT.
#[derive(clap::Args)]
pub struct Args {
    /// A file of settings in the form of Kafka's server.properties. Later files override earlier ones.
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// One setting. It overrides the files.
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let config = Config::load(&args.config, &args.set)?;
    // A closed standard error must not bring the broker down.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    if !config.ignored.is_empty() {
        tracing::info!(
            "these settings have no effect in Tailrace: {}",
            config.ignored.join(", ")
        );
    }
    // Blocked before any thread starts, so that they all inherit that and only this one is told.
    let stop_signals: SigSet = [Signal::SIGTERM, Signal::SIGINT].into_iter().collect();
    stop_signals.thread_block()?;
    let broker = Broker::start(config)?;
    tracing::info!("stopping on {}", stop_signals.wait()?);
    broker.stop()
}
