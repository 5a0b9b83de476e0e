//! The LZ4 frame format. The frame is read here so that blocks decode straight into the scratch.

use lz4::block::{CompressionMode, compress_to_buffer};
use lz4_flex::block::{
    CompressTable, compress_into_with_table, decompress_into, get_maximum_output_size,
};
use twox_hash::XxHash32;

use super::{Fault, Part, Scratch, take, take_array};

const MAGIC: [u8; 4] = 0x184d_2204_u32.to_le_bytes();

// The descriptor's first byte. Kafka counts the dictionary bit as reserved.
const VERSION_AND_RESERVED: u8 = 0xc3;
const VERSION_1: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const HAS_BLOCK_CHECKSUMS: u8 = 0x10;
const HAS_CONTENT_SIZE: u8 = 0x08;
const HAS_CONTENT_CHECKSUM: u8 = 0x04;

/// The descriptor's second byte, and the block size that it stands for.
const BLOCK_SIZES: [(u8, usize); 4] = [
    (0x40, 64 << 10),
    (0x50, 256 << 10),
    (0x60, 1 << 20),
    (0x70, 4 << 20),
];

/// Set in a block's length when the block is stored as it is.
const UNCOMPRESSED: u32 = 1 << 31;

/// Each further byte of a match's length adds at most this much.
const EXPANSION_MAX: usize = 255;

/// Kafka takes this level for the fast compressor, and any other for that level of the thorough one.
const FAST_LEVEL: i32 = 9;

pub(super) fn decompress(mut input: &[u8], out: &mut Scratch) -> Result<(), Fault> {
    let (flags, block_bytes_max) = read_descriptor(&mut input)?;
    loop {
        let word = u32::from_le_bytes(take_array(&mut input)?);
        let length = (word & !UNCOMPRESSED) as usize;
        if length == 0 {
            break;
        }
        if length > block_bytes_max {
            return Err(Fault::Malformed("a block is larger than the frame allows"));
        }
        let block = take(&mut input, length)?;
        if flags & HAS_BLOCK_CHECKSUMS != 0
            && u32::from_le_bytes(take_array(&mut input)?) != XxHash32::oneshot(0, block)
        {
            return Err(Fault::Malformed("a block's checksum is wrong"));
        }
        let written = if word & UNCOMPRESSED == 0 {
            let most = block_bytes_max.min(length * EXPANSION_MAX);
            decompress_into(block, &mut out.room(most)[..most])
                .map_err(|_| Fault::Malformed("a block is corrupt"))?
        } else {
            out.room(length)[..length].copy_from_slice(block);
            length
        };
        out.limited_advance(written)?;
    }
    // Kafka wants this checksum present but does not verify it, and ignores what follows the frame.
    if flags & HAS_CONTENT_CHECKSUM != 0 {
        take(&mut input, 4)?;
    }
    Ok(())
}

/// Returns the flags and the largest size of a block.
fn read_descriptor(input: &mut &[u8]) -> Result<(u8, usize), Fault> {
    if take_array(input)? != MAGIC {
        return Err(Fault::Malformed("its magic number is wrong"));
    }
    let start = *input;
    let [flags, size_code] = take_array(input)?;
    if flags & VERSION_AND_RESERVED != VERSION_1 {
        return Err(Fault::Malformed("its version or flags are unknown"));
    }
    if flags & INDEPENDENT_BLOCKS == 0 {
        return Err(Fault::Malformed(
            "its blocks are linked, which Java clients cannot read",
        ));
    }
    let Some(&(_, block_bytes_max)) = BLOCK_SIZES.iter().find(|(code, _)| *code == size_code)
    else {
        return Err(Fault::Malformed("its block size is unknown"));
    };
    if flags & HAS_CONTENT_SIZE != 0 {
        take(input, 8)?;
    }
    let expected = descriptor_checksum(&start[..start.len() - input.len()]);
    if take_array(input)? != [expected] {
        return Err(Fault::Malformed("its header checksum is wrong"));
    }
    Ok((flags, block_bytes_max))
}

fn descriptor_checksum(descriptor: &[u8]) -> u8 {
    (XxHash32::oneshot(0, descriptor) >> 8) as u8
}

pub(super) fn compress(
    table: &mut CompressTable,
    level: Option<i32>,
    part: &Part<'_>,
    out: &mut Scratch,
) {
    let (size_code, block_bytes) = BLOCK_SIZES[0];
    if part.is_first() {
        let descriptor = [VERSION_1 | INDEPENDENT_BLOCKS, size_code];
        out.extend(&MAGIC);
        out.extend(&descriptor);
        out.extend(&[descriptor_checksum(&descriptor)]);
    }
    for chunk in part.bytes().chunks(block_bytes) {
        let (word, block) = out
            .room(4 + get_maximum_output_size(chunk.len()))
            .split_at_mut(4);
        let written = match level {
            None | Some(FAST_LEVEL) => compress_into_with_table(chunk, block, table).ok(),
            Some(level) => {
                let mode = CompressionMode::HIGHCOMPRESSION(level);
                compress_to_buffer(chunk, Some(mode), false, block).ok()
            }
        };
        let written = written.expect("there is room for the worst case");
        if written < chunk.len() {
            word.copy_from_slice(&(written as u32).to_le_bytes());
            out.advance(4 + written);
        } else {
            out.extend(&(chunk.len() as u32 | UNCOMPRESSED).to_le_bytes());
            out.extend(chunk);
        }
    }
    if part.is_last() {
        out.extend(&0_u32.to_le_bytes());
    }
}
