//! The report of one run of `tailrace bench`.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::chart::{Chart, Kind, Series};
use super::{Page, Section};
use crate::cli::bench::output::figure;
use crate::loadgen::Totals;

/// A longer run keeps every second sample, then every fourth, and so on.
const SAMPLES_MAX: usize = 600;
const RANKS: [(&str, &str); 5] = [
    ("p50", "p50"),
    ("p90", "p90"),
    ("p99", "p99"),
    ("p999", "p99.9"),
    ("max", "max"),
];

pub struct Recorder {
    file: File,
    /// Of the measured window.
    samples: Vec<Totals>,
    seconds_apart: f64,
    is_measuring: bool,
}

impl Recorder {
    /// Before the run, so that a bad path does not waste one. An earlier report stays until the end.
    pub fn open(path: &Path) -> Result<Recorder> {
        let file = OpenOptions::new().append(true).create(true).open(path);
        Ok(Recorder {
            file: file.with_context(|| format!("cannot write {}", path.display()))?,
            samples: Vec::new(),
            seconds_apart: 1.0,
            is_measuring: false,
        })
    }

    /// The window starts, or ends.
    pub fn on_boundary(&mut self, totals: &Totals) {
        self.is_measuring = !self.is_measuring;
        // A sliver at the end would show a rate of chance.
        if self.samples.len() > 1 && self.seconds_since_last(totals) < self.seconds_apart / 2.0 {
            self.samples.pop();
        }
        self.samples.push(*totals);
    }

    pub fn on_progress(&mut self, totals: &Totals) {
        if self.is_measuring && self.seconds_since_last(totals) >= self.seconds_apart {
            self.samples.push(*totals);
        }
        if self.samples.len() > SAMPLES_MAX {
            self.samples = self.samples.iter().step_by(2).copied().collect();
            self.seconds_apart *= 2.0;
        }
    }

    fn seconds_since_last(&self, totals: &Totals) -> f64 {
        self.samples
            .last()
            .map_or(0.0, |last| seconds(last, totals))
    }

    /// `figures` is the object that `--json` prints.
    pub fn finish(mut self, figures: &Value) -> Result<()> {
        let all = || figures.as_object().into_iter().flatten();
        let mut table = vec![vec!["figure".to_owned(), "value".to_owned()]];
        table
            .extend(all().filter_map(|(name, it)| Some(vec![name.replace('_', " "), figure(it)?])));
        let latencies = all().filter_map(|(name, ranks)| {
            let values = RANKS
                .iter()
                .map(|(key, _)| Some(ranks[key].as_f64()? / 1e3));
            Some(Series {
                name: name.trim_end_matches("_latency_us").replace('_', " "),
                values: values.collect::<Option<_>>()?,
            })
        });
        let latency = Chart {
            title: "Latency by percentile, ms".to_owned(),
            kind: Kind::LogLines,
            labels: RANKS.map(|(_, label)| label.to_owned()).into(),
            series: latencies.collect(),
        };
        let charts = [self.throughput(), latency].into_iter();
        let section = Section {
            title: "The measured window".to_owned(),
            notes: vec![
                std::env::args_os()
                    .skip(1)
                    .fold("tailrace".to_owned(), |line, word| {
                        format!("{line} {}", word.display())
                    }),
            ],
            charts: charts.filter(|chart| !chart.series.is_empty()).collect(),
            table,
        };
        let page = Page {
            title: "Tailrace load report".to_owned(),
            sections: vec![section],
        };
        let html = page.html()?;
        let written = (self.file.set_len(0)).and_then(|()| self.file.write_all(html.as_bytes()));
        written.context("cannot write the HTML report")
    }

    fn throughput(&self) -> Chart {
        let steps = || (self.samples.windows(2)).filter(|pair| seconds(&pair[0], &pair[1]) > 0.0);
        let rates = |name: &str, count: fn(&Totals) -> u64| {
            let rate = |pair: &[Totals]| {
                count(&pair[1]).saturating_sub(count(&pair[0])) as f64 / seconds(&pair[0], &pair[1])
            };
            let (name, values): (_, Vec<f64>) = (name.to_owned(), steps().map(rate).collect());
            (values.iter().any(|rate| *rate > 0.0)).then_some(Series { name, values })
        };
        let series = [
            rates("produced", |it| it.produced),
            rates("consumed", |it| it.consumed),
        ];
        let label = |pair: &[Totals]| format!("{:.0} s", seconds(&self.samples[0], &pair[1]));
        Chart {
            title: "Records a second".to_owned(),
            kind: Kind::Lines,
            labels: steps().map(label).collect(),
            series: series.into_iter().flatten().collect(),
        }
    }
}

fn seconds(from: &Totals, to: &Totals) -> f64 {
    to.elapsed.saturating_sub(from.elapsed).as_secs_f64()
}
