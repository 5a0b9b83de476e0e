//! `tailrace cluster health`.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kafka_protocol::messages::MetadataResponse;
use serde_json::json;

use crate::cli::output::{Report, Table, waiting};
use crate::cli::remote::{Remote, Target};
use crate::client::{ClientError, Metadata};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// Text shows this many of each kind of problem. JSON has them all.
const SHOWN_MAX: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Wait until it is healthy, for up to --timeout.
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    remote: Remote,
}

/// What has each kind of problem.
type Problems = BTreeMap<&'static str, Vec<String>>;

pub fn run(args: &Args) -> Result<()> {
    let (target, format) = (args.remote.target()?, args.remote.format);
    let deadline = Instant::now() + target.timeout;
    let progress = waiting("checking the cluster");
    let (brokers, problems) = loop {
        let seen = look(&target);
        let may_pass = match &seen {
            Ok((_, problems)) => !problems.is_empty(),
            Err(error) => (error.downcast_ref()).is_some_and(ClientError::is_retriable),
        };
        if !(args.wait && may_pass && Instant::now() < deadline) {
            break seen?;
        }
        thread::sleep(LOOK_INTERVAL);
    };
    drop(progress);
    let mut table = Table::new(&["problem", "where"]);
    for (problem, places) in &problems {
        let shown = if format.json { usize::MAX } else { SHOWN_MAX };
        for place in places.iter().take(shown) {
            table.row(json!([problem, place]));
        }
        if places.len() > shown {
            table.row(json!([
                problem,
                format!("and {} more", places.len() - shown)
            ]));
        }
    }
    let report = Report::default()
        .field("healthy", json!(problems.is_empty()))
        .field("brokers", json!(brokers))
        .table("problems", table);
    // The exit code gives the verdict even if nobody reads the report.
    let printed = report.print(format);
    let counts = problems
        .iter()
        .map(|(it, at)| format!("{it}: {}", at.len()));
    let counts = Vec::from_iter(counts).join(", ");
    ensure!(problems.is_empty(), "the cluster is not healthy ({counts})");
    Ok(printed?)
}

/// Gives the ids of the brokers that are up too.
fn look(target: &Target) -> Result<(Vec<i32>, Problems)> {
    let mut client = target.greet()?;
    let cluster = client.overview(None)?;
    let mut problems = Problems::new();
    let mut note = |problem, place| problems.entry(problem).or_default().push(place);
    let brokers = Metadata::of(&cluster).brokers;
    for (id, address) in &brokers {
        match client.log_dirs(address) {
            Err(error @ ClientError::Io { .. }) => {
                note("unreachable broker", format!("{id}: {error}"))
            }
            // A refusal shows that it answers.
            dirs => {
                for dir in dirs.iter().flatten().filter(|dir| dir.error_code != 0) {
                    note("failed data directory", format!("{id}: {}", dir.log_dir));
                }
            }
        }
    }
    if !brokers.contains_key(&cluster.controller_id.0) {
        note("no controller", "the cluster".to_owned());
    }
    check_partitions(&cluster, &brokers, note);
    Ok((brokers.into_keys().collect(), problems))
}

fn check_partitions(
    cluster: &MetadataResponse,
    brokers: &BTreeMap<i32, String>,
    mut note: impl FnMut(&'static str, String),
) {
    let mut holders = BTreeSet::new();
    for topic in &cluster.topics {
        let name = topic.name.as_ref().map_or("", |name| name.as_str());
        for partition in &topic.partitions {
            holders.extend(partition.replica_nodes.iter().map(|id| id.0));
            let place = || format!("{name}-{}", partition.partition_index);
            if !brokers.contains_key(&partition.leader_id.0) {
                note("partition without a leader", place());
            } else if partition.isr_nodes.len() < partition.replica_nodes.len() {
                note("under-replicated partition", place());
            }
        }
    }
    for id in holders.iter().filter(|id| !brokers.contains_key(id)) {
        note("broker down", id.to_string());
    }
}
