//! Threads for long computations, and for the few rare calls that block and that the ring cannot make.

use std::path::PathBuf;
use std::sync::{LazyLock, mpsc};
use std::{fs, io, thread};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::LocalBoxFuture;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::io::{Burden, Job};

/// A crowd of new connections may take this share of the cores, and at least one.
const CORES_PER_COMPUTING_THREAD: usize = 4;

pub fn offload(burden: Burden, job: Job) {
    static JOBS: LazyLock<crossbeam::channel::Sender<Job>> = LazyLock::new(|| {
        let (jobs, queue) = crossbeam::channel::unbounded::<Job>();
        let cpus = process_cpus().unwrap_or_default();
        let is_usable = |cpu: &usize| cpus.is_set(*cpu) == Ok(true);
        let cores = (0..CpuSet::count()).filter(is_usable).count();
        for _ in 0..(cores / CORES_PER_COMPUTING_THREAD).max(1) {
            let queue = queue.clone();
            start("compute", move || queue.iter().for_each(|job| job()))
                .expect("cannot start a thread");
        }
        jobs
    });
    match burden {
        Burden::Computes => JOBS.send(job).expect("the threads never end"),
        Burden::Blocks => drop(start("helper", job)),
    }
}

/// Those of the main thread, which is not pinned.
fn process_cpus() -> nix::Result<CpuSet> {
    sched_getaffinity(Pid::this())
}

/// A thread inherits its starter's CPUs, and a shard has only one.
fn start(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let unpinned = move || {
        // If this fails the thread shares the shard's CPU, and still does its work.
        let _ = process_cpus().and_then(|cpus| sched_setaffinity(Pid::from_raw(0), &cpus));
        run();
    };
    thread::Builder::new()
        .name(name.into())
        .spawn(unpinned)
        .map(drop)
}

pub fn off_thread<T: Send + 'static>(
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> LocalBoxFuture<'static, io::Result<T>> {
    let (reply, result) = oneshot::channel();
    let started = start("helper", move || drop(reply.send(call())));
    async move {
        started?;
        result.await.expect("a panic ends the process")
    }
    .boxed_local()
}

/// One at a time, since a removal can keep the disk busy for minutes.
pub fn remove_tree(dir: PathBuf) {
    static DOOMED: LazyLock<mpsc::Sender<PathBuf>> = LazyLock::new(|| {
        let (doomed, queue) = mpsc::channel::<PathBuf>();
        let remove_all = move || {
            for dir in queue {
                if let Err(error) = fs::remove_dir_all(&dir) {
                    tracing::error!("cannot remove {dir:?}: {error}");
                }
            }
        };
        thread::Builder::new()
            .name("trash".into())
            .spawn(remove_all)
            .expect("cannot start a thread");
        doomed
    });
    DOOMED.send(dir).expect("the thread never ends");
}
