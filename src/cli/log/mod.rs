//! `tailrace log`.

mod dump;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::output::{Format, Report, Table, progress};
use crate::broker::CLEAN_SHUTDOWN_FILE;
use crate::datadir::STAMP_FILE;
use crate::log::inspect::{BrokerState, Event, Finding, Inspection};

const EXAMPLES: &str = "\
PATH is a data directory, a partition's directory, or a segment. Nothing is written there.

Examples:
  tailrace log verify /var/lib/tailrace
  tailrace log dump /var/lib/tailrace/orders-0 --records
  tailrace log dump orders-0/00000000000000000000.log --indexes --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Prints checkpoints, batches and markers, with those that only a journal has.
    Dump(dump::Args),
    /// Checks every batch, record, index and checkpoint. It exits with 1 if any is damaged.
    Verify {
        /// A data directory, a partition's directory, or a segment.
        path: PathBuf,
    },
}

pub fn run(args: &Args) -> Result<()> {
    match &args.command {
        Command::Dump(dump) => dump::run(dump, args.format),
        Command::Verify { path } => verify(path, args.format),
    }
}

fn open(path: &Path) -> Result<Inspection> {
    Inspection::open(path, broker_state).with_context(|| format!("cannot read {path:?}"))
}

fn broker_state(dir: &Path) -> Option<BrokerState> {
    let lock = || File::open(dir).map(|dir| dir.try_lock_shared());
    dir.join(STAMP_FILE).is_file().then(|| match lock() {
        Ok(Err(TryLockError::WouldBlock)) => BrokerState::Running,
        _ if dir.join(CLEAN_SHUTDOWN_FILE).exists() => BrokerState::Stopped,
        _ => BrokerState::Interrupted,
    })
}

fn describe(finding: &Finding) -> String {
    let position = finding.position.map(|at| format!(" at byte {at}"));
    let file = finding.file.display();
    format!("{file}{}: {}", position.unwrap_or_default(), finding.what)
}

/// Fails with the first damage, if there is any.
fn verdict(findings: &[Finding]) -> Result<()> {
    let mut damage = findings.iter().filter(|it| it.is_damage);
    match (damage.next(), damage.count()) {
        (None, _) => Ok(()),
        (Some(first), 0) => bail!("{}", describe(first)),
        (Some(first), more) => bail!("{} (and {more} more)", describe(first)),
    }
}

fn verify(path: &Path, format: Format) -> Result<()> {
    let inspection = open(path)?;
    let progress = progress(Some(inspection.bytes()));
    let (mut partitions, mut batches, mut records, mut journaled) = (0, 0u64, 0i64, 0i64);
    let mut findings = Vec::new();
    inspection.run(&mut |event| {
        match event {
            Event::Log(_) => partitions += 1,
            Event::Batch(batch) => {
                let count = i64::from(batch.header.record_count());
                batches += 1;
                records += if batch.header.is_control() { 0 } else { count };
                match batch.is_journaled {
                    true if batch.header.is_control() => {}
                    true => journaled += count,
                    false => progress.inc(batch.header.size() as u64),
                }
            }
            Event::Finding(finding) => findings.push(finding),
            Event::Checkpoint(..) | Event::IndexEntry(..) => {}
        }
        Ok(())
    })?;
    drop(progress);
    let mut table = Table::new(&["kind", "file", "position", "what"]);
    for finding in &findings {
        let kind = if finding.is_damage {
            "damage"
        } else {
            "warning"
        };
        table.row(json!([
            kind,
            finding.file.to_string_lossy(),
            finding.position,
            finding.what
        ]));
    }
    let verdict = verdict(&findings);
    let report = Report::default()
        .field("intact", json!(verdict.is_ok()))
        .field("partitions", json!(partitions))
        .field("batches", json!(batches))
        .field("records", json!(records))
        .field("only_in_journals", json!(journaled))
        .table("findings", table);
    // The exit code gives the verdict even if nobody reads the report.
    let printed = report.print(format);
    verdict.and(printed.map_err(Into::into))
}
