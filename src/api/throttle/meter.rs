//! Measures how long a connection's task keeps its shard busy. Its waits are not counted.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::time::{Duration, Instant};

use crate::io::Io;

#[derive(Default)]
pub struct Meter {
    /// When the task last began to run, or was last read. `None` while nothing is measured.
    since: Cell<Option<Instant>>,
    spent: Cell<Duration>,
}

impl Meter {
    pub async fn measure<T>(&self, io: &Io, mut task: Pin<&mut impl Future<Output = T>>) -> T {
        poll_fn(|context| {
            self.since.update(|since| since.map(|_| io.driver().now()));
            let polled = task.as_mut().poll(context);
            self.catch_up(io);
            polled
        })
        .await
    }

    fn catch_up(&self, io: &Io) {
        if let Some(since) = self.since.get() {
            let now = io.driver().now();
            self.spent.update(|spent| spent + (now - since));
            self.since.set(Some(now));
        }
    }

    pub fn set_running(&self, io: &Io, is_running: bool) {
        if is_running != self.since.get().is_some() {
            self.since.set(is_running.then(|| io.driver().now()));
            self.spent.take();
        }
    }

    /// The time since the last call. Only the measured task calls it.
    pub fn take(&self, io: &Io) -> Duration {
        self.catch_up(io);
        self.spent.take()
    }
}
