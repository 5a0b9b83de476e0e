//! The command line: one file per subcommand.

mod acl;
mod bench;
mod cluster;
mod command_config;
mod confirm;
mod consume;
mod copy;
mod failure;
mod group;
mod interrupt;
mod log;
mod output;
mod produce;
mod record;
mod remote;
mod serve;
mod text;
mod topic;
mod tune;
mod user;
mod values;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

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
    /// Creates, lists, describes, changes, copies and deletes topics.
    Topic(topic::Args),
    /// Writes lines or files to a topic. It succeeds only if every record is acknowledged.
    Produce(produce::Args),
    /// Prints the records of topics.
    Consume(consume::Args),
    /// Shows consumer groups and their lag, moves their offsets, and deletes them.
    Group(group::Args),
    /// Shows a cluster's brokers and health, and turns a single node into a cluster.
    #[command(subcommand, after_help = cluster::EXAMPLES)]
    Cluster(cluster::Command),
    /// Creates, lists and deletes SCRAM users.
    User(user::Args),
    /// Creates, lists and deletes ACLs.
    Acl(acl::Args),
    /// Shows and checks the files of logs, without a broker.
    Log(log::Args),
    /// Puts load on any Kafka-protocol broker, checks the records and reports the speed.
    #[command(subcommand)]
    Bench(Box<bench::Mode>),
    /// Checks and tunes this host for a broker.
    Tune(tune::Args),
    /// Prints a script that completes these commands in a shell.
    #[command(after_help = "Example:\n  source <(tailrace completions bash)")]
    Completions { shell: clap_complete::Shell },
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
        Command::Topic(args) => topic::run(args),
        Command::Produce(args) => produce::run(&args),
        Command::Consume(args) => consume::run(&args),
        Command::Group(args) => group::run(args),
        Command::User(args) => user::run(args),
        Command::Acl(args) => acl::run(args),
        Command::Log(args) => log::run(&args),
        Command::Cluster(command) => cluster::run(&command),
        Command::Bench(mode) => bench::run(*mode),
        Command::Tune(args) => tune::run(&args),
        Command::Completions { shell } => {
            // The generator panics if a write fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tailrace", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}
