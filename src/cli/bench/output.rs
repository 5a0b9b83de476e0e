//! What `tailrace bench` prints: progress on a terminal, then a table or JSON lines.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{HumanCount, ProgressBar, ProgressFinish};
use serde::Serialize;
use serde_json::Value;

use super::args::Console;
use super::html::Recorder;
use crate::loadgen::{Boundary, Observer, Report, Totals};

/// The live rates are averages over this long.
const RATE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Line<'a> {
    Ready,
    Start {
        produced: u64,
        consumed: u64,
    },
    End {
        produced: u64,
        consumed: u64,
    },
    Result(&'a Report),
    #[serde(rename = "result")]
    Figures(&'a Value),
}

pub struct Output {
    console: Console,
    interrupted: Arc<AtomicBool>,
    /// The window ends with this thread, which reads standard input.
    input: Option<JoinHandle<()>>,
    /// Draws nothing unless stderr is a terminal.
    spinner: ProgressBar,
    sample: Totals,
    rates: String,
    recorder: Option<Recorder>,
}

impl Output {
    pub fn new(
        console: Console,
        interrupted: Arc<AtomicBool>,
        input: Option<JoinHandle<()>>,
    ) -> Result<Self> {
        Ok(Self {
            recorder: console.html.as_deref().map(Recorder::open).transpose()?,
            console,
            interrupted,
            input,
            spinner: ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear),
            sample: Totals::default(),
            rates: String::new(),
        })
    }

    pub fn finish(self, report: &Report) -> Result<()> {
        self.spinner.finish_and_clear();
        match self.console.json {
            true => print_json(&Line::Result(report))?,
            false => print_table(&mut io::stdout().lock(), report)?,
        }
        let figures = serde_json::to_value(report)?;
        self.recorder.map_or(Ok(()), |it| it.finish(&figures))
    }

    pub fn finish_job(self, figures: &Value) -> Result<()> {
        self.spinner.finish_and_clear();
        match self.console.json {
            true => print_json(&Line::Figures(figures))?,
            false => print_figures(&mut io::stdout().lock(), figures)?,
        }
        self.recorder.map_or(Ok(()), |it| it.finish(figures))
    }

    /// Prints `line`, and then waits for a line of input or for its end.
    fn step(&self, line: &Line) -> Result<()> {
        self.spinner.suspend(|| print_json(line))?;
        io::stdin().read_line(&mut String::new())?;
        Ok(())
    }
}

impl Observer for Output {
    fn progress(&mut self, phase: &'static str, totals: &Totals) -> Result<()> {
        ensure!(!self.interrupted.load(Ordering::SeqCst), "interrupted");
        if let Some(recorder) = &mut self.recorder {
            recorder.on_progress(totals);
        }
        match totals.elapsed.checked_sub(self.sample.elapsed) {
            None => (self.sample, self.rates) = (*totals, String::new()),
            Some(interval) if interval >= RATE_INTERVAL => {
                let rate = |now: u64, then| {
                    HumanCount((now.saturating_sub(then) as f64 / interval.as_secs_f64()) as u64)
                };
                self.rates = format!(
                    ", {} s: {} produced/s, {} consumed/s",
                    totals.elapsed.as_secs(),
                    rate(totals.produced, self.sample.produced),
                    rate(totals.consumed, self.sample.consumed),
                );
                self.sample = *totals;
            }
            Some(_) => {}
        }
        self.spinner.set_message(format!("{phase}{}", self.rates));
        self.spinner.tick();
        Ok(())
    }

    fn window(&mut self, boundary: Boundary, totals: &Totals) -> Result<()> {
        if let Some(recorder) = &mut self.recorder {
            recorder.on_boundary(totals);
        }
        if !self.console.json {
            return Ok(());
        }
        let (produced, consumed) = (totals.produced, totals.consumed);
        let line = match boundary {
            Boundary::Start => Line::Start { produced, consumed },
            Boundary::End => Line::End { produced, consumed },
        };
        match boundary {
            Boundary::Start if self.console.stepped => self.step(&Line::Ready)?,
            Boundary::End if self.console.stepped => return self.step(&line),
            _ => {}
        }
        self.spinner.suspend(|| print_json(&line))
    }

    fn wants_end(&self) -> bool {
        self.input.as_ref().is_some_and(JoinHandle::is_finished)
    }
}

fn print_json(line: &Line) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(line)?)?)
}

/// `None` for what is not a number.
pub fn figure(value: &Value) -> Option<String> {
    match value.as_u64() {
        Some(count) => Some(HumanCount(count).to_string()),
        None => Some(format!("{:.3}", value.as_f64()?)),
    }
}

fn print_figures(out: &mut impl Write, figures: &Value) -> io::Result<()> {
    for (name, value) in figures.as_object().into_iter().flatten() {
        if let Some(text) = figure(value) {
            writeln!(out, "{:<24}{text:>16}", name.replace('_', " "))?;
        }
    }
    Ok(())
}

fn print_table(out: &mut impl Write, report: &Report) -> io::Result<()> {
    writeln!(
        out,
        "{}: {} records in {:.2} s, {} records/s, {:.1} MB/s",
        report.mode,
        HumanCount(report.records),
        report.seconds,
        HumanCount(report.records_per_second.round() as u64),
        report.bytes_per_second / 1e6,
    )?;
    writeln!(
        out,
        "{} produce requests with {} batches, {} fetches; the generator used {:.0}% of a core",
        HumanCount(report.produce_requests),
        HumanCount(report.produced_batches),
        HumanCount(report.fetch_requests),
        report.generator_cpu_seconds / report.seconds * 100.0,
    )?;
    writeln!(
        out,
        "{} records read and checked",
        HumanCount(report.checked_records)
    )?;
    if let Some(pause_us) = report.longest_pause_us {
        writeln!(
            out,
            "the longest pause of a partition was {:.1} ms; {} records were sent again",
            pause_us / 1e3,
            HumanCount(report.retried_records)
        )?;
    }
    let latencies = [
        ("acknowledged", &report.ack_latency_us),
        ("end to end", &report.end_to_end_latency_us),
        ("fetch", &report.fetch_latency_us),
    ];
    if latencies.iter().any(|(_, latency)| latency.is_some()) {
        let heads = ["mean", "p50", "p90", "p99", "p99.9", "max"].map(|head| format!("{head:>11}"));
        writeln!(out, "\n{:<12}{}", "latency, ms", heads.concat())?;
    }
    for (name, latency) in latencies {
        let Some(at) = latency else { continue };
        let cells = [at.mean, at.p50, at.p90, at.p99, at.p999, at.max];
        writeln!(
            out,
            "{name:<12}{}",
            cells.map(|us| format!("{:>11.3}", us / 1e3)).concat()
        )?;
    }
    Ok(())
}
