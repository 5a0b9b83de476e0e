//! The broker's own log, on standard error. One thread writes it, so that a pipe or a disk that is
//! slow or full holds up nobody else. Lines that find no room meanwhile are dropped and counted.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam::queue::SegQueue;
use nix::sys::signal::{SigSet, SigmaskHow};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::LoggingConfig;

const QUEUED_BYTES_MAX: usize = 4 << 20;
/// How long an ending process waits for its last lines.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(1);

static LINES: SegQueue<Vec<u8>> = SegQueue::new();
/// With the line that is being written.
static QUEUED_BYTES: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);
static WRITER: OnceLock<Thread> = OnceLock::new();

pub fn start(config: &LoggingConfig) -> io::Result<()> {
    // The thread inherits this mask, and so leaves signals to the one that waits for them.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let writer = thread::Builder::new().name("log".into()).spawn(write_lines);
    mask.thread_set_mask()?;
    let writer = writer?;
    WRITER.get_or_init(|| writer.thread().clone());

    let lines = tracing_subscriber::fmt::layer()
        .with_writer(Line::default)
        .log_internal_errors(false);
    let lines = match config.is_json {
        true => lines.json().flatten_event(true).boxed(),
        false => lines.with_target(false).boxed(),
    };
    let crate_name = env!("CARGO_CRATE_NAME");
    let levels = Targets::new()
        .with_target(crate_name, config.level)
        // A quieter log must not switch the audit off.
        .with_target(format!("{crate_name}::audit"), Level::INFO)
        .with_default(config.level.min(Level::WARN));
    tracing_subscriber::registry()
        .with(lines)
        .with(levels)
        .init();

    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        flush();
        report_panic(panic);
    }));
    Ok(())
}

/// For a process that is about to end.
pub fn flush() {
    let deadline = Instant::now() + FLUSH_PATIENCE;
    while QUEUED_BYTES.load(SeqCst) > 0 && Instant::now() < deadline {
        thread::sleep(PAUSE);
    }
}

/// For a thread that may wait, and would rather than lose its next line.
pub fn await_room() {
    while QUEUED_BYTES.load(SeqCst) > QUEUED_BYTES_MAX / 2 {
        thread::sleep(10 * PAUSE);
    }
}

pub fn dropped_lines() -> u64 {
    DROPPED.load(SeqCst)
}

/// One event, which is queued when it is whole.
#[derive(Default)]
struct Line(Vec<u8>);

impl Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let add = |bytes: usize| Some(bytes + self.0.len()).filter(|sum| *sum <= QUEUED_BYTES_MAX);
        if QUEUED_BYTES.fetch_update(SeqCst, SeqCst, add).is_ok() {
            LINES.push(std::mem::take(&mut self.0));
        } else {
            DROPPED.fetch_add(1, SeqCst);
        }
        WRITER.get().into_iter().for_each(Thread::unpark);
    }
}

fn write_lines() {
    let mut reported = 0;
    loop {
        let mut is_writable = true;
        while let Some(line) = LINES.pop() {
            is_writable = io::stderr().write_all(one_line(&line).as_bytes()).is_ok();
            DROPPED.fetch_add(u64::from(!is_writable), SeqCst);
            QUEUED_BYTES.fetch_sub(line.len(), SeqCst);
        }
        let dropped = dropped_lines();
        if dropped > reported && is_writable {
            let count = dropped - std::mem::replace(&mut reported, dropped);
            tracing::warn!("{count} lines were dropped, as standard error did not take them");
        } else {
            thread::park();
        }
    }
}

/// Clients choose some of the text, and must not start a line of their own with it. The escapes
/// are JSON's, so they suit both formats.
fn one_line(event: &[u8]) -> String {
    let text = String::from_utf8_lossy(event.strip_suffix(b"\n").unwrap_or(event));
    let mut line = String::with_capacity(event.len());
    for letter in text.chars() {
        match letter {
            '\n' => line.push_str("\\n"),
            _ if letter.is_control() => line.push_str(&format!("\\u{:04x}", u32::from(letter))),
            _ => line.push(letter),
        }
    }
    line + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_find_no_room_are_counted() {
        (0..6).for_each(|_| drop(Line(vec![b'x'; QUEUED_BYTES_MAX / 4])));
        assert_eq!((LINES.len(), dropped_lines()), (4, 2));
    }

    #[test]
    fn an_event_stays_on_one_line() {
        let line = one_line("group é\nERROR forged\r\u{9b}\n".as_bytes());
        assert_eq!(line, "group é\\nERROR forged\\u000d\\u009b\n");
    }
}
