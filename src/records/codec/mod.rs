//! The compression types of a batch's body, with the state and memory that they reuse.
//!
//! Each codec accepts the framing that Kafka's Java decoder accepts.

mod gzip;
mod lz4;
mod scratch;
mod snappy;
mod zstd;

use std::fmt;
use std::str::FromStr;

use super::BatchError;
use scratch::Scratch;

/// The most that one batch may decompress to: 64 times the default limit on a compressed batch.
pub const INFLATED_BYTES_MAX: usize = 64 << 20;

/// The discriminants are the ids in a batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    #[inline]
    pub(super) fn from_id(id: u8) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown compression {0:?}; use none, gzip, snappy, lz4 or zstd")]
pub struct UnknownCompression(String);

impl FromStr for Compression {
    type Err = UnknownCompression;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let known = |codec: &Self| codec.name().eq_ignore_ascii_case(name.trim());
        Self::ALL
            .into_iter()
            .find(known)
            .ok_or_else(|| UnknownCompression(name.to_owned()))
    }
}

/// Why a codec gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Malformed(&'static str),
    TooLarge,
}

const TRUNCATED: Fault = Fault::Malformed("it ends early");

fn take<'a>(input: &mut &'a [u8], count: usize) -> Result<&'a [u8], Fault> {
    input.split_off(..count).ok_or(TRUNCATED)
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Fault> {
    let (array, rest) = input.split_first_chunk().ok_or(TRUNCATED)?;
    *input = rest;
    Ok(*array)
}

/// A codec's context is made when that codec is first met.
#[derive(Default)]
pub(super) struct Decompressor {
    scratch: Scratch,
    gzip: Option<flate2::Decompress>,
    zstd: Option<zstd::DCtx<'static>>,
    bytes_inflated: u64,
}

impl Decompressor {
    #[inline]
    pub fn decompress<'a>(
        &'a mut self,
        codec: Compression,
        body: &'a [u8],
    ) -> Result<&'a [u8], BatchError> {
        let out = &mut self.scratch;
        out.clear();
        let outcome = match codec {
            Compression::None => return Ok(body),
            Compression::Gzip => {
                gzip::decompress(self.gzip.get_or_insert_with(gzip::decompressor), body, out)
            }
            Compression::Snappy => snappy::decompress(body, out),
            Compression::Lz4 => lz4::decompress(body, out),
            Compression::Zstd => {
                zstd::decompress(self.zstd.get_or_insert_with(zstd::DCtx::create), body, out)
            }
        };
        // A codec that fails does not say how much it wrote first, so assume the most.
        let work = if outcome.is_ok() {
            out.filled().len()
        } else {
            out.capacity()
        };
        self.bytes_inflated += work as u64;
        match outcome {
            Ok(()) => Ok(out.filled()),
            Err(Fault::Malformed(reason)) => Err(BatchError::Decompression { codec, reason }),
            Err(Fault::TooLarge) => Err(BatchError::InflatesTooLarge),
        }
    }

    #[inline]
    pub fn shrink(&mut self) {
        self.scratch.shrink();
    }

    pub fn bytes_inflated(&self) -> u64 {
        self.bytes_inflated
    }
}

#[derive(Default)]
pub(super) struct Compressor {
    scratch: Scratch,
    gzip: Option<flate2::Compress>,
    snappy: Option<snap::raw::Encoder>,
    lz4: lz4_flex::block::CompressTable,
    zstd: Option<zstd::CCtx<'static>>,
}

impl Compressor {
    /// Compresses at the levels that Kafka's producer uses by default.
    pub fn compress<'a>(&'a mut self, codec: Compression, plain: &'a [u8]) -> &'a [u8] {
        let out = &mut self.scratch;
        out.shrink();
        out.clear();
        match codec {
            Compression::None => return plain,
            Compression::Gzip => {
                gzip::compress(self.gzip.get_or_insert_with(gzip::compressor), plain, out);
            }
            Compression::Snappy => {
                snappy::compress(
                    self.snappy.get_or_insert_with(snap::raw::Encoder::new),
                    plain,
                    out,
                );
            }
            Compression::Lz4 => lz4::compress(&mut self.lz4, plain, out),
            Compression::Zstd => {
                zstd::compress(self.zstd.get_or_insert_with(zstd::CCtx::create), plain, out);
            }
        }
        out.filled()
    }
}
