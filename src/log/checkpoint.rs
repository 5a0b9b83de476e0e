//! A log's `checkpoint` file: what its segments held, and its producers' state, at a moment when
//! all of that was on the disk. Recovery trusts it, and reads only what came later.
//!
//! ```text
//! version (4)  generation (8)  high watermark (20)  segment count (4)  segments
//! epochs  producers  floor (32)  swap token (8)  crc32c of all that (4)
//! ```
//!
//! A segment takes 105 bytes, and up to 200 more to outline its abort index.

use std::path::Path;

use bytes::{Buf, BufMut, Bytes, TryGetError};

use super::aborts::AbortIndex;
use super::cleaner::Swap;
use super::index::Index;
use super::progress::Mark;
use super::segment::{Segment, Summary, Tombstones};
use super::{RecoveryError, State};
use crate::io::{DirEntry, Io};
use crate::replica::{Epochs, Floor, Producers, SnapshotError};

pub const FILE_NAME: &str = "checkpoint";
pub const TEMPORARY_FILE_NAME: &str = "checkpoint.tmp";
const VERSION: u32 = 1;

#[derive(Default)]
pub struct Checkpoint {
    pub generation: u64,
    pub committed: Mark,
    pub segments: Vec<Segment>,
    pub epochs: Epochs,
    pub producers: Producers,
    pub floor: Floor,
    pub swap_token: u64,
}

/// One that describes no segment, so that any may be removed.
pub fn encode_blank(generation: u64) -> Bytes {
    let mut state = State::empty(0, 0, generation);
    state.segments.clear();
    encode(&state, None)
}

/// With `swap`, it describes the log as that will leave it.
pub fn encode(state: &State, swap: Option<&Swap>) -> Bytes {
    let mut segments: Vec<&Segment> = state.segments.iter().collect();
    if let Some(swap) = swap {
        let index = state.segment_index(swap.segment.base_offset);
        segments.splice(index..index + swap.replaced.len(), [&swap.segment]);
    }
    let (mut out, committed) = (Vec::new(), state.progress.committed());
    out.put_u32(VERSION);
    out.put_u64(state.generation);
    out.put_i64(committed.offset);
    out.put_i64(committed.segment);
    out.put_u32(committed.position);
    out.put_u32(segments.len() as u32);
    for segment in segments {
        let summary = &segment.summary;
        out.put_i64(segment.base_offset);
        out.put_i64(summary.end_offset);
        out.put_u32(summary.size);
        out.put_u32(summary.records_max);
        out.put_i64(summary.first_timestamp);
        out.put_i64(summary.max_timestamp);
        out.put_i64(summary.max_timestamp_offset);
        out.put_i64(summary.indexed_timestamp);
        out.put_u32(summary.indexed_position);
        out.put_i64(summary.created_ms);
        out.put_i64(summary.modified_ms);
        out.put_u8(summary.has_gaps.into());
        let tombstones = summary.tombstones.unwrap_or_default();
        out.put_i64(tombstones.horizon_ms);
        out.put_i64(tombstones.end_offset);
        out.put_u32(segment.offsets.size());
        out.put_u32(segment.times.size());
        AbortIndex::encode(segment.aborts.as_deref(), &mut out);
    }
    state.epochs.encode(&mut out);
    state.producers.encode(&mut out);
    state.floor.encode(&mut out);
    out.put_u64(swap.map_or(state.swap_token, |swap| swap.token));
    out.put_u32(crc32c::crc32c(&out));
    out.into()
}

/// `None` if it is missing or damaged, in which case the whole log has to be read.
pub async fn read(
    io: &Io,
    dir: &Path,
    entries: &[DirEntry],
) -> Result<Option<Checkpoint>, RecoveryError> {
    let Some(entry) = entries.iter().find(|entry| entry.name == FILE_NAME) else {
        return Ok(None);
    };
    let path = dir.join(FILE_NAME);
    let checkpoint = decode(&io.read_file(&path, entry.len).await?)?;
    if checkpoint.is_none() {
        tracing::warn!("{path:?} is damaged, so the whole log is read");
    }
    Ok(checkpoint)
}

pub(super) fn decode(file: &[u8]) -> Result<Option<Checkpoint>, RecoveryError> {
    let Some((mut bytes, crc)) = file.split_last_chunk() else {
        return Ok(None);
    };
    if crc32c::crc32c(bytes) != u32::from_be_bytes(*crc) {
        return Ok(None);
    }
    match bytes.try_get_u32() {
        Ok(VERSION) => {}
        Ok(version) => return Err(RecoveryError::NewerFormat { version }),
        Err(_) => return Ok(None),
    }
    Ok(decode_fields(&mut bytes).ok())
}

fn decode_fields(bytes: &mut &[u8]) -> Result<Checkpoint, SnapshotError> {
    Ok(Checkpoint {
        generation: bytes.try_get_u64()?,
        committed: Mark {
            offset: bytes.try_get_i64()?,
            segment: bytes.try_get_i64()?,
            position: bytes.try_get_u32()?,
        },
        segments: (0..bytes.try_get_u32()?)
            .map(|_| decode_segment(bytes))
            .collect::<Result<_, _>>()?,
        epochs: Epochs::decode(bytes)?,
        producers: Producers::decode(bytes)?,
        floor: Floor::decode(bytes)?,
        swap_token: bytes.try_get_u64()?,
    })
}

fn decode_segment(bytes: &mut &[u8]) -> Result<Segment, TryGetError> {
    let mut segment = Segment::new(bytes.try_get_i64()?, 0);
    segment.summary = Summary {
        end_offset: bytes.try_get_i64()?,
        size: bytes.try_get_u32()?,
        records_max: bytes.try_get_u32()?,
        first_timestamp: bytes.try_get_i64()?,
        max_timestamp: bytes.try_get_i64()?,
        max_timestamp_offset: bytes.try_get_i64()?,
        indexed_timestamp: bytes.try_get_i64()?,
        indexed_position: bytes.try_get_u32()?,
        created_ms: bytes.try_get_i64()?,
        modified_ms: bytes.try_get_i64()?,
        has_gaps: bytes.try_get_u8()? != 0,
        tombstones: Some(Tombstones {
            horizon_ms: bytes.try_get_i64()?,
            end_offset: bytes.try_get_i64()?,
        })
        .filter(|tombstones| tombstones.end_offset > 0),
    };
    segment.offsets = Index::of_offsets(bytes.try_get_u32()?);
    segment.times = Index::of_times(bytes.try_get_u32()?);
    segment.aborts = AbortIndex::decode(bytes)?;
    segment.checkpointed = true;
    segment.checkpointed_size = segment.summary.size;
    Ok(segment)
}
