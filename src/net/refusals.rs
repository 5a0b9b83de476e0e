//! Logs why connections are closed, at a rate that clients cannot use to flood the log.

use std::cell::Cell;
use std::fmt::Arguments;
use std::time::{Duration, Instant};

use crate::io::Io;

const LINES_PER_PERIOD: u32 = 20;
const PERIOD: Duration = Duration::from_secs(10);

thread_local! {
    /// When this shard's period ends, and its refusals so far.
    static RECENT: Cell<Option<(Instant, u32)>> = const { Cell::new(None) };
}

pub fn log_refusal(io: &Io, reason: Arguments<'_>) {
    let running = RECENT.get().filter(|(end, _)| io.now() < *end);
    let (end, count) = running.unwrap_or((io.now() + PERIOD, 0));
    RECENT.set(Some((end, count.saturating_add(1))));
    if count < LINES_PER_PERIOD {
        tracing::warn!("{reason}");
    } else if count == LINES_PER_PERIOD {
        tracing::warn!("more connections are being closed than are logged");
    }
}
