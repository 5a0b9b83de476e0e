//! Shard threads: a pinned glommio executor each, whose main task drives the shard's own ring.
//!
//! This is the only module that names glommio or io-uring.

mod background;
mod descriptor;
mod driver;
mod helpers;
mod mapping;
mod ring;

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{Resource, getrlimit};

use crate::config::ShardConfig;
use crate::io::{Doorbell, Io, Mailboxes, Mesh, Reactor, ShardId};
use background::Background;
pub use descriptor::adopt;
use driver::LinuxDriver;
use ring::{Ring, Wait};

/// glommio refuses to start with less.
pub const LOCKED_MEMORY_MIN_BYTES: u64 = 512 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error(
        "io_uring is blocked or too old ({0}). Tailrace needs Linux 6.1 or later, the sysctl \
         kernel.io_uring_disabled at 0, and a seccomp profile that allows the io_uring system calls"
    )]
    IoUring(io::Error),
    #[error(
        "the locked-memory limit is {0} bytes, and io_uring needs {LOCKED_MEMORY_MIN_BYTES}. \
         Raise it with `ulimit -l` or systemd's LimitMEMLOCK"
    )]
    LockedMemory(u64),
    #[error("cannot start the control thread's ring: {0}")]
    Control(String),
    #[error("cannot start shard {shard} on CPU {cpu}: {cause}")]
    Shard {
        shard: ShardId,
        cpu: usize,
        cause: String,
    },
}

/// The control thread has few operations in flight.
const CONTROL_RING_DEPTH: u32 = 256;

/// Whether this process may use io_uring.
pub fn probe_io_uring() -> io::Result<()> {
    Ring::probe()
}

fn check_host() -> Result<(), RuntimeError> {
    Ring::probe().map_err(RuntimeError::IoUring)?;
    if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_MEMLOCK)
        && limit < LOCKED_MEMORY_MIN_BYTES
    {
        return Err(RuntimeError::LockedMemory(limit));
    }
    Ok(())
}

/// Runs `task` on this thread, with a ring of its own. Tasks that it spawns end with it.
pub fn run_control<T: 'static>(
    task: impl AsyncFnOnce(Io) -> T + 'static,
) -> Result<T, RuntimeError> {
    check_host()?;
    let executor = executor(Placement::Unbound).map_err(RuntimeError::Control)?;
    let result = executor.run(async {
        let mut plane = DataPlane::new(CONTROL_RING_DEPTH, None, Duration::ZERO)
            .map_err(|error| RuntimeError::Control(error.to_string()))?;
        let (io, result) = (plane.reactor.io().clone(), Rc::new(Cell::new(None)));
        let finished = result.clone();
        io.clone()
            .spawn(async move { finished.set(Some(task(io).await)) });
        let value = plane.run(|| result.take()).await;
        // The kernel may still hold buffers of its operations.
        std::mem::forget(plane);
        Ok(value)
    });
    std::mem::forget(executor);
    result
}

fn executor(placement: Placement) -> Result<LocalExecutor, String> {
    // glommio's own rings carry only its timers, so they get the least that it accepts.
    let builder = LocalExecutorBuilder::new(placement)
        .io_memory(0)
        .ring_depth(8);
    builder.make().map_err(|error| error.to_string())
}

/// Starts a thread for each shard. They run until the process ends.
pub fn start(shards: &[ShardConfig]) -> Result<Mailboxes, RuntimeError> {
    check_host()?;
    let mailboxes = Mailboxes::new(shards.len());
    for (shard, config) in mailboxes.shards().zip(shards) {
        start_shard(shard, config.clone(), mailboxes.clone()).map_err(|cause| {
            RuntimeError::Shard {
                shard,
                cpu: config.cpu,
                cause,
            }
        })?;
    }
    Ok(mailboxes)
}

fn start_shard(shard: ShardId, config: ShardConfig, mailboxes: Mailboxes) -> Result<(), String> {
    let (report, started) = mpsc::channel();
    let run = move || match executor(Placement::Fixed(config.cpu)) {
        Err(error) => drop(report.send(Err(error))),
        Ok(executor) => executor.run(async {
            match DataPlane::new(config.ring_depth, Some(config.cpu), config.busy_poll) {
                Err(error) => drop(report.send(Err(error.to_string()))),
                Ok(mut plane) => {
                    Mesh::join(plane.reactor.io().clone(), shard, mailboxes);
                    drop(report.send(Ok(())));
                    plane.run(|| None).await
                }
            }
        }),
    };
    let thread = std::thread::Builder::new().name(format!("shard-{shard}"));
    thread.spawn(run).map_err(|error| error.to_string())?;
    started.recv().map_err(|error| error.to_string())?
}

/// The task that works in turns: reap completions, run what is ready, submit everything at once.
struct DataPlane {
    driver: Rc<LinuxDriver>,
    reactor: Reactor,
    doorbell: Arc<Doorbell>,
    busy_poll: Duration,
}

impl DataPlane {
    fn new(ring_depth: u32, cpu: Option<usize>, busy_poll: Duration) -> io::Result<DataPlane> {
        let interrupt = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let ring = Ring::new(ring_depth, cpu, interrupt.clone())?;
        let doorbell = Doorbell::new(move || {
            interrupt.write(1).expect("an eventfd counts far higher");
        });
        let background = Background::new(doorbell.clone());
        let driver = Rc::new(LinuxDriver { ring, background });
        Ok(DataPlane {
            reactor: Reactor::new(driver.clone(), doorbell.clone()),
            driver,
            doorbell,
            busy_poll,
        })
    }

    /// Returns once `result` gives something.
    async fn run<T>(&mut self, result: impl Fn() -> Option<T>) -> T {
        let mut last_work = Instant::now();
        loop {
            self.reactor.turn();
            if let Some(value) = result() {
                return value;
            }
            if self.driver.background.is_runnable() {
                glommio::executor().yield_task_queue_now().await;
                self.reactor.release_yielded();
                self.doorbell.ring();
            }
            let now = self.reactor.io().now();
            if self.doorbell.has_rung() {
                last_work = now;
            }
            let wait = if now - last_work < self.busy_poll || !self.doorbell.try_sleep() {
                Wait::No
            } else {
                let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
                self.reactor
                    .next_deadline()
                    .map(left)
                    .map_or(Wait::Forever, Wait::AtMost)
            };
            self.driver.ring.enter(wait);
            // From here on a wake needs no system call.
            self.doorbell.reset();
            if self
                .driver
                .ring
                .reap(|token, result| self.reactor.complete(token, result))
                > 0
                && !self.busy_poll.is_zero()
            {
                last_work = Instant::now();
            }
        }
    }
}
