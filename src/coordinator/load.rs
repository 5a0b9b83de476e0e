//! Rebuilds the state of one partition from its log.

use super::machine::Machine;
use crate::group::RecordError;
use crate::log::{Log, LogError};
use crate::records::{self, BatchError, Decoder, Marker};
use crate::shard::Shard;

/// The shard serves its other work between reads.
const READ_BYTES: usize = 256 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("the log is damaged at offset {0}")]
    Damaged(i64),
    #[error("the log is damaged at offset {0}: {1}")]
    Batch(i64, BatchError),
    #[error("at offset {0}, {1}")]
    Record(i64, RecordError),
}

/// Stops at the first record that it cannot read: to skip one would bring back older state.
pub async fn replay<M: Machine>(shard: &Shard, log: &Log) -> Result<M, LoadError> {
    log.check_readable()?;
    let mut machine = M::empty(shard);
    let mut offset = log.start_offset();
    while offset < log.committed_offset() {
        let bytes = log.read_bytes(offset, READ_BYTES).await?;
        offset = replay_batches(&mut machine, &bytes, offset)?;
        shard.io.yield_now().await;
    }
    Ok(machine)
}

/// Returns the offset after the last whole batch.
fn replay_batches(machine: &mut impl Machine, bytes: &[u8], first: i64) -> Result<i64, LoadError> {
    let mut decoder = Decoder::new();
    let mut offset = first;
    for batch in records::batches(bytes) {
        let damaged = move |error| LoadError::Batch(offset, error);
        let (header, body) = batch.map_err(damaged)?;
        if !header.crc_matches(body) {
            return Err(LoadError::Damaged(offset));
        }
        if !header.is_control() {
            for record in decoder.records(&header, body).map_err(damaged)? {
                let record = record.map_err(damaged)?;
                machine
                    .replay(&header, &record)
                    .map_err(|error| LoadError::Record(record.offset, error))?;
            }
        } else if let Some(marker) = Marker::parse(&header, body) {
            machine.replay_marker(marker);
        }
        offset = header.last_offset() + 1;
    }
    if offset > first {
        Ok(offset)
    } else {
        Err(LoadError::Damaged(first))
    }
}
