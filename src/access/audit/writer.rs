//! The thread that writes the audit log, to a file of its own or to the broker's log.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Event, LANES, WRITER};
use crate::logging;

/// Between rounds, so that a flood wakes this thread seldom.
const PAUSE: Duration = Duration::from_millis(20);
const PERIOD: Duration = Duration::from_secs(1);
/// From one lane in one round.
const LINES_PER_ROUND: usize = 4096;
/// How long a stop waits for a log that takes no more.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

/// Dropping it writes what still waits.
pub struct Writer {
    thread: JoinHandle<()>,
    is_stopping: Arc<AtomicBool>,
}

impl Writer {
    /// Once in a process.
    pub fn start(file: Option<&Path>) -> io::Result<Writer> {
        let file = file.map(AuditFile::open).transpose()?;
        let is_stopping = Arc::new(AtomicBool::new(false));
        let flag = is_stopping.clone();
        let thread = thread::Builder::new().name("audit".into());
        let thread = thread.spawn(move || run(file, &flag))?;
        WRITER.get_or_init(|| thread.thread().clone());
        Ok(Writer {
            thread,
            is_stopping,
        })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.is_stopping.store(true, SeqCst);
        self.thread.thread().unpark();
        let deadline = Instant::now() + STOP_PATIENCE;
        while !self.thread.is_finished() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

fn run(mut file: Option<AuditFile>, is_stopping: &AtomicBool) {
    let mut period_end = Instant::now();
    let (mut allowances, mut reported) = ([0; 3], [0; 3]);
    loop {
        let is_last = is_stopping.load(SeqCst);
        let is_new_period = is_last || Instant::now() >= period_end;
        if is_new_period {
            period_end = Instant::now() + PERIOD;
        }
        let (mut events, mut is_behind) = (Vec::new(), false);
        for ((lane, allowance), reported) in LANES.iter().zip(&mut allowances).zip(&mut reported) {
            let count = lane.count();
            if is_new_period {
                *allowance = lane.lines_per_second;
                if count.dropped > *reported {
                    events.push(dropped(count.kind, count.dropped - *reported));
                    *reported = count.dropped;
                }
            }
            let (before, room) = (events.len(), LINES_PER_ROUND.min(*allowance));
            let room = if is_last { usize::MAX } else { room };
            events.extend(std::iter::from_fn(|| lane.take()).take(room));
            *allowance = allowance.saturating_sub(events.len() - before);
            is_behind |= !lane.is_empty() || count.dropped > *reported;
        }
        events.sort_by_key(|event| event.time);
        // What the file does not take goes to the broker's log.
        if !file.as_mut().is_some_and(|file| file.append(&events)) {
            events.iter().for_each(log);
        }
        if is_last {
            return;
        } else if is_behind || !events.is_empty() {
            thread::sleep(PAUSE);
        } else {
            thread::park();
        }
    }
}

fn dropped(kind: &str, count: u64) -> Event {
    Event {
        time: jiff::Timestamp::now(),
        kind: "dropped",
        action: kind.to_owned(),
        detail: count.to_string(),
        ..Event::default()
    }
}

/// Every format of the log quotes and escapes a field that is a `&str`.
fn log(event: &Event) {
    let [
        kind,
        principal,
        address,
        listener,
        action,
        resource,
        detail,
        outcome,
    ] = (event.fields()).map(|(_, text)| Some(text).filter(|text| !text.is_empty()));
    // Events then wait in their lanes, where one kind cannot crowd out another.
    logging::await_room();
    tracing::info!(
        target: "tailrace::audit",
        event = kind,
        principal,
        address,
        listener,
        action,
        resource,
        detail,
        outcome,
        "audit"
    );
}

struct AuditFile {
    path: PathBuf,
    file: File,
    /// The last write may have left half a line.
    is_failing: bool,
}

impl AuditFile {
    fn open(path: &Path) -> io::Result<AuditFile> {
        let mut options = OpenOptions::new();
        Ok(AuditFile {
            path: path.to_owned(),
            file: options.append(true).create(true).mode(0o600).open(path)?,
            is_failing: false,
        })
    }

    /// False if the events may not have been written.
    fn append(&mut self, events: &[Event]) -> bool {
        if events.is_empty() {
            return true;
        }
        let written = self.write(&events.iter().map(json_line).collect::<String>());
        if let (Err(error), false) = (&written, self.is_failing) {
            tracing::error!(
                "cannot write to {}, so audit events go to this log: {error}",
                self.path.display()
            );
        }
        self.is_failing = written.is_err();
        written.is_ok()
    }

    fn write(&mut self, lines: &str) -> io::Result<()> {
        let identity = |of: fs::Metadata| (of.dev(), of.ino());
        // Rotation has moved or removed it.
        if fs::metadata(&self.path).ok().map(identity) != Some(identity(self.file.metadata()?)) {
            *self = AuditFile::open(&self.path)?;
        }
        if self.is_failing {
            self.file.write_all(b"\n")?;
        }
        self.file.write_all(lines.as_bytes())
    }
}

fn json_line(event: &Event) -> String {
    let fields = event.fields().into_iter();
    let fields: String = fields
        .filter(|(_, text)| !text.is_empty())
        .map(|(name, text)| format!(",\"{name}\":{}", Value::from(text)))
        .collect();
    format!("{{\"time\":\"{:.6}\"{fields}}}\n", event.time)
}
