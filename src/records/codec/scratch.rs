//! The buffer that codecs write into. It stays initialized between batches, so none pays to zero it.

use super::{Fault, INFLATED_BYTES_MAX};

const BYTES_MIN: usize = 64 << 10;

/// The most scratch kept between batches. A full default-sized batch that inflates eightfold fits.
const KEPT_BYTES_MAX: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Scratch {
    bytes: Vec<u8>,
    filled: usize,
}

impl Scratch {
    pub fn filled(&self) -> &[u8] {
        &self.bytes[..self.filled]
    }

    pub fn capacity(&self) -> usize {
        self.bytes.len()
    }

    pub fn clear(&mut self) {
        self.filled = 0;
    }

    #[inline]
    pub fn shrink(&mut self) {
        if self.capacity() > KEPT_BYTES_MAX {
            *self = Self::default();
        }
    }

    /// All the space after the filled bytes, which is at least `wanted`.
    #[inline]
    pub fn room(&mut self, wanted: usize) -> &mut [u8] {
        if self.capacity() - self.filled < wanted {
            self.grow(self.filled + wanted);
        }
        &mut self.bytes[self.filled..]
    }

    /// As [`Self::room`], but only if `wanted` more bytes would be within the limit on inflation.
    #[inline]
    pub fn limited_room(&mut self, wanted: usize) -> Result<&mut [u8], Fault> {
        if wanted > INFLATED_BYTES_MAX - self.filled {
            return Err(Fault::TooLarge);
        }
        Ok(self.room(wanted))
    }

    /// Keeps `count` bytes that a compressor wrote into the room.
    pub fn advance(&mut self, count: usize) {
        self.filled += count;
    }

    /// Keeps `count` bytes that a decompressor wrote into the room.
    pub fn limited_advance(&mut self, count: usize) -> Result<(), Fault> {
        self.advance(count);
        if self.filled > INFLATED_BYTES_MAX {
            Err(Fault::TooLarge)
        } else {
            Ok(())
        }
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.room(bytes.len())[..bytes.len()].copy_from_slice(bytes);
        self.advance(bytes.len());
    }

    #[cold]
    fn grow(&mut self, needed: usize) {
        // Past the limit only one block's overshoot is ever needed, so doubling would be waste.
        // The last step leaves room for it, which spares a second buffer of that size.
        let size = if needed > INFLATED_BYTES_MAX / 2 {
            needed
                .max(INFLATED_BYTES_MAX + 1)
                .next_multiple_of(KEPT_BYTES_MAX)
        } else {
            needed.next_power_of_two().max(BYTES_MIN)
        };
        // Unlike `resize`, this lets the allocator hand over untouched pages.
        let mut bytes = vec![0; size];
        bytes[..self.filled].copy_from_slice(self.filled());
        self.bytes = bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unusually_large_buffer_is_given_back() {
        let mut scratch = Scratch::default();
        for (wanted, kept) in [(KEPT_BYTES_MAX, KEPT_BYTES_MAX), (KEPT_BYTES_MAX + 1, 0)] {
            scratch.room(wanted);
            scratch.shrink();
            assert_eq!(scratch.capacity(), kept);
        }
    }
}
