//! Letting a command finish tidily when it is told to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{process, thread};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};

/// The first signal raises the flag. A second one ends the process at once.
pub fn watch_for_interrupt() -> Result<Arc<AtomicBool>> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block()?;
    let interrupted = Arc::new(AtomicBool::new(false));
    let flag = interrupted.clone();
    thread::spawn(move || {
        while signals.wait().is_ok() {
            if flag.swap(true, Ordering::SeqCst) {
                process::exit(1);
            }
        }
    });
    Ok(interrupted)
}
