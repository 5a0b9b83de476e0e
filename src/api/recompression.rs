//! Recompression for a topic's `compression.type`, within bounds of time and memory.

use std::rc::Rc;

use futures::lock::Mutex;

use crate::io::Io;
use crate::net::{Budget, Permit};
use crate::records::{BatchError, Encoding, Recompressor, ValidBatch};

/// What a batch has to become.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub encoding: Encoding,
    pub max_batch_bytes: usize,
}

/// One for each shard.
pub(super) struct Recompression {
    /// It takes one batch at a time, since a high level needs much memory.
    recompressor: Mutex<Recompressor>,
    /// For the new batches, until they are answered. A small request can inflate to gigabytes.
    budget: Rc<Budget>,
}

impl Recompression {
    pub fn new(memory_bytes: usize) -> Recompression {
        Recompression {
            recompressor: Mutex::default(),
            budget: Budget::new(memory_bytes),
        }
    }

    /// Adds the new batch to the request's `permit`. `None` if there is no memory for it just now.
    /// Waiting could be for ever: the connection's own earlier requests may be what holds it.
    pub async fn run(
        &self,
        io: &Io,
        batch: &ValidBatch,
        target: Target,
        permit: &mut Option<Permit>,
    ) -> Result<Option<ValidBatch>, BatchError> {
        let mut recompressor = self.recompressor.lock().await;
        let pause = async || io.yield_now().await;
        let batch = recompressor.recompress(batch, target.encoding, target.max_batch_bytes, pause);
        let batch = batch.await?;
        let permit = permit.get_or_insert_with(|| self.budget.permit());
        let (held, size) = (permit.bytes(), batch.header().size());
        // A request's first batch may pass the limit, so that one of any size gets through.
        let fits = (held == 0 || self.budget.can_spare(size)) && permit.try_grow(held + size);
        Ok(fits.then_some(batch))
    }
}
