//! What commands print: tables for people, or the same values as JSON, and progress.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use comfy_table::presets::NOTHING;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Map, Value};

use super::text::{printable, write_json_line};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON.
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    /// Says what a command did.
    pub fn done(self, sentence: &str, value: Value) -> io::Result<()> {
        self.print(|| printable(sentence.as_bytes()).into_owned(), || value)
    }

    fn print(self, text: impl FnOnce() -> String, json: impl FnOnce() -> Value) -> io::Result<()> {
        let mut out = Vec::new();
        match self.json {
            true => write_json_line(&mut out, &json())?,
            false => writeln!(out, "{}", text())?,
        }
        io::stdout().write_all(&out)
    }
}

pub struct Table {
    columns: Vec<&'static str>,
    rows: Vec<Vec<Value>>,
}

impl Table {
    /// The columns are JSON keys, and headings once they are in capitals.
    pub fn new(columns: &[&'static str]) -> Self {
        Self {
            columns: columns.to_vec(),
            rows: Vec::new(),
        }
    }

    /// `cells` is an array, with a value for each column.
    pub fn row(&mut self, cells: Value) {
        match cells {
            Value::Array(cells) if cells.len() == self.columns.len() => self.rows.push(cells),
            other => unreachable!("{other} does not fit {:?}", self.columns),
        }
    }

    pub fn print(&self, format: Format) -> io::Result<()> {
        format.print(|| self.text(), || self.json())
    }

    fn text(&self) -> String {
        let headings = self.columns.iter().map(|name| heading(name)).collect();
        let rows = self.rows.iter().map(|row| row.iter().map(cell).collect());
        aligned(std::iter::once(headings).chain(rows))
    }

    fn json(&self) -> Value {
        let keys = || self.columns.iter().map(|name| name.to_string());
        let object = |row: &Vec<Value>| keys().zip(row.iter().cloned()).collect::<Map<_, _>>();
        self.rows.iter().map(object).collect()
    }
}

/// Single values and then tables, which make one JSON object. As text, empty tables are left out.
#[derive(Default)]
pub struct Report {
    fields: Vec<(&'static str, Value)>,
    tables: Vec<(&'static str, Table)>,
}

impl Report {
    pub fn field(mut self, name: &'static str, value: Value) -> Self {
        self.fields.push((name, value));
        self
    }

    pub fn table(mut self, name: &'static str, table: Table) -> Self {
        self.tables.push((name, table));
        self
    }

    pub fn print(&self, format: Format) -> io::Result<()> {
        format.print(|| self.text(), || self.json())
    }

    fn text(&self) -> String {
        let fields = self.fields.iter();
        let fields = aligned(fields.map(|(name, value)| vec![heading(name), cell(value)]));
        let tables = self.tables.iter().filter(|(_, it)| !it.rows.is_empty());
        let tables = tables.map(|(name, table)| format!("{}\n{}", heading(name), table.text()));
        let parts = std::iter::once(fields).chain(tables);
        Vec::from_iter(parts.filter(|part| !part.is_empty())).join("\n\n")
    }

    fn json(&self) -> Value {
        let tables = self.tables.iter().map(|(name, it)| (*name, it.json()));
        self.fields.iter().cloned().chain(tables).collect()
    }
}

fn heading(name: &str) -> String {
    name.replace('_', "-").to_uppercase()
}

/// A value as people read it.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::Bool(is_so) => if *is_so { "yes" } else { "no" }.to_owned(),
        Value::String(text) if text.is_empty() => "-".to_owned(),
        Value::String(text) => printable(text.as_bytes()).into_owned(),
        Value::Array(items) if items.is_empty() => "-".to_owned(),
        Value::Array(items) => Vec::from_iter(items.iter().map(cell)).join(","),
        other => printable(other.to_string().as_bytes()).into_owned(),
    }
}

fn aligned(rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(NOTHING).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Shows what is about to be asked, apart from the command's own output.
pub fn preview(table: &Table) {
    drop(writeln!(io::stderr(), "{}", table.text()));
}

pub fn warn(text: &str) {
    let text = printable(text.as_bytes());
    drop(writeln!(io::stderr(), "warning: {text}"));
}

/// Counts bytes. It draws nothing unless stderr is a terminal.
pub fn progress(total_bytes: Option<u64>) -> ProgressBar {
    let (bar, template) = match total_bytes {
        Some(total) => (
            ProgressBar::new(total),
            "{bar:30} {bytes} of {total_bytes}, {eta} left {wide_msg}",
        ),
        None => (
            ProgressBar::new_spinner(),
            "{spinner} {bytes}, {bytes_per_sec} {wide_msg}",
        ),
    };
    styled(bar, template)
}

/// Counts offsets, of which `done` were covered before.
pub fn progress_in_offsets(done: u64, total: u64) -> ProgressBar {
    let bar = ProgressBar::new(total).with_position(done);
    bar.reset_eta();
    styled(
        bar,
        "{bar:30} {human_pos} of {human_len} offsets, {eta} left",
    )
}

/// Counts bytes beside a stream of output, unless that may reach the screen too.
pub fn progress_beside(out: &File, total_bytes: Option<u64>) -> ProgressBar {
    match out.metadata().is_ok_and(|it| it.is_file()) {
        true => progress(total_bytes),
        false => ProgressBar::hidden(),
    }
}

/// For much output: `io::stdout` searches every write for line ends.
pub fn unbuffered_stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// Shows that `work` is under way, until it is dropped.
pub fn waiting(work: &'static str) -> ProgressBar {
    styled(ProgressBar::new_spinner(), "{spinner} {msg}, {elapsed}").with_message(work)
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(PROGRESS_INTERVAL);
    }
    bar
}
