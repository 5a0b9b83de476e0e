//! The zigzag variable-length integers inside records.

const INT_BYTES_MAX: usize = 5;
const LONG_BYTES_MAX: usize = 10;

/// Takes a 32-bit varint off the front of `input`. As in Kafka, bits beyond the 32nd are dropped.
#[inline(always)]
pub(super) fn read_int(input: &mut &[u8]) -> Option<i32> {
    let raw = read_unsigned(input, INT_BYTES_MAX)? as u32;
    Some((raw >> 1).cast_signed() ^ -(raw & 1).cast_signed())
}

#[inline(always)]
pub(super) fn read_long(input: &mut &[u8]) -> Option<i64> {
    let raw = read_unsigned(input, LONG_BYTES_MAX)?;
    Some((raw >> 1).cast_signed() ^ -(raw & 1).cast_signed())
}

/// Nearly every varint in a batch has one byte or two, so those take no loop.
#[inline(always)]
fn read_unsigned(input: &mut &[u8], bytes_max: usize) -> Option<u64> {
    let (value, rest) = match **input {
        [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => read_wide(input, bytes_max)?,
    };
    *input = rest;
    Some(value)
}

#[cold]
fn read_wide(input: &[u8], bytes_max: usize) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(bytes_max).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, &input[index + 1..]));
        }
    }
    None
}

#[inline]
pub(super) fn write(out: &mut Vec<u8>, value: i64) {
    let mut raw = zigzag(value);
    while raw >= 0x80 {
        out.push(raw as u8 | 0x80);
        raw >>= 7;
    }
    out.push(raw as u8);
}

/// How many bytes [`write`] takes for `value`.
#[inline]
pub(super) fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)).cast_unsigned()
}
