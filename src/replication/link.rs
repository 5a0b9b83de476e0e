//! What both ends of a pull connection do alike: read and write frames, and notice silence.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use anyhow::bail;
use futures::future::select;

use super::Replication;

use crate::net::{self, Frame, FrameReader, Socket};
use crate::protocol::ResponseFrames;

/// An end that has sent nothing for this long sends an empty frame.
const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// Counted in those periods, so that a pause of this process is not taken for the other's silence.
const SILENT_PERIODS_MAX: u32 = 10;

pub struct Link {
    replication: Rc<Replication>,
    socket: Rc<Socket>,
    silent_periods: Cell<u32>,
    has_sent: Cell<bool>,
}

impl Link {
    pub fn new(replication: Rc<Replication>, socket: Socket) -> Link {
        Link {
            replication,
            socket: Rc::new(socket),
            silent_periods: Cell::new(0),
            has_sent: Cell::new(false),
        }
    }

    pub async fn send(&self, frames: &mut ResponseFrames) -> anyhow::Result<()> {
        self.has_sent.set(true);
        let Replication {
            shard,
            slow_followers,
            ..
        } = &*self.replication;
        Ok(net::send(
            &shard.io,
            &self.socket,
            frames.take(),
            slow_followers,
            || {},
        )
        .await?)
    }

    /// Hands each frame to `on_frame` while `write` runs, until either fails or the other end falls
    /// silent. `nudge` has to make `write` send something.
    pub async fn run(
        &self,
        on_frame: impl FnMut(Frame) -> anyhow::Result<()>,
        write: impl Future<Output = anyhow::Result<Infallible>>,
        nudge: impl Fn(),
    ) -> anyhow::Error {
        let (read, write, watch) = (
            pin!(self.read(on_frame)),
            pin!(write),
            pin!(self.watch(nudge)),
        );
        let working = pin!(async { select(read, write).await.factor_first().0 });
        let Err(error) = select(working, watch).await.factor_first().0;
        error
    }

    async fn read(
        &self,
        mut on_frame: impl FnMut(Frame) -> anyhow::Result<()>,
    ) -> anyhow::Result<Infallible> {
        let (io, budget) = (
            self.replication.shard.io.clone(),
            self.replication.frames.clone(),
        );
        // The other end is a broker, and may hold a batch that is over this one's limits.
        let mut reader = FrameReader::new(io, self.socket.clone(), budget, |_| i32::MAX as usize);
        loop {
            while let Some(frame) = reader.take_frame()? {
                on_frame(frame)?;
            }
            poll_fn(|context| reader.poll_receive(context)).await?;
            self.silent_periods.set(0);
        }
    }

    async fn watch(&self, nudge: impl Fn()) -> anyhow::Result<Infallible> {
        while self.silent_periods.get() < SILENT_PERIODS_MAX {
            self.replication.shard.io.sleep(KEEP_ALIVE).await;
            self.silent_periods.update(|periods| periods + 1);
            if !self.has_sent.replace(false) {
                nudge();
            }
        }
        bail!(
            "nothing has arrived for {:?}",
            KEEP_ALIVE * SILENT_PERIODS_MAX
        )
    }
}
