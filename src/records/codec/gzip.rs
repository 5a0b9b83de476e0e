//! Gzip (RFC 1952). The framing is read here because flate2 can reuse only a raw deflate context.

use flate2::{Compress, Crc, Decompress, FlushCompress, FlushDecompress, Status};

use super::{Fault, Part, Scratch, TRUNCATED, take, take_array};

/// The two magic bytes and the deflate method.
const MAGIC: [u8; 3] = [0x1f, 0x8b, 8];
const WINDOW_BITS: u8 = 15;

const HAS_HEADER_CRC: u8 = 0x02;
const HAS_EXTRA: u8 = 0x04;
const HAS_NAME: u8 = 0x08;
const HAS_COMMENT: u8 = 0x10;

pub(super) fn decompressor() -> Decompress {
    Decompress::new(false)
}

/// Kafka's level -1 is the default.
pub(super) fn compressor(level: Option<i32>) -> Compress {
    let level = level.and_then(|level| u32::try_from(level).ok());
    let level = level.map(flate2::Compression::new).unwrap_or_default();
    Compress::new_gzip(level, WINDOW_BITS)
}

pub(super) fn decompress(
    context: &mut Decompress,
    mut input: &[u8],
    out: &mut Scratch,
) -> Result<(), Fault> {
    skip_header(&mut input)?;
    loop {
        let start = out.filled().len();
        inflate(context, &mut input, out)?;
        let member = &out.filled()[start..];
        let crc = u32::from_le_bytes(take_array(&mut input)?);
        let size = u32::from_le_bytes(take_array(&mut input)?);
        if crc != crc32(member) || size as usize != member.len() {
            return Err(Fault::Malformed("its trailer does not match its contents"));
        }
        // Java reads on if another member follows, and ignores anything else.
        if skip_header(&mut input).is_err() {
            return Ok(());
        }
    }
}

fn skip_header(input: &mut &[u8]) -> Result<(), Fault> {
    let start = *input;
    if take_array(input)? != MAGIC {
        return Err(Fault::Malformed("its magic number is wrong"));
    }
    // The time, the extra flags and the operating system follow the flags.
    let [flags, ..] = take_array::<7>(input)?;
    if flags & HAS_EXTRA != 0 {
        let length = u16::from_le_bytes(take_array(input)?);
        take(input, length.into())?;
    }
    for text in [HAS_NAME, HAS_COMMENT] {
        if flags & text != 0 {
            let length = input.iter().position(|&byte| byte == 0).ok_or(TRUNCATED)?;
            take(input, length + 1)?;
        }
    }
    if flags & HAS_HEADER_CRC != 0 {
        let expected = crc32(&start[..start.len() - input.len()]) as u16;
        if u16::from_le_bytes(take_array(input)?) != expected {
            return Err(Fault::Malformed("its header checksum is wrong"));
        }
    }
    Ok(())
}

fn inflate(context: &mut Decompress, input: &mut &[u8], out: &mut Scratch) -> Result<(), Fault> {
    context.reset(false);
    loop {
        let (read, written) = (context.total_in(), context.total_out());
        let status = context
            .decompress(input, out.room(1), FlushDecompress::Finish)
            .map_err(|_| Fault::Malformed("its deflate stream is corrupt"))?;
        let (read, written) = (context.total_in() - read, context.total_out() - written);
        take(input, read as usize)?;
        out.limited_advance(written as usize)?;
        if status == Status::StreamEnd {
            return Ok(());
        }
        if read == 0 && written == 0 {
            return Err(TRUNCATED);
        }
    }
}

fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = Crc::new();
    crc.update(bytes);
    crc.sum()
}

pub(super) fn compress(context: &mut Compress, part: &Part<'_>, out: &mut Scratch) {
    if part.is_first() {
        context.reset();
    }
    let flush = match part.is_last() {
        true => FlushCompress::Finish,
        false => FlushCompress::None,
    };
    let end = part.range.end;
    loop {
        let (read, written) = (context.total_in(), context.total_out());
        let status = context
            .compress(&part.plain[read as usize..end], out.room(1), flush)
            .expect("deflate accepts any input");
        out.advance((context.total_out() - written) as usize);
        if status == Status::StreamEnd || (!part.is_last() && context.total_in() == end as u64) {
            return;
        }
    }
}
