//! The command line: one file per subcommand.

mod bench;
mod cluster;
mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A drop-in replacement for Apache Kafka, built for dedicated Linux hosts.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a broker until SIGTERM or SIGINT.
    Serve(serve::Settings),
    /// Sets up a cluster.
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Puts load on any Kafka-protocol broker, checks the records and reports the speed.
    #[command(subcommand)]
    Bench(Box<bench::Mode>),
}

pub fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve(settings) => serve::run(&settings),
        Command::Cluster(command) => cluster::run(&command),
        Command::Bench(mode) => bench::run(*mode),
    }
}
