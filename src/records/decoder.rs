//! Reads the records out of a stored or fetched batch.

use super::codec::Decompressor;
use super::record::Records;
use super::{BatchError, BatchHeader, Record};

/// Holds the scratch and codec state that reading reuses. It allocates at the first compressed batch.
#[derive(Default)]
pub struct Decoder {
    decompressor: Decompressor,
}

impl Decoder {
    pub fn new() -> Self {
        Self::default()
    }

    /// The records of one batch, ending after the first error. The CRC is the caller's to check.
    pub fn records<'a>(
        &'a mut self,
        header: &BatchHeader,
        body: &'a [u8],
    ) -> Result<impl Iterator<Item = Result<Record<'a>, BatchError>> + use<'a>, BatchError> {
        self.shrink();
        let body = self.decompressor.decompress(header.compression(), body)?;
        let append_time = header.append_time();
        Ok(Records::new(header, body).map(move |record| {
            record.map(|record| Record {
                timestamp: append_time.unwrap_or(record.timestamp),
                ..record
            })
        }))
    }

    /// Gives back the memory of an unusually large batch now, rather than at the next one.
    pub fn shrink(&mut self) {
        self.decompressor.shrink();
    }
}
