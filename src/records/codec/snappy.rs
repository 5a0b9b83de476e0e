//! Snappy in both shapes that clients send: xerial's chunks (Java) and one raw block (librdkafka).

use snap::raw::{Decoder, Encoder, decompress_len, max_compress_len};

use super::{Fault, Part, Scratch, take, take_array};

const XERIAL_MAGIC: &[u8; 8] = b"\x82SNAPPY\0";
const XERIAL_VERSION: i32 = 1;
const XERIAL_CHUNK_BYTES: usize = 32 << 10;

/// The densest element is a copy of 64 bytes written in 3.
const EXPANSION_MAX: usize = 22;

const CORRUPT: Fault = Fault::Malformed("a block is corrupt");

pub(super) fn decompress(mut input: &[u8], out: &mut Scratch) -> Result<(), Fault> {
    if !input.starts_with(XERIAL_MAGIC) {
        return decompress_block(input, out);
    }
    // Java ignores a remainder too short to be a chunk's length.
    while input.len() >= size_of::<u32>() {
        // Streams may be joined end to end.
        if let Some(rest) = input.strip_prefix(XERIAL_MAGIC) {
            input = rest;
            // Kafka accepts any.
            let _versions: [u8; 8] = take_array(&mut input)?;
        } else {
            let length = u32::from_be_bytes(take_array(&mut input)?);
            decompress_block(take(&mut input, length as usize)?, out)?;
        }
    }
    Ok(())
}

fn decompress_block(block: &[u8], out: &mut Scratch) -> Result<(), Fault> {
    let claimed = decompress_len(block).map_err(|_| CORRUPT)?;
    // A few bytes must not be able to claim a large allocation.
    if claimed > block.len() * EXPANSION_MAX {
        return Err(CORRUPT);
    }
    let written = Decoder::new().decompress(block, out.limited_room(claimed)?);
    out.limited_advance(written.map_err(|_| CORRUPT)?)
}

/// Writes xerial's shape, which every client reads.
pub(super) fn compress(encoder: &mut Encoder, part: &Part<'_>, out: &mut Scratch) {
    if part.is_first() {
        out.extend(XERIAL_MAGIC);
        out.extend(&XERIAL_VERSION.to_be_bytes());
        out.extend(&XERIAL_VERSION.to_be_bytes());
    }
    for chunk in part.bytes().chunks(XERIAL_CHUNK_BYTES) {
        let (length, block) = out.room(4 + max_compress_len(chunk.len())).split_at_mut(4);
        let written = encoder
            .compress(chunk, block)
            .expect("there is room for the worst case");
        length.copy_from_slice(&(written as u32).to_be_bytes());
        out.advance(4 + written);
    }
}
