//! The batches that were sent, each kept until every group has read it. Keeping the send times
//! here, and not in the records, lets batches be built ahead.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use super::latency::Due;

#[derive(Clone)]
pub struct Entry {
    pub crc: [u8; 4],
    pub due: Due,
}

/// What one producer wrote to one partition.
#[derive(Default)]
struct Stream {
    /// Each with the number of groups that have yet to read it.
    entries: VecDeque<(Entry, u32)>,
    forgotten: u64,
}

pub struct Ledger {
    streams: Vec<Mutex<Stream>>,
    partitions: usize,
    groups: u32,
}

impl Ledger {
    pub fn new(producers: usize, partitions: usize, groups: usize) -> Self {
        let streams = (0..producers * partitions).map(|_| Mutex::default());
        Self {
            streams: streams.collect(),
            partitions,
            groups: groups as u32,
        }
    }

    pub fn write(&self, producer: usize, partition: usize, entry: Entry) {
        self.stream(producer, partition)
            .entries
            .push_back((entry, self.groups));
    }

    /// The stream's batch number `batch`, if it was written. Each group reads each once, in order.
    pub fn read(&self, producer: usize, partition: usize, batch: u64) -> Option<Entry> {
        let stream = &mut *self.stream(producer, partition);
        let position = batch.checked_sub(stream.forgotten)?;
        let (entry, groups_left) = stream.entries.get_mut(position as usize)?;
        *groups_left -= 1;
        if *groups_left > 0 {
            return Some(entry.clone());
        }
        stream.forgotten += 1;
        stream.entries.pop_front().map(|(entry, _)| entry)
    }

    fn stream(&self, producer: usize, partition: usize) -> MutexGuard<'_, Stream> {
        let stream = &self.streams[producer * self.partitions + partition];
        stream.lock().expect("another thread of the run panicked")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_kept_until_the_last_group_has_read_it() {
        let ledger = Ledger::new(1, 1, 2);
        for byte in [10, 20] {
            ledger.write(
                0,
                0,
                Entry {
                    crc: [byte; 4],
                    due: Due::Together(0),
                },
            );
        }
        let read = |batch| ledger.read(0, 0, batch).map(|entry| entry.crc[0]);
        assert_eq!([read(0), read(1), read(2)], [Some(10), Some(20), None]);
        assert_eq!(ledger.stream(0, 0).entries.len(), 2);
        assert_eq!([read(0), read(1)], [Some(10), Some(20)]);
        assert!(ledger.stream(0, 0).entries.is_empty());
    }
}
