//! Work that would stall a shard, done on other threads.

use std::io;

use futures::channel::oneshot;

use super::{Burden, Io};

impl Io {
    /// For work that keeps a core busy. The caller bounds how much of it waits for its turn.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let result = self.offload(Burden::Computes, work).await;
        result.expect("the threads never end")
    }

    /// For a rare call that waits.
    pub async fn blocking<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        self.offload(Burden::Blocks, call).await
    }

    /// Work whose result nobody waits for any more is not started.
    pub async fn offload<T: Send + 'static>(
        &self,
        burden: Burden,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let (reply, result) = oneshot::channel();
        let job = move || {
            if !reply.is_canceled() {
                drop(reply.send(work()));
            }
        };
        self.driver().offload(burden, Box::new(job));
        result
            .await
            .map_err(|_| io::Error::other("cannot start a thread"))
    }
}
