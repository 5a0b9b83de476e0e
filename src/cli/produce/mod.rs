//! `tailrace produce`.

mod input;

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use memchr::memmem::Finder;
use serde_json::json;

use super::output::progress;
use super::remote::{Remote, choose_partitions, find_topics};
use super::text::counted;
use super::values::unescape;
use crate::client::{ClientError, Metadata, Producer, Producing, now_ms, topic_name};
use crate::records::Compression;
use input::{Framing, Input};

const EXAMPLES: &str = r"Examples:
  tailrace produce orders orders.jsonl --compression zstd
  echo 'user-7:logged in' | tailrace produce events --key-delimiter : --header source=shell
  tailrace produce images --whole-file --key logo logo.png
  find . -print0 | tailrace produce paths --delimiter '\0'";

/// A stream that is silent for this long has its records sent at once.
const PAUSE_MS: u8 = 2;
/// One that never pauses has them sent this often.
const LINGER_MAX: Duration = Duration::from_millis(100);

/// Bytes as one value of an option, where clap would take a `Vec` for many.
type Text = Box<[u8]>;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The topic, which must exist.
    topic: String,
    /// Files to send in turn. '-' is standard input.
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    /// The key of every record.
    #[arg(short, long, value_name = "KEY", conflicts_with = "key_delimiter")]
    key: Option<String>,
    /// What divides each record into a key and a value, such as ':' or '\t'.
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = delimiter)]
    key_delimiter: Option<Text>,
    /// What ends each record. All other bytes are then sent as they are [default: LF or CRLF]
    #[arg(short, long, value_name = "TEXT", value_parser = delimiter)]
    delimiter: Option<Text>,
    /// Send each file as one record.
    #[arg(long, conflicts_with = "delimiter")]
    whole_file: bool,
    /// A header of every record. May be repeated.
    #[arg(short = 'H', long, value_name = "KEY=VALUE", value_parser = header)]
    header: Vec<(String, String)>,
    /// Send empty values as null, which deletes their keys from a compacted topic.
    #[arg(long)]
    tombstones: bool,
    /// The partition of every record [default: by the key, as Java clients do, or else in turn]
    #[arg(short, long, value_name = "N")]
    partition: Option<i32>,
    /// none, gzip, snappy, lz4 or zstd.
    #[arg(short = 'z', long, value_name = "CODEC", default_value = "none")]
    compression: Compression,
    #[command(flatten)]
    remote: Remote,
}

fn delimiter(text: &str) -> Result<Text, &'static str> {
    let bytes = Some(unescape(text)?).filter(|bytes| !bytes.is_empty());
    Ok(bytes.ok_or("it cannot be empty")?.into())
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn run(args: &Args) -> Result<()> {
    // A wrong name must not come to light when half of the records have gone.
    let mut total_bytes = Some(0);
    for path in &args.files {
        let size = size_of(path).with_context(|| format!("cannot read {}", name_of(path)))?;
        total_bytes = total_bytes.zip(size).map(|(total, size)| total + size);
    }
    let mut client = args.remote.connect()?;
    let metadata = Metadata::of(&find_topics(&mut client, &[topic_name(&args.topic)])?);
    choose_partitions(&metadata.topics[0], args.partition.as_slice())?;
    let headers = args.header.iter();
    let headers =
        Vec::from_iter(headers.map(|(key, value)| (key.as_str(), Some(value.as_bytes()))));
    let how = Producing {
        compression: args.compression,
        headers: &headers,
        partition: args.partition.map(|index| index as usize),
    };
    let mut producer = Producer::new(&mut client, metadata, how)?;
    let progress = if args.files.iter().any(|it| is_stdin(it)) && io::stdin().is_terminal() {
        eprintln!("Type records, and Ctrl-D to end.");
        ProgressBar::hidden()
    } else {
        progress(total_bytes)
    };
    let sent = (args.files.iter()).try_for_each(|path| args.send(path, &mut producer, &progress));
    let outcome = match sent {
        Err(error) if error.is::<ClientError>() => Err(error),
        // After a fault in the input, exactly the records before it are stored.
        sent => producer.flush().map_err(Into::into).and(sent),
    };
    drop(progress);
    let count = producer.acknowledged();
    let records = counted(count as usize, "record");
    if let Err(error) = outcome {
        bail!("{error:#} ({records} acknowledged)");
    }
    let sentence = format!("Produced {records} to {}.", args.topic);
    Ok((args.remote.format).done(&sentence, json!({"topic": args.topic, "records": count}))?)
}

fn is_stdin(path: &Path) -> bool {
    path == "-"
}

fn name_of(path: &Path) -> String {
    match is_stdin(path) {
        true => "standard input".to_owned(),
        false => format!("{path:?}"),
    }
}

fn open(path: &Path) -> io::Result<File> {
    match is_stdin(path) {
        true => Ok(io::stdin().as_fd().try_clone_to_owned()?.into()),
        false => File::open(path),
    }
}

/// `None` for a stream.
fn size_of(path: &Path) -> Result<Option<u64>> {
    // Opening a named pipe and closing it again would end its writer.
    let is_stream =
        !is_stdin(path) && fs::metadata(path).map(|it| !it.is_file() && !it.is_dir())?;
    if is_stream {
        return Ok(None);
    }
    let metadata = open(path)?.metadata()?;
    ensure!(!metadata.is_dir(), "it is a directory");
    Ok(metadata.is_file().then_some(metadata.len()))
}

impl Args {
    fn send(&self, path: &Path, producer: &mut Producer, progress: &ProgressBar) -> Result<()> {
        let file = open(path).with_context(|| format!("cannot read {}", name_of(path)))?;
        let is_stream = !file.metadata()?.is_file();
        let framing = match &self.delimiter {
            Some(delimiter) => Framing::Delimiter(delimiter),
            None if self.whole_file => Framing::WholeFile,
            None => Framing::Lines,
        };
        let mut input = Input::new(file, framing);
        let mut flushed_at = Instant::now();
        loop {
            if is_stream && (flushed_at.elapsed() >= LINGER_MAX || !input.is_ready(PAUSE_MS)) {
                producer.flush()?;
                flushed_at = Instant::now();
            }
            match self.send_some(&mut input, producer) {
                Ok(0) => return Ok(()),
                Ok(read) => progress.inc(read as u64),
                Err(error) if error.is::<ClientError>() => return Err(error),
                Err(error) => bail!("record {} of {}: {error}", input.count + 1, name_of(path)),
            }
        }
    }

    /// Returns the number of bytes read.
    fn send_some(&self, input: &mut Input, producer: &mut Producer) -> Result<usize> {
        let read = input.read()?;
        let (timestamp, key) = (now_ms(), self.key.as_deref().map(str::as_bytes));
        let key_end = self.key_delimiter.as_deref().map(Finder::new);
        input.cut(read, |record| {
            let (key, value) = match &key_end {
                None => (key, record),
                Some(key_end) => match key_end.find(record) {
                    Some(end) => (
                        Some(&record[..end]),
                        &record[end + key_end.needle().len()..],
                    ),
                    None if record.trim_ascii().is_empty() => return Ok(()),
                    None => bail!("it has no key delimiter"),
                },
            };
            let is_null = self.tombstones && value.is_empty();
            Ok(producer.push(timestamp, key, (!is_null).then_some(value))?)
        })?;
        Ok(read)
    }
}
