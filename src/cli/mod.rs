//! The command line: one file per subcommand.

mod bench;
mod cluster;
mod command_config;
mod confirm;
mod failure;
mod output;
mod serve;
mod text;
mod tune;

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
    /// Checks and tunes this host for a broker.
    Tune(tune::Args),
}

pub fn main() -> ExitCode {
    match Cli::try_parse().map(|cli| run(cli.command)) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => failure::of_command(&error),
        Err(error) => failure::of_arguments(&error),
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve(settings) => serve::run(&settings),
        Command::Cluster(command) => cluster::run(&command),
        Command::Bench(mode) => bench::run(*mode),
        Command::Tune(args) => tune::run(&args),
    }
}
