//! The control batch that ends a producer's transaction in one log.

use super::record::Records;
use super::{BatchBuilder, BatchHeader, Compression, ValidBatch};

/// The key is a version and a type. The value is a version and the coordinator's epoch.
const ABORT: [u8; 2] = [0, 0];
const COMMIT: [u8; 2] = [0, 1];
const VERSION: [u8; 2] = [0, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub coordinator_epoch: i32,
    pub is_commit: bool,
}

impl Marker {
    /// `None` for data, and for a control batch that compaction has emptied.
    pub fn parse(header: &BatchHeader, body: &[u8]) -> Option<Marker> {
        if !header.is_control() {
            return None;
        }
        let record = Records::new(header, body).next()?.ok()?;
        let is_commit = match *record.key?.get(VERSION.len()..)?.first_chunk()? {
            ABORT => false,
            COMMIT => true,
            _ => return None,
        };
        let coordinator_epoch = record.value?.get(VERSION.len()..)?.first_chunk()?;
        Some(Marker {
            producer_id: header.producer_id(),
            producer_epoch: header.producer_epoch(),
            coordinator_epoch: i32::from_be_bytes(*coordinator_epoch),
            is_commit,
        })
    }

    pub fn batch(&self, now_ms: i64) -> ValidBatch {
        let key = [VERSION, if self.is_commit { COMMIT } else { ABORT }];
        let mut value = [0; 6];
        value[VERSION.len()..].copy_from_slice(&self.coordinator_epoch.to_be_bytes());
        let mut builder = BatchBuilder::new(Compression::None);
        builder.producer(self.producer_id, self.producer_epoch, -1);
        builder.control();
        builder.push(now_ms, Some(key.as_flattened()), Some(&value), &[]);
        builder.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_has_kafkas_bytes_and_reads_back() {
        for is_commit in [false, true] {
            let marker = Marker {
                producer_id: 7,
                producer_epoch: 3,
                coordinator_epoch: 0x0102,
                is_commit,
            };
            let (header, body) = marker.batch(1000).into_parts();
            let kind = u8::from(is_commit);
            let record = [32, 0, 0, 0, 8, 0, 0, 0, kind, 12, 0, 0, 0, 0, 1, 2, 0];
            assert_eq!(body[..], record);
            assert!(header.is_control() && header.is_transactional());
            assert!(header.base_sequence() == -1 && header.crc_matches(&body));
            assert_eq!(Marker::parse(&header, &body), Some(marker));
            assert_eq!(Marker::parse(&header.emptied(), &[]), None);
        }
    }
}
