//! Records that outlive the batches they came from, in two allocations.

use twox_hash::XxHash3_128;

use super::{Headers, Record};

#[derive(Default)]
pub struct RecordBuffer {
    /// Each record's key, value and headers.
    bytes: Vec<u8>,
    slots: Vec<Slot>,
}

struct Slot {
    offset: i64,
    timestamp: i64,
    start: usize,
    /// Of the key, the value and the headers. Null is -1.
    sizes: [i32; 3],
}

impl RecordBuffer {
    #[inline]
    pub fn push(&mut self, record: &Record<'_>) {
        let start = self.bytes.len();
        let sizes = [record.key, record.value, Some(record.headers.0)].map(|field| {
            self.bytes.extend_from_slice(field.unwrap_or_default());
            field.map_or(-1, |bytes| bytes.len() as i32)
        });
        self.slots.push(Slot {
            offset: record.offset,
            timestamp: record.timestamp,
            start,
            sizes,
        });
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<Record<'_>> {
        let slot = self.slots.get(index)?;
        let mut rest = &self.bytes[slot.start..];
        let [key, value, headers] =
            (slot.sizes).map(|size| rest.split_off(..usize::try_from(size).ok()?));
        Some(Record {
            offset: slot.offset,
            timestamp: slot.timestamp,
            key,
            value,
            headers: Headers(headers.unwrap_or_default()),
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        (0..).map_while(|index| self.get(index))
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    /// The memory that the records fill.
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(self.slots.as_slice())
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.slots.clear();
    }

    /// A hash of the records and their order, the same in every build.
    pub fn digest(&self) -> u64 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let numbers = self.slots.iter().flat_map(|it| [it.offset, it.timestamp]);
        numbers.fold(XxHash3_128::oneshot(&self.bytes) as u64, |hash, number| {
            (hash.rotate_left(5) ^ number as u64).wrapping_mul(ODD)
        })
    }
}
