//! `tailrace bench`: load against any Kafka-protocol broker. docs/bench.md is its manual.

mod args;
mod html;
mod jobs;
mod output;
mod transactions;

use std::{io, thread};

use anyhow::Result;
use clap::error::ErrorKind;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::interrupt::watch_for_interrupt;
use crate::loadgen;
use args::Console;
use output::Output;

#[derive(clap::Subcommand)]
pub enum Mode {
    #[command(flatten)]
    Records(args::Mode),
    #[command(flatten)]
    Job(jobs::Mode),
    /// Draw an HTML report from JSON on standard input, as perf/compare does
    Render(html::Options),
}

pub fn run(mode: Mode) -> Result<()> {
    match mode {
        Mode::Records(mode) => {
            let (plan, console) = mode.plan().unwrap_or_else(refuse);
            let mut output = prepare(console)?;
            let report = loadgen::run(&plan, &mut output)?;
            output.finish(&report)
        }
        Mode::Job(mode) => {
            let stepped = mode.is_stepped();
            let (job, place, topics) = mode.plan().unwrap_or_else(refuse);
            let target = place.target(topics).unwrap_or_else(refuse);
            let mut output = prepare(Console {
                stepped,
                ..place.console()
            })?;
            let figures = job.run(&target, place.timeout, &mut output)?;
            output.finish_job(&figures)
        }
        Mode::Render(options) => html::render(&options),
    }
}

fn refuse<T>(cause: String) -> T {
    clap::Error::raw(ErrorKind::ValueValidation, format!("{cause}\n")).exit()
}

fn prepare(console: Console) -> Result<Output> {
    let (_, files_max) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, files_max, files_max)?;
    let interrupted = watch_for_interrupt()?;
    let input = console
        .until_eof
        .then(|| thread::spawn(|| drop(io::copy(&mut io::stdin(), &mut io::sink()))));
    Output::new(console, interrupted, input)
}
