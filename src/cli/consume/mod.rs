//! `tailrace consume`.

mod membership;
mod template;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use serde::Serialize;

use super::failure::is_stdout_closed;
use super::interrupt::watch_for_interrupt;
use super::output::{progress_beside, unbuffered_stdout, warn};
use super::record::RecordJson;
use super::remote::{Remote, choose_partitions, find_topics, topic_names};
use super::text::write_json_line;
use super::values::{self, POSITIONS};
use crate::client::{
    Client, ClientError, Event, Fetched, Fetcher, Isolation, Metadata, Offsets, Position,
    TopicPartition,
};
use crate::records::Decoder;
use membership::Membership;
use template::{FIELDS, Template};

const EXAMPLES: &str = r"Examples:
  tailrace consume orders --to-end > orders.jsonl
  tailrace consume orders --from -10 --format '%p/%o %d %k: %v\n'
  tailrace consume orders --from -15m --json | jq .value
  tailrace consume orders --group billing --count 100";

const OUTPUT_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
#[command(after_help = format!("{POSITIONS}\n\n{FIELDS}\n\n{EXAMPLES}"))]
pub struct Args {
    /// The topics to read.
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// Where to start in each partition. A group's committed offsets come first.
    #[arg(short = 'o', long, value_name = "POSITION", default_value = "start")]
    #[arg(allow_hyphen_values = true, value_parser = values::position)]
    from: Position,
    /// Stop where the partitions end now, instead of following them.
    #[arg(short = 'e', long)]
    to_end: bool,
    /// Stop after this many records.
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// Only these partitions, separated by commas.
    #[arg(short, long, value_name = "N", value_delimiter = ',')]
    partition: Vec<i32>,
    /// Join this group, and commit what has been printed.
    #[arg(short, long, value_name = "NAME", conflicts_with = "partition")]
    group: Option<String>,
    /// Include the records of open and aborted transactions.
    #[arg(long)]
    uncommitted: bool,
    /// What to print of each record.
    #[arg(
        short = 'f',
        long = "format",
        value_name = "FORMAT",
        default_value = r"%v\n"
    )]
    #[arg(value_parser = Template::parse, conflicts_with = "json")]
    template: Template,
    #[command(flatten)]
    remote: Remote,
}

/// What is to be read, as it was found when the command began.
struct Span {
    starts: Offsets,
    /// `None` follows.
    ends: Option<Offsets>,
}

impl Span {
    /// A partition that was added later is followed from its first record.
    fn of(&self, partition: &TopicPartition) -> Range<i64> {
        let find = |offsets: &Offsets| offsets.get(partition).copied().unwrap_or(0);
        find(&self.starts)..self.ends.as_ref().map_or(i64::MAX, find)
    }
}

pub fn run(args: &Args) -> Result<()> {
    let mut client = args.remote.connect()?;
    let metadata = Metadata::of(&find_topics(&mut client, &topic_names(&args.topics))?);
    let isolation = match args.uncommitted {
        true => Isolation::Uncommitted,
        false => Isolation::Committed,
    };
    let span = args.span(&mut client, &metadata, isolation)?;
    // Without a group there is nothing to finish, so a signal may end the process.
    let interrupted = match args.group {
        Some(_) => watch_for_interrupt()?,
        None => Arc::default(),
    };
    let mut fetcher = Fetcher::new(&client, metadata, isolation);
    let group = args.group.as_deref();
    let group = group.map(|name| Membership::join(&client, name, &mut fetcher, &span));
    let out = unbuffered_stdout()?;
    let mut reader = Reader {
        args,
        group: group.transpose()?,
        fetcher,
        span,
        begun: BTreeSet::new(),
        left: args.count.unwrap_or(u64::MAX),
        decoder: Decoder::new(),
        is_terminal: out.is_terminal(),
        progress: progress_beside(&out, None),
        out: BufWriter::with_capacity(OUTPUT_BYTES, out),
    };
    let outcome = reader.read(&interrupted);
    let is_cut_off =
        |error: &anyhow::Error| error.downcast_ref().is_some_and(ClientError::is_retriable);
    if let Some(group) = reader
        .group
        .filter(|_| !outcome.as_ref().is_err_and(is_cut_off))
    {
        group.leave();
    }
    outcome
}

impl Args {
    fn span(&self, client: &mut Client, metadata: &Metadata, isolation: Isolation) -> Result<Span> {
        let mut partitions = BTreeSet::new();
        for topic in &metadata.topics {
            partitions.extend(choose_partitions(topic, &self.partition)?);
        }
        let starts = client.resolve(&partitions, self.from, isolation)?;
        if let Position::Offset(offset) = self.from
            && let Some(((name, index), end)) = starts.iter().find(|(_, at)| **at < offset)
        {
            bail!(
                "offset {offset} is past the end of {}-{index}, which is {end}",
                name.0
            );
        }
        let ends = (self.to_end).then(|| client.resolve(&partitions, Position::End, isolation));
        Ok(Span {
            starts,
            ends: ends.transpose()?,
        })
    }
}

struct Reader<'a> {
    args: &'a Args,
    group: Option<Membership>,
    fetcher: Fetcher,
    span: Span,
    /// Without a group, the partitions that the fetcher has been given.
    begun: BTreeSet<TopicPartition>,
    /// Of `--count`.
    left: u64,
    decoder: Decoder,
    is_terminal: bool,
    progress: ProgressBar,
    out: BufWriter<File>,
}

#[derive(Serialize)]
struct Line<'a> {
    topic: &'a str,
    partition: i32,
    #[serde(flatten)]
    record: RecordJson<'a>,
}

impl Reader<'_> {
    fn read(&mut self, interrupted: &AtomicBool) -> Result<()> {
        while self.left > 0 && !interrupted.load(Ordering::SeqCst) {
            match &mut self.group {
                Some(group) => group.keep_up(&mut self.fetcher, &self.span)?,
                None => self.begin_new_partitions(),
            }
            if self.args.to_end && self.fetcher.is_done() {
                break;
            }
            let events = self.fetcher.poll()?;
            let is_quiet = events.is_empty();
            for event in events {
                match event {
                    Event::Records(_) if self.left == 0 => {}
                    Event::Records(fetched) => self.print(fetched)?,
                    Event::Jump {
                        partition: (name, index),
                        from,
                        to,
                    } => warn(&format!(
                        "{}-{index} has no offset {from}; going on from {to}",
                        name.0
                    )),
                }
            }
            self.out.flush()?;
            // A quiet topic gives no write that would find this out.
            if is_quiet && is_stdout_closed() && !self.fetcher.is_done() {
                return Err(io::Error::from(io::ErrorKind::BrokenPipe).into());
            }
        }
        self.group.as_mut().map_or(Ok(()), Membership::commit)
    }

    fn begin_new_partitions(&mut self) {
        let topics = &self.fetcher.metadata().topics;
        let partitions = match self.args.partition.is_empty() {
            true if topics.iter().map(|it| it.leaders.len()).sum::<usize>() > self.begun.len() => {
                Vec::from_iter(self.fetcher.metadata().partitions())
            }
            false if self.begun.is_empty() => self.span.starts.keys().cloned().collect(),
            _ => return,
        };
        for partition in partitions {
            if self.begun.insert(partition.clone()) {
                let range = self.span.of(&partition);
                self.fetcher.add(partition, range.start, range.end);
            }
        }
    }

    fn print(&mut self, fetched: Fetched) -> Result<()> {
        let (args, out, partition) = (self.args, &mut self.out, &fetched.partition);
        let next_offset = fetched.read(&mut self.decoder, |record| {
            if args.remote.format.json {
                let line = Line {
                    topic: partition.0.as_str(),
                    partition: partition.1,
                    record: record.into(),
                };
                write_json_line(out, &line)?;
            } else {
                args.template
                    .write(out, self.is_terminal, partition, record)?;
            }
            self.left -= 1;
            anyhow::Ok(self.left > 0)
        })?;
        self.progress.inc(fetched.size() as u64);
        if let Some(group) = &mut self.group {
            group.note_printed(fetched.partition, next_offset);
        }
        Ok(())
    }
}
