//! What a follower and its leader say on a pull connection, after the handshake that versions it.
//!
//! ```text
//! frame:  length (4)  credits (2)  items, each a tag (1), a slot (4) and its fields
//! ```
//!
//! The follower names each subscription by a *slot*, which it never uses again. A frame with
//! records costs the leader one credit, which the follower gives back once they are settled.

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use super::{DecodeError, ResponseFrames};
use crate::io::Slices;
use crate::metadata::{LeaderEpoch, LogEnd, PartitionId, TopicId};

/// From the follower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pull {
    /// Asks for all that follows `end`. The follower holds everything below `settled`.
    Subscribe {
        id: PartitionId,
        leader_epoch: LeaderEpoch,
        end: LogEnd,
        settled: i64,
        floor: FloorReport,
    },
    Settled(i64),
    Floor(FloorReport),
    Unsubscribe,
    /// Unsubscribes because the log takes no appends.
    Failed,
}

/// What a follower has done to the old end of its log, for good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloorReport {
    pub deleted_below: i64,
    /// It has compacted everything below this.
    pub clean: i64,
    /// It may lack values for later records below this.
    pub replaced_below: i64,
}

/// What a follower is to do there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloorOrder {
    pub deleted_below: i64,
    /// Expired tombstones below this may go.
    pub purge: i64,
    /// It is to compact up to here, however little of its log that is.
    pub wanted: i64,
    /// The records that follow may lack values for later ones below this.
    pub replaced_below: i64,
}

/// From the leader. `R` holds records.
#[derive(Debug, PartialEq, Eq)]
pub enum Feed<R> {
    /// Only batches of `epoch` count: the leader's file may have been rewritten under the send.
    /// With `is_last` they may end inside a batch or an epoch, and the follower subscribes anew.
    Records {
        high_watermark: i64,
        epoch: i32,
        is_last: bool,
        /// They are from a compacted segment.
        has_gaps: bool,
        records: R,
    },
    HighWatermark(i64),
    Floor(FloorOrder),
    Ended(Ending),
}

/// Why a subscription is over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// This broker does not lead in that epoch, or does not know the follower yet.
    NotNow,
    /// Another of the leader's shards has the partition.
    Moved(u16),
    Diverged(LogEnd),
    /// The follower has to empty its log and start at `offset`. Tombstones below `purge` may be gone.
    Restart {
        offset: i64,
        purge: i64,
        /// A snapshot of the producers that wrote below `offset`, whose retries may still come.
        producers: Bytes,
    },
}

fn put_end(out: &mut impl BufMut, end: LogEnd) {
    out.put_i32(end.last_epoch);
    out.put_i64(end.offset);
}

fn take_end(frame: &mut Bytes) -> Result<LogEnd, DecodeError> {
    Ok(LogEnd {
        last_epoch: frame.try_get_i32()?,
        offset: frame.try_get_i64()?,
    })
}

fn put_report(out: &mut impl BufMut, report: FloorReport) {
    out.put_i64(report.deleted_below);
    out.put_i64(report.clean);
    out.put_i64(report.replaced_below);
}

fn take_report(frame: &mut Bytes) -> Result<FloorReport, DecodeError> {
    Ok(FloorReport {
        deleted_below: frame.try_get_i64()?,
        clean: frame.try_get_i64()?,
        replaced_below: frame.try_get_i64()?,
    })
}

fn take_sized(frame: &mut Bytes) -> Result<Bytes, DecodeError> {
    match frame.try_get_u32()? as usize {
        len if len <= frame.len() => Ok(frame.split_to(len)),
        _ => Err(DecodeError::Truncated),
    }
}

/// A frame's credits, and its items as `decode` reads them from a tag and fields.
fn decode_frame<T>(
    mut frame: Bytes,
    decode: impl Fn(u8, &mut Bytes) -> Result<T, DecodeError>,
) -> Result<(u16, Vec<(u32, T)>), DecodeError> {
    let (credits, mut items) = (frame.try_get_u16()?, Vec::new());
    while let Ok(tag) = frame.try_get_u8() {
        items.push((frame.try_get_u32()?, decode(tag, &mut frame)?));
    }
    Ok((credits, items))
}

impl Pull {
    pub fn decode_frame(frame: Bytes) -> Result<(u16, Vec<(u32, Pull)>), DecodeError> {
        decode_frame(frame, |tag, frame| match tag {
            0 => Ok(Pull::Subscribe {
                id: PartitionId {
                    topic: TopicId(Uuid::from_u128(frame.try_get_u128()?)),
                    index: frame.try_get_i32()?,
                },
                leader_epoch: LeaderEpoch(frame.try_get_i32()?),
                end: take_end(frame)?,
                settled: frame.try_get_i64()?,
                floor: take_report(frame)?,
            }),
            1 => Ok(Pull::Settled(frame.try_get_i64()?)),
            2 => Ok(Pull::Unsubscribe),
            3 => Ok(Pull::Floor(take_report(frame)?)),
            4 => Ok(Pull::Failed),
            _ => Err(DecodeError::UnknownTag(tag)),
        })
    }
}

/// A frame's credits and items.
pub type FeedFrame = (u16, Vec<(u32, Feed<Bytes>)>);

impl Feed<Bytes> {
    pub fn decode_frame(frame: Bytes) -> Result<FeedFrame, DecodeError> {
        decode_frame(frame, |tag, frame| match tag {
            0 => Ok(Feed::Records {
                high_watermark: frame.try_get_i64()?,
                epoch: frame.try_get_i32()?,
                is_last: frame.try_get_u8()? != 0,
                has_gaps: frame.try_get_u8()? != 0,
                records: take_sized(frame)?,
            }),
            1 => Ok(Feed::HighWatermark(frame.try_get_i64()?)),
            2 => Ok(Feed::Ended(Ending::NotNow)),
            3 => Ok(Feed::Ended(Ending::Moved(frame.try_get_u16()?))),
            4 => Ok(Feed::Ended(Ending::Diverged(take_end(frame)?))),
            5 => Ok(Feed::Ended(Ending::Restart {
                offset: frame.try_get_i64()?,
                purge: frame.try_get_i64()?,
                producers: take_sized(frame)?,
            })),
            6 => Ok(Feed::Floor(FloorOrder {
                deleted_below: frame.try_get_i64()?,
                purge: frame.try_get_i64()?,
                wanted: frame.try_get_i64()?,
                replaced_below: frame.try_get_i64()?,
            })),
            _ => Err(DecodeError::UnknownTag(tag)),
        })
    }
}

impl ResponseFrames {
    /// Starts an item, and gives the place for its fields.
    fn item(&mut self, tag: u8, slot: u32) -> &mut bytes::BytesMut {
        let out = self.writer(false).bytes;
        out.put_u8(tag);
        out.put_u32(slot);
        out
    }

    pub fn push_pulls(&mut self, credits: u16, items: impl IntoIterator<Item = (u32, Pull)>) {
        self.sized(|frames| {
            frames.writer(false).bytes.put_u16(credits);
            for (slot, item) in items {
                match item {
                    Pull::Subscribe {
                        id,
                        leader_epoch,
                        end,
                        settled,
                        floor,
                    } => {
                        let out = frames.item(0, slot);
                        out.put_u128(id.topic.0.as_u128());
                        out.put_i32(id.index);
                        out.put_i32(leader_epoch.0);
                        put_end(out, end);
                        out.put_i64(settled);
                        put_report(out, floor);
                    }
                    Pull::Floor(floor) => put_report(frames.item(3, slot), floor),
                    Pull::Settled(offset) => frames.item(1, slot).put_i64(offset),
                    Pull::Unsubscribe => _ = frames.item(2, slot),
                    Pull::Failed => _ = frames.item(4, slot),
                }
            }
        });
    }

    pub fn push_feeds(
        &mut self,
        credits: u16,
        items: impl IntoIterator<Item = (u32, Feed<Slices>)>,
    ) {
        self.sized(|frames| {
            frames.writer(false).bytes.put_u16(credits);
            for (slot, item) in items {
                match item {
                    Feed::Records {
                        high_watermark,
                        epoch,
                        is_last,
                        has_gaps,
                        records,
                    } => {
                        let out = frames.item(0, slot);
                        out.put_i64(high_watermark);
                        out.put_i32(epoch);
                        out.put_u8(is_last.into());
                        out.put_u8(has_gaps.into());
                        out.put_u32(records.len() as u32);
                        frames.insert(records);
                    }
                    Feed::HighWatermark(offset) => frames.item(1, slot).put_i64(offset),
                    Feed::Ended(Ending::NotNow) => _ = frames.item(2, slot),
                    Feed::Ended(Ending::Moved(shard)) => frames.item(3, slot).put_u16(shard),
                    Feed::Ended(Ending::Diverged(end)) => put_end(frames.item(4, slot), end),
                    Feed::Ended(Ending::Restart {
                        offset,
                        purge,
                        producers,
                    }) => {
                        let out = frames.item(5, slot);
                        out.put_i64(offset);
                        out.put_i64(purge);
                        out.put_u32(producers.len() as u32);
                        out.put_slice(&producers);
                    }
                    Feed::Floor(order) => {
                        let out = frames.item(6, slot);
                        out.put_i64(order.deleted_below);
                        out.put_i64(order.purge);
                        out.put_i64(order.wanted);
                        out.put_i64(order.replaced_below);
                    }
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const END: LogEnd = LogEnd {
        last_epoch: 3,
        offset: 40,
    };

    fn body(frames: &mut ResponseFrames) -> Bytes {
        let mut bytes = Bytes::from(frames.take_bytes());
        assert_eq!(bytes.get_u32() as usize, bytes.len());
        bytes
    }

    #[test]
    fn pulls_read_back_as_written() {
        let id = PartitionId {
            topic: TopicId(Uuid::from_u128(9)),
            index: 2,
        };
        let floor = FloorReport {
            replaced_below: 11,
            deleted_below: 7,
            clean: 21,
        };
        let subscribe = Pull::Subscribe {
            id,
            leader_epoch: LeaderEpoch(5),
            end: END,
            settled: 38,
            floor,
        };
        let items = vec![
            (1, subscribe),
            (2, Pull::Unsubscribe),
            (1, Pull::Floor(floor)),
            (3, Pull::Failed),
            (1, Pull::Settled(44)),
        ];
        let mut frames = ResponseFrames::default();
        frames.push_pulls(3, items.clone());
        let frame = body(&mut frames);
        assert_eq!(Pull::decode_frame(frame.clone()), Ok((3, items)));
        assert_eq!(
            Pull::decode_frame(frame.slice(..frame.len() - 1)),
            Err(DecodeError::Truncated)
        );
    }

    #[test]
    fn feeds_read_back_as_written() {
        fn items<R: From<Bytes>>() -> Vec<(u32, Feed<R>)> {
            let records = Bytes::from_static(b"batches").into();
            let endings = [
                Ending::NotNow,
                Ending::Moved(7),
                Ending::Diverged(END),
                Ending::Restart {
                    offset: 6,
                    purge: 11,
                    producers: Bytes::from_static(b"producers"),
                },
            ]
            .map(Feed::Ended);
            let others = [
                Feed::Records {
                    high_watermark: 8,
                    epoch: 2,
                    is_last: true,
                    has_gaps: false,
                    records,
                },
                Feed::HighWatermark(9),
                Feed::Floor(FloorOrder {
                    deleted_below: 1,
                    purge: 2,
                    wanted: 3,
                    replaced_below: 4,
                }),
            ];
            (0..).zip(others.into_iter().chain(endings)).collect()
        }
        let mut frames = ResponseFrames::default();
        frames.push_feeds(1, items());
        assert_eq!(Feed::decode_frame(body(&mut frames)), Ok((1, items())));
    }
}
