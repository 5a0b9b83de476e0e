//! Zstandard. Each frame is decoded in one call, with the scratch as its window, so the context
//! allocates nothing whatever window the frame declares.

use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd::zstd_safe::{self, ErrorCode, FrameHeaderStatus};
pub(super) use zstd::zstd_safe::{CCtx, DCtx};

use super::{Fault, INFLATED_BYTES_MAX, Scratch, TRUNCATED, take};

/// Streaming decoders, Kafka's and its consumers' among them, refuse a larger window.
const WINDOW_BYTES_MAX: u64 = 128 << 20;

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

pub(super) fn compress(context: &mut CCtx<'_>, plain: &[u8], out: &mut Scratch) {
    let room = out.room(zstd_safe::compress_bound(plain.len()));
    let written = context
        .compress(room, plain, zstd_safe::CLEVEL_DEFAULT)
        .expect("there is room for the worst case");
    out.advance(written);
}
