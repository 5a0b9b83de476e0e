//! Threads for the few rare calls that block and that the ring cannot make.

use std::path::PathBuf;
use std::sync::{LazyLock, mpsc};
use std::{fs, io, thread};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::LocalBoxFuture;

pub fn off_thread<T: Send + 'static>(
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> LocalBoxFuture<'static, io::Result<T>> {
    let (reply, result) = oneshot::channel();
    let started = thread::Builder::new()
        .name("helper".into())
        .spawn(move || drop(reply.send(call())));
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
