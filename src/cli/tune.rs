//! `tailrace tune`. docs/tuning.md is its manual.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::confirm::Consent;
use super::output::{Format, Table, preview};
use super::serve::Settings;
use super::text::counted;
use crate::tune::{self, Change, Finding, Host, Journal, Status, Topology};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Where the host's proc, sys and run directories are
    #[arg(long, value_name = "DIR", default_value = "/", global = true)]
    root: PathBuf,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Reports how the host suits a broker with these settings, and changes nothing.
    ///
    /// Exits with 1 if the broker would not start or could lose records.
    Check {
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        format: Format,
    },
    /// Shows the kernel settings that `check` would tune, and changes them if you agree.
    ///
    /// It needs root. The changes last until a reboot, or until `apply --undo`.
    Apply {
        #[command(flatten)]
        settings: Settings,
        /// Put back what earlier runs changed
        #[arg(long, conflicts_with_all = ["config", "set"])]
        undo: bool,
        /// Only show the plan
        #[arg(long, conflicts_with = "yes")]
        dry_run: bool,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        format: Format,
    },
    /// Writes a broker's settings for this host's cores, memory and disks.
    Generate {
        /// A data directory; give one for each disk
        #[arg(long, value_name = "DIR")]
        data_dir: Vec<PathBuf>,
        /// A new file to write [default: standard output]
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

pub fn run(args: &Args) -> Result<()> {
    let host = Host::at(&args.root)?;
    let topology = Topology::of(&host)?;
    let check = |settings: &Settings| {
        let config = settings.load_for(&topology.cpus())?;
        anyhow::Ok(tune::check(&host, &topology, &config))
    };
    match &args.command {
        Command::Check { settings, format } => report(&check(settings)?, *format),
        Command::Apply {
            settings,
            undo,
            dry_run,
            consent,
            format,
        } => {
            let mut journal = Journal::open(&host)?;
            let plan = match undo {
                true => journal.way_back(),
                false => (check(settings)?.into_iter().flat_map(|it| it.changes)).collect(),
            };
            if plan.is_empty() && !format.json {
                return Ok(writeln!(io::stdout(), "There is nothing to change.")?);
            } else if plan.is_empty() || *dry_run {
                return Ok(changes(&plan, |_| "planned".into()).print(*format)?);
            }
            preview(&changes(&plan, |_| "planned".into()));
            consent.ask(&format!(
                "change {} of this host",
                counted(plan.len(), "setting")
            ))?;
            let outcomes = if *undo {
                journal.undo()
            } else {
                journal.apply(&plan)
            };
            conclude(&plan, &outcomes?, *format)
        }
        Command::Generate { data_dir, output } => {
            let text = tune::generate(&host, &topology, data_dir)?;
            let Some(path) = output else {
                return Ok(io::stdout().write_all(&text)?);
            };
            let written = File::create_new(path).and_then(|mut file| file.write_all(&text));
            written.with_context(|| format!("cannot write {}", path.display()))
        }
    }
}

fn report(findings: &[Finding], format: Format) -> Result<()> {
    let mut table = Table::new(&["area", "check", "status", "found", "wanted"]);
    for it in findings {
        table.row(json!([it.area, it.subject, it.status, it.found, it.wanted]));
    }
    let printed = table.print(format);
    let count = |status| findings.iter().filter(|it| it.status == status).count();
    let printed = printed.and_then(|()| match count(Status::Tune) > 0 && !format.json {
        true => writeln!(
            io::stdout(),
            "\n`tailrace tune apply` changes those marked `tune`."
        ),
        false => Ok(()),
    });
    // The exit code gives the verdict even if nobody reads the report.
    let failed = count(Status::Fail);
    ensure!(failed == 0, "{failed} of the checks failed");
    Ok(printed?)
}

fn changes(plan: &[Change], state: impl Fn(usize) -> String) -> Table {
    let mut table = Table::new(&["setting", "from", "to", "state"]);
    for (index, Change { from, to }) in plan.iter().enumerate() {
        let before = match from.path.rsplit_once('/').filter(|_| from.path != to.path) {
            Some((_, name)) => format!("{name} {}", from.value),
            None => from.value.clone(),
        };
        table.row(json!([to.path, before, to.value, state(index)]));
    }
    table
}

fn conclude(plan: &[Change], outcomes: &[io::Result<()>], format: Format) -> Result<()> {
    let refused = outcomes.iter().filter(|it| it.is_err()).count();
    if refused == 0 && !format.json {
        return Ok(writeln!(
            io::stdout(),
            "Changed {}.",
            counted(plan.len(), "setting")
        )?);
    }
    let state = |index: usize| match &outcomes[index] {
        Ok(()) => "changed".to_owned(),
        Err(error) => format!("refused: {error}"),
    };
    let printed = changes(plan, state).print(format);
    ensure!(
        refused == 0,
        "the kernel refused {refused} of the {} changes",
        plan.len()
    );
    Ok(printed?)
}
