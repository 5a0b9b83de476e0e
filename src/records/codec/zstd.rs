//! Zstandard. Each frame is decoded in one call, with the scratch as its window, so the context
//! allocates nothing whatever window the frame declares.

use zstd::zstd_safe::zstd_sys::{ZSTD_EndDirective, ZSTD_ErrorCode};
use zstd::zstd_safe::{
    self, CParameter, ErrorCode, FrameHeaderStatus, InBuffer, OutBuffer, ResetDirective,
};
pub(super) use zstd::zstd_safe::{CCtx, DCtx};

use super::{Fault, INFLATED_BYTES_MAX, Part, Scratch, TRUNCATED, take};

/// Streaming decoders, Kafka's and its consumers' among them, refuse a larger window.
const WINDOW_BYTES_MAX: u64 = 128 << 20;

/// Higher levels would take a larger window, and up to 700 MiB for their tables.
const FRUGAL_LEVEL_MAX: i32 = 19;
const FRUGAL_WINDOW_LOG: u32 = 23;

const OUTPUT_FULL: ErrorCode =
    (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as ErrorCode).wrapping_neg();

pub(super) fn decompress(
    context: &mut DCtx<'_>,
    mut input: &[u8],
    out: &mut Scratch,
) -> Result<(), Fault> {
    while !input.is_empty() {
        let FrameHeaderStatus::Complete(header) =
            zstd_safe::get_frame_header(input).map_err(malformed)?
        else {
            return Err(TRUNCATED);
        };
        if header.windowSize > WINDOW_BYTES_MAX {
            return Err(Fault::Malformed("its window is larger than 128 MiB"));
        }
        let length = zstd_safe::find_frame_compressed_size(input).map_err(malformed)?;
        decompress_frame(context, take(&mut input, length)?, out)?;
    }
    Ok(())
}

/// Java's frames do not declare their size, so this starts again with more room until it fits.
/// The scratch doubles and is kept, so that is rare and at most doubles the work.
fn decompress_frame(context: &mut DCtx<'_>, frame: &[u8], out: &mut Scratch) -> Result<(), Fault> {
    let mut wanted = frame.len().min(INFLATED_BYTES_MAX - out.filled().len());
    loop {
        let room = out.limited_room(wanted)?;
        match context.decompress(room, frame) {
            Ok(written) => return out.limited_advance(written),
            Err(OUTPUT_FULL) => wanted = room.len() + 1,
            Err(code) => return Err(malformed(code)),
        }
    }
}

fn malformed(code: ErrorCode) -> Fault {
    Fault::Malformed(zstd_safe::get_error_name(code))
}

pub(super) fn compress(
    context: &mut CCtx<'_>,
    level: Option<i32>,
    part: &Part<'_>,
    out: &mut Scratch,
) {
    let level = level.unwrap_or(zstd_safe::CLEVEL_DEFAULT);
    if part.is_first() && part.is_last() {
        let room = out.room(zstd_safe::compress_bound(part.plain.len()));
        let written = context.compress(room, part.plain, level);
        return out.advance(written.expect("there is room for the worst case"));
    }
    if part.is_first() {
        begin_stream(context, level, part.plain.len()).expect("the parameters are in range");
    }
    let directive = match part.is_last() {
        true => ZSTD_EndDirective::ZSTD_e_end,
        false => ZSTD_EndDirective::ZSTD_e_continue,
    };
    let mut input = InBuffer::around(part.bytes());
    loop {
        let mut output = OutBuffer::around(out.room(CCtx::out_size()));
        let unflushed = context.compress_stream2(&mut output, &mut input, directive);
        let (unflushed, written) = (unflushed.expect("zstd accepts any input"), output.pos());
        out.advance(written);
        if input.pos() == part.range.len() && (unflushed == 0 || !part.is_last()) {
            return;
        }
    }
}

fn begin_stream(context: &mut CCtx<'_>, level: i32, bytes: usize) -> zstd_safe::SafeResult {
    context.reset(ResetDirective::SessionAndParameters)?;
    context.set_parameter(CParameter::CompressionLevel(level))?;
    if level > FRUGAL_LEVEL_MAX {
        context.set_parameter(CParameter::WindowLog(FRUGAL_WINDOW_LOG))?;
    }
    context.set_pledged_src_size(Some(bytes as u64))
}
