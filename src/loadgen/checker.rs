//! Checks each batch that one consumer reads: its CRC, its offsets, and its place in its
//! producer's sequence. It never looks inside a body that the CRC has vouched for.

use rustc_hash::FxHashMap;

use super::batches::crc_field;
use super::latency::Due;
use super::ledger::Ledger;
use crate::records::{BatchHeader, sequence_after};

/// A producer's id and epoch, as batch headers carry them.
pub type Identity = (i64, i16);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("the batch does not match its CRC")]
    Corrupt,
    #[error("expected offset {expected}: records are missing or were served twice")]
    Offset { expected: i64 },
    #[error("lost or reordered records: expected sequence {expected}, found {found}")]
    Skipped { expected: i32, found: i32 },
    #[error("duplicated or reordered records: expected sequence {expected}, found {found}")]
    Repeated { expected: i32, found: i32 },
    #[error("this run never sent these records; is something else writing to the topic?")]
    NeverSent,
    #[error(
        "the batch is not the one that was sent; does the topic recompress or restamp batches?"
    )]
    Altered,
}

/// What this run's producers sent.
pub struct Sent {
    pub producers: FxHashMap<Identity, usize>,
    pub ledger: Ledger,
}

#[derive(Default)]
struct Stream {
    next_sequence: i32,
    batches: u64,
}

#[derive(Default)]
pub struct Checker {
    streams: FxHashMap<(usize, Identity), Stream>,
}

impl Checker {
    /// Checks the batch found at `position`, and returns when its records were due. With no record
    /// of what was `sent`, each producer may start at any sequence.
    pub fn check(
        &mut self,
        sent: Option<&Sent>,
        partition: usize,
        position: i64,
        header: &BatchHeader,
        body: &[u8],
    ) -> Result<Option<Due>, Violation> {
        if !header.crc_matches(body) {
            return Err(Violation::Corrupt);
        }
        // Deleting records can leave someone else's log starting in the middle of a batch.
        let last_start = match sent {
            Some(_) => header.base_offset(),
            None => header.last_offset(),
        };
        if !(header.base_offset()..=last_start).contains(&position) {
            return Err(Violation::Offset { expected: position });
        }
        let identity = (header.producer_id(), header.producer_epoch());
        let found = header.base_sequence();
        let Some(sent) = sent else {
            if !header.has_producer_id() || header.is_control() {
                return Ok(None);
            }
            let first = || Stream {
                next_sequence: found,
                ..Stream::default()
            };
            let stream = self
                .streams
                .entry((partition, identity))
                .or_insert_with(first);
            return stream.advance(header).map(|()| None);
        };
        let producer = *sent.producers.get(&identity).ok_or(Violation::NeverSent)?;
        let stream = self.streams.entry((partition, identity)).or_default();
        stream.advance(header)?;
        let entry = sent
            .ledger
            .read(producer, partition, stream.batches)
            .ok_or(Violation::NeverSent)?;
        stream.batches += 1;
        if entry.crc != crc_field(header.as_bytes()) {
            return Err(Violation::Altered);
        }
        Ok(Some(entry.due))
    }
}

impl Stream {
    fn advance(&mut self, header: &BatchHeader) -> Result<(), Violation> {
        let (expected, found) = (self.next_sequence, header.base_sequence());
        match found.wrapping_sub(expected) & i32::MAX {
            0 => {
                self.next_sequence = sequence_after(header.last_sequence(), 1);
                Ok(())
            }
            ahead if ahead <= i32::MAX / 2 => Err(Violation::Skipped { expected, found }),
            _ => Err(Violation::Repeated { expected, found }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::loadgen::ledger::Entry;
    use crate::records::{BatchBuilder, Compression};

    /// A log of batches of two records, given as producer id and base sequence.
    fn log(batches: &[(i64, i32)]) -> Vec<(BatchHeader, Vec<u8>)> {
        let build = |(offset, &(producer, sequence))| {
            let mut builder = BatchBuilder::new(Compression::None);
            builder.producer(producer, 0, sequence);
            builder.push(0, None, Some(b"one"), &[]);
            builder.push(0, None, Some(b"two"), &[]);
            let (mut header, body) = builder.finish().into_parts();
            header.assign(offset, 0);
            (header, body.to_vec())
        };
        (0..).step_by(2).zip(batches).map(build).collect()
    }

    fn read(sent: Option<&Sent>, log: &[(BatchHeader, Vec<u8>)]) -> Result<u32, Violation> {
        let mut checker = Checker::default();
        let (mut position, mut timed) = (0, 0);
        for (header, body) in log {
            timed += checker
                .check(sent, 0, position, header, body)?
                .map_or(0, |_| 2);
            position = header.last_offset() + 1;
        }
        Ok(timed)
    }

    /// Reads the log in a run whose producers 7 and 8 each sent six records.
    fn read_own(found: &[(BatchHeader, Vec<u8>)]) -> Result<u32, Violation> {
        let producers = [((7, 0), 0), ((8, 0), 1)].into_iter().collect();
        let ledger = Ledger::new(2, 1, 1);
        for (number, id) in [(0, 7), (1, 8)] {
            for (header, _) in log(&[(id, 0), (id, 2), (id, 4)]) {
                let crc = crc_field(header.as_bytes());
                ledger.write(
                    number,
                    0,
                    Entry {
                        crc,
                        due: Due::Together(0),
                    },
                );
            }
        }
        read(Some(&Sent { producers, ledger }), found)
    }

    #[test]
    fn interleaved_producers_pass() {
        assert_eq!(
            read_own(&log(&[(7, 0), (8, 0), (7, 2), (7, 4), (8, 2)])),
            Ok(10)
        );
    }

    #[test]
    fn a_loss_is_caught() {
        let skipped = |expected, found| Err(Violation::Skipped { expected, found });
        assert_eq!(read_own(&log(&[(7, 0), (7, 4)])), skipped(2, 4));
        assert_eq!(read_own(&log(&[(7, 2)])), skipped(0, 2));
        assert_eq!(read(None, &log(&[(7, 10), (7, 14)])), skipped(12, 14));

        let mut holed = log(&[(7, 0), (8, 0), (7, 2)]);
        holed.remove(1);
        assert_eq!(read_own(&holed), Err(Violation::Offset { expected: 2 }));
    }

    #[test]
    fn a_duplicate_is_caught() {
        let stored_twice = log(&[(7, 0), (8, 0), (7, 0)]);
        assert_eq!(
            read_own(&stored_twice),
            Err(Violation::Repeated {
                expected: 2,
                found: 0
            })
        );

        let mut served_twice = log(&[(-1, -1)]);
        served_twice.push(served_twice[0].clone());
        assert_eq!(
            read(None, &served_twice),
            Err(Violation::Offset { expected: 2 })
        );
    }

    #[test]
    fn a_reordering_is_caught() {
        let swapped = log(&[(7, 0), (7, 4), (7, 2)]);
        assert_eq!(
            read_own(&swapped),
            Err(Violation::Skipped {
                expected: 2,
                found: 4
            })
        );
        let swapped = log(&[(7, 4), (7, 2)]);
        assert_eq!(
            read(None, &swapped),
            Err(Violation::Repeated {
                expected: 6,
                found: 2
            })
        );
    }

    #[test]
    fn a_flipped_bit_is_caught() {
        let mut damaged = log(&[(7, 0)]);
        damaged[0].1[7] ^= 1;
        assert_eq!(read_own(&damaged), Err(Violation::Corrupt));
    }

    #[test]
    fn other_records_under_a_true_crc_are_caught() {
        let mut builder = BatchBuilder::new(Compression::None);
        builder.producer(7, 0, 0);
        builder.push(0, None, Some(b"one"), &[]);
        builder.push(0, None, Some(b"six"), &[]);
        let (header, body) = builder.finish().into_parts();
        assert_eq!(
            read_own(&[(header, body.to_vec())]),
            Err(Violation::Altered)
        );
    }

    #[test]
    fn records_that_were_never_sent_are_caught() {
        assert_eq!(read_own(&log(&[(9, 0)])), Err(Violation::NeverSent));
        assert_eq!(
            read_own(&log(&[(7, 0), (7, 2), (7, 4), (7, 6)])),
            Err(Violation::NeverSent)
        );
    }

    #[test]
    fn sequences_may_wrap() {
        assert_eq!(
            read(None, &log(&[(7, i32::MAX - 2), (7, i32::MAX), (7, 1)])),
            Ok(0)
        );
    }
}
