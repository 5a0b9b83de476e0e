//! A connection's incoming frames, and the watch on a client that is idle or stuck.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{self, Poll};
use std::time::Instant;

use anyhow::bail;
use futures::FutureExt;

use crate::config::Config;
use crate::io::Io;
use crate::net::{Frame, FrameReader, ReadError};

pub(super) struct Activity {
    pub latest: Cell<Instant>,
    unfinished_since: Cell<Option<Instant>>,
}

impl Activity {
    pub fn new(now: Instant) -> Activity {
        Activity {
            latest: Cell::new(now),
            unfinished_since: Cell::new(None),
        }
    }

    /// Returns once the connection has been idle or stuck for too long.
    pub async fn watch(&self, io: &Io, config: &Config) -> anyhow::Result<()> {
        let (idle_max, request_max) = (config.connection_idle, config.request_time_max);
        loop {
            let idle_at = self.latest.get() + idle_max;
            let stuck_at = self.unfinished_since.get().unwrap_or(io.now()) + request_max;
            if io.now() >= stuck_at {
                bail!("a request has been unfinished for {request_max:?} (socket.request.max.ms)");
            } else if io.now() >= idle_at {
                return Ok(());
            }
            io.sleep_until(idle_at.min(stuck_at)).await;
        }
    }
}

pub(super) struct Inbound<'a> {
    pub frames: FrameReader,
    pub activity: &'a Activity,
}

impl Inbound<'_> {
    pub fn take_frame(&mut self) -> Result<Option<Frame>, ReadError> {
        let frame = self.frames.take_frame();
        self.activity
            .unfinished_since
            .set(self.frames.unfinished_since());
        frame
    }

    pub fn poll_receive(&mut self, context: &mut task::Context<'_>) -> Poll<Result<(), ReadError>> {
        let received = self.frames.poll_receive(context);
        self.activity
            .unfinished_since
            .set(self.frames.unfinished_since());
        received
    }

    /// Runs `task`, which may wait for long, unless the client hangs up first.
    pub async fn while_open<T>(&mut self, task: impl Future<Output = T>) -> Result<T, ReadError> {
        let mut task = pin!(task);
        poll_fn(|context| {
            if let Poll::Ready(value) = task.poll_unpin(context) {
                return Poll::Ready(Ok(value));
            }
            while self.poll_receive(context)?.is_ready() {}
            Poll::Pending
        })
        .await
    }
}
