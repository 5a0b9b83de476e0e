//! Reports as one HTML file, with no scripts and nothing to fetch.

mod chart;
mod run;

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use html_escape::encode_text;
use serde::Deserialize;

use chart::Chart;
pub use run::Recorder;

/// A comparison of every workload takes about 100 KB.
const INPUT_BYTES_MAX: u64 = 16 << 20;

const STYLE: &str = "\
body{font:15px/1.5 system-ui,sans-serif;color:#1c2430;max-width:1160px;margin:2em auto;padding:0 1em}\
h2{border-bottom:1px solid #d5dae1;margin-top:2em}\
table{border-collapse:collapse;margin:1em 0;font-variant-numeric:tabular-nums}\
th,td{padding:.15em 1em;text-align:right}th:first-child,td:first-child{text-align:left}\
tr:nth-child(even){background:#f2f4f7}svg{max-width:100%;height:auto}p{color:#56606e}";

#[derive(clap::Args)]
pub struct Options {
    /// The file to write
    #[arg(long, value_name = "FILE")]
    html: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    title: String,
    sections: Vec<Section>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Section {
    title: String,
    notes: Vec<String>,
    charts: Vec<Chart>,
    /// The first row has the headings.
    table: Vec<Vec<String>>,
}

/// Draws the page that standard input describes. `perf/compare` uses this, so there is one renderer.
pub fn render(options: &Options) -> Result<()> {
    let mut input = Vec::new();
    io::stdin()
        .take(INPUT_BYTES_MAX + 1)
        .read_to_end(&mut input)?;
    ensure!(
        input.len() as u64 <= INPUT_BYTES_MAX,
        "the input is over {INPUT_BYTES_MAX} bytes"
    );
    let page: Page = serde_json::from_slice(&input).context("the input is not a report")?;
    let html = page.html()?;
    let written = File::create(&options.html).and_then(|mut file| file.write_all(html.as_bytes()));
    written.with_context(|| format!("cannot write {}", options.html.display()))
}

impl Page {
    fn html(&self) -> Result<String> {
        let title = encode_text(&self.title);
        let mut html = format!(
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\
             <meta name=\"viewport\" content=\"width=device-width\">\
             <title>{title}</title><style>{STYLE}</style>\n<h1>{title}</h1>\n"
        );
        for section in &self.sections {
            writeln!(html, "<h2>{}</h2>", encode_text(&section.title))?;
            for note in &section.notes {
                writeln!(html, "<p>{}</p>", encode_text(note))?;
            }
            for chart in &section.charts {
                html += &chart.svg()?;
            }
            html += "<table>\n";
            for (number, row) in section.table.iter().enumerate() {
                let tag = if number == 0 { "th" } else { "td" };
                let cells = row
                    .iter()
                    .map(|cell| format!("<{tag}>{}</{tag}>", encode_text(cell)));
                writeln!(html, "<tr>{}</tr>", cells.collect::<String>())?;
            }
            html += "</table>\n";
        }
        Ok(html + "</html>\n")
    }
}
