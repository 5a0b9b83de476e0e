//! `tailrace log dump`: a line for each thing in a log.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{describe, open, verdict};
use crate::cli::output::{Format, cell, progress_beside, unbuffered_stdout};
use crate::cli::record::RecordJson;
use crate::cli::text::{printable, write_json_line};
use crate::cli::values::time_text;
use crate::log::inspect::{Batch, CheckpointFacts, Event, Finding, IndexEntry};
use crate::records::{Decoder, Marker, Record};

#[derive(clap::Args)]
pub struct Args {
    /// A data directory, a partition's directory, or a segment.
    path: PathBuf,
    /// Also print each record, with its key, value and headers.
    #[arg(long)]
    records: bool,
    /// Also print the entries of the indexes. An index as PATH implies it.
    #[arg(long)]
    indexes: bool,
}

struct Dump {
    out: BufWriter<File>,
    is_json: bool,
    partition: String,
    /// The last that was named in text.
    file: PathBuf,
}

pub fn run(args: &Args, format: Format) -> Result<()> {
    let inspection = open(&args.path)?;
    let with_indexes = args.indexes || args.path.to_string_lossy().ends_with("index");
    let out = unbuffered_stdout()?;
    let progress = progress_beside(&out, Some(inspection.bytes()));
    let mut dump = Dump {
        out: BufWriter::new(out),
        is_json: format.json,
        partition: String::new(),
        file: PathBuf::new(),
    };
    let (mut decoder, mut findings) = (Decoder::new(), Vec::new());
    let printed = inspection.run(&mut |event| match event {
        Event::Log(name) => {
            (dump.partition, dump.file) = (name.to_owned(), PathBuf::new());
            Ok(())
        }
        Event::Checkpoint(file, facts) => dump.checkpoint(file, facts),
        Event::Batch(batch) => {
            progress.inc(if batch.is_journaled {
                0
            } else {
                batch.header.size() as u64
            });
            dump.batch(&batch)?;
            if args.records && !batch.header.is_control() {
                let records = decoder
                    .records(batch.header, batch.body)
                    .into_iter()
                    .flatten();
                records.flatten().try_for_each(|it| dump.record(&it))?;
            }
            Ok(())
        }
        Event::IndexEntry(file, position, entry) if with_indexes => {
            dump.index_entry(file, position, entry)
        }
        Event::IndexEntry(..) => Ok(()),
        Event::Finding(finding) => {
            let printed = dump.finding(&finding);
            findings.push(finding);
            printed
        }
    });
    let printed = printed.and_then(|()| dump.out.flush());
    verdict(&findings).and(printed.map_err(Into::into))
}

impl Dump {
    fn line(&mut self, kind: &str, file: &Path, fields: &[(&str, Value)]) -> io::Result<()> {
        let name = file.to_string_lossy();
        if self.is_json {
            let place = [
                ("kind", json!(kind)),
                ("partition", json!(self.partition)),
                ("file", json!(name)),
            ];
            let all = place
                .iter()
                .chain(fields)
                .map(|(key, it)| (key.to_string(), it.clone()));
            return write_json_line(&mut self.out, &Map::from_iter(all));
        }
        if self.file != file {
            file.clone_into(&mut self.file);
            let heading = format!("# {} in {name}", self.partition);
            writeln!(self.out, "{}", printable(heading.as_bytes()))?;
        }
        write!(self.out, "{kind}")?;
        for (key, value) in fields
            .iter()
            .filter(|it| !matches!(it.1, Value::Null | Value::Bool(false)))
        {
            match value.as_i64().filter(|_| key.ends_with("timestamp")) {
                Some(time) => write!(self.out, " {key}={}", time_text(time))?,
                None => write!(self.out, " {key}={}", cell(value))?,
            }
        }
        writeln!(self.out)
    }

    fn checkpoint(&mut self, file: &Path, facts: CheckpointFacts) -> io::Result<()> {
        let fields = [
            ("segments", json!(facts.segments)),
            ("deleted_below", json!(facts.deleted_below)),
            ("high_watermark", json!(facts.high_watermark)),
            ("end_offset", json!(facts.end_offset)),
            ("leader_epoch", json!(facts.leader_epoch)),
            ("producers", json!(facts.producers)),
            ("generation", json!(facts.generation)),
        ];
        self.line("checkpoint", file, &fields)
    }

    fn batch(&mut self, batch: &Batch<'_>) -> io::Result<()> {
        let (header, marker) = (batch.header, Marker::parse(batch.header, batch.body));
        let of_producer = |number: i64| json!(header.has_producer_id().then_some(number));
        let fields = [
            ("position", json!(batch.position)),
            ("base_offset", json!(header.base_offset())),
            ("last_offset", json!(header.last_offset())),
            ("records", json!(header.record_count())),
            ("bytes", json!(header.size())),
            ("compression", json!(header.compression().to_string())),
            ("leader_epoch", json!(header.leader_epoch())),
            ("max_timestamp", json!(header.max_timestamp())),
            ("log_append_time", json!(header.is_log_append_time())),
            ("producer_id", of_producer(header.producer_id())),
            (
                "producer_epoch",
                of_producer(header.producer_epoch().into()),
            ),
            ("sequence", of_producer(header.base_sequence().into())),
            ("transactional", json!(header.is_transactional())),
            (
                "outcome",
                json!(marker.map(|it| if it.is_commit { "commit" } else { "abort" })),
            ),
            (
                "coordinator_epoch",
                json!(marker.map(|it| it.coordinator_epoch)),
            ),
            ("only_in_journal", json!(batch.is_journaled)),
        ];
        let kind = if header.is_control() {
            "marker"
        } else {
            "batch"
        };
        self.line(kind, batch.file, &fields)
    }

    fn record(&mut self, record: &Record<'_>) -> io::Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            kind: &'a str,
            partition: &'a str,
            #[serde(flatten)]
            record: RecordJson<'a>,
        }
        if self.is_json {
            let (kind, partition) = ("record", self.partition.as_str());
            return write_json_line(
                &mut self.out,
                &Line {
                    kind,
                    partition,
                    record: record.into(),
                },
            );
        }
        write!(self.out, "  record ")?;
        write_json_line(&mut self.out, &RecordJson::from(record))
    }

    fn index_entry(&mut self, file: &Path, position: u64, entry: IndexEntry) -> io::Result<()> {
        let (kind, fields) = match entry {
            IndexEntry::Offset { offset, position } => (
                "index",
                vec![("offset", offset), ("batch_position", position as i64)],
            ),
            IndexEntry::Time { timestamp, offset } => (
                "timeindex",
                vec![("timestamp", timestamp), ("offset", offset)],
            ),
            IndexEntry::Abort {
                producer_id,
                first_offset,
                marker_offset,
            } => (
                "abortindex",
                vec![
                    ("producer_id", producer_id),
                    ("first_offset", first_offset),
                    ("marker_offset", marker_offset),
                ],
            ),
        };
        let fields = [("position", position as i64)].into_iter().chain(fields);
        self.line(
            kind,
            file,
            &Vec::from_iter(fields.map(|(key, it)| (key, json!(it)))),
        )
    }

    fn finding(&mut self, finding: &Finding) -> io::Result<()> {
        let kind = if finding.is_damage {
            "damage"
        } else {
            "warning"
        };
        if self.is_json {
            let fields = [
                ("position", json!(finding.position)),
                ("what", json!(finding.what)),
            ];
            return self.line(kind, &finding.file, &fields);
        }
        writeln!(
            self.out,
            "{kind}: {}",
            printable(describe(finding).as_bytes())
        )
    }
}
