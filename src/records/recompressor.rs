//! Gives a batch the codec that its topic asks for.

use bytes::Bytes;

use super::codec::{Compressor, Decompressor, Part};
use super::{BatchError, Encoding, HEADER_BYTES, ValidBatch};

/// A whole number of every codec's blocks, so that steps do not worsen the compression.
const STEP_BYTES: usize = 64 << 10;

/// Holds the scratch and codec state that recompression reuses.
#[derive(Default)]
pub struct Recompressor {
    decompressor: Decompressor,
    compressor: Compressor,
}

impl Recompressor {
    /// A high level can take seconds over one batch, so `pause` is awaited after each step.
    pub async fn recompress(
        &mut self,
        batch: &ValidBatch,
        encoding: Encoding,
        max_batch_bytes: usize,
        pause: impl AsyncFn(),
    ) -> Result<ValidBatch, BatchError> {
        let outcome = self.convert(batch, encoding, max_batch_bytes, pause).await;
        self.decompressor.shrink();
        self.compressor.shrink();
        outcome
    }

    async fn convert(
        &mut self,
        batch: &ValidBatch,
        encoding: Encoding,
        max: usize,
        pause: impl AsyncFn(),
    ) -> Result<ValidBatch, BatchError> {
        let mut header = batch.header;
        let plain = (self.decompressor).decompress(header.compression(), &batch.body)?;
        for start in (0..plain.len()).step_by(STEP_BYTES) {
            let range = start..plain.len().min(start + STEP_BYTES);
            (self.compressor).compress_part(encoding, &Part { plain, range });
            if HEADER_BYTES + self.compressor.output().len() > max {
                let codec = encoding.codec;
                return Err(BatchError::TooLargeAs { codec, max });
            }
            pause().await;
        }
        let body = Bytes::copy_from_slice(self.compressor.output());
        header.set_compression(encoding.codec, &body);
        Ok(ValidBatch { header, body })
    }
}
