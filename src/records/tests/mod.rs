//! Tests of the batch format, and the helpers that make batches no builder would.

mod codecs;
mod filter;
mod properties;
mod recompression;
mod refusals;

use bytes::Bytes;

use super::*;

const NOW: i64 = 1_700_000_000_000;
const HOUR: i64 = 3_600_000;

/// Kafka's defaults.
const RULES: Rules = Rules {
    max_batch_bytes: 1_048_588,
    now_ms: NOW,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: HOUR,
    log_append_time: false,
    requires_keys: false,
    zstd_allowed: true,
    allows_transactional: false,
};

// Field positions, written out again so that the tests do not trust the code's own.
const LENGTH: usize = 8;
const MAGIC: usize = 16;
const CRC: usize = 17;
const FLAGS: usize = 22;
const LAST_OFFSET_DELTA: usize = 23;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const RECORD_COUNT: usize = 57;

/// A batch's bytes, open to any damage.
#[derive(Clone)]
struct Raw(Vec<u8>);

impl Raw {
    fn with_timestamps(codec: Compression, timestamps: &[i64]) -> Self {
        let mut builder = BatchBuilder::new(codec);
        for &timestamp in timestamps {
            builder.push(
                timestamp,
                Some(b"key"),
                Some(&[b'v'; 40]),
                &[("name", Some(b"text"))],
            );
        }
        Self(builder.finish().to_bytes().into())
    }

    fn good(codec: Compression) -> Self {
        Self::with_timestamps(codec, &[NOW, NOW + 2, NOW + 1])
    }

    /// Holds one record's worth of header around `body`.
    fn one_record(body: &[u8]) -> Self {
        Self::with_timestamps(Compression::None, &[NOW]).with_body(body)
    }

    /// The good batch's header around a body that some other encoder compressed.
    fn compressed(codec: Compression, body: &[u8]) -> Self {
        Self::good(codec).with_body(body)
    }

    fn body(&self) -> &[u8] {
        &self.0[HEADER_BYTES..]
    }

    fn with_body(mut self, body: &[u8]) -> Self {
        self.0.splice(HEADER_BYTES.., body.iter().copied());
        let length = self.0.len() as i32 - 12;
        self.set(LENGTH, &length.to_be_bytes())
    }

    /// Changes a field and renews the CRC.
    fn set(self, at: usize, bytes: &[u8]) -> Self {
        let raw = self.overwrite(at, bytes);
        let crc = crc32c::crc32c(&raw.0[CRC + 4..]);
        raw.overwrite(CRC, &crc.to_be_bytes())
    }

    fn overwrite(mut self, at: usize, bytes: &[u8]) -> Self {
        self.0[at..at + bytes.len()].copy_from_slice(bytes);
        self
    }

    fn counting(self, count: i32) -> Self {
        self.set(RECORD_COUNT, &count.to_be_bytes())
            .set(LAST_OFFSET_DELTA, &(count - 1).to_be_bytes())
    }

    fn then(mut self, more: &[u8]) -> Self {
        self.0.extend_from_slice(more);
        self
    }

    fn cut(mut self, length: usize) -> Self {
        self.0.truncate(length);
        self
    }

    fn validate(&self, rules: &Rules) -> Result<ValidBatch, BatchError> {
        Validator::new().validate(Bytes::from(self.0.clone()), rules)
    }
}

/// Checks each case against the code that Kafka 4.4 answers for the same bytes; 0 is success.
fn assert_codes(cases: &[(&str, Raw, i16)]) {
    for (name, raw, expected) in cases {
        let error = raw.validate(&RULES).err();
        let code = error.as_ref().map_or(0, |error| error.error_code().code());
        assert_eq!(code, *expected, "{name}: {error:?}");
    }
}

const ACCEPTED: i16 = 0;
const UNKNOWN_SERVER_ERROR: i16 = -1;
const CORRUPT_MESSAGE: i16 = 2;
const MESSAGE_TOO_LARGE: i16 = 10;
const INVALID_TIMESTAMP: i16 = 32;
const TRANSACTIONAL_ID_AUTHORIZATION_FAILED: i16 = 53;
const INVALID_RECORD: i16 = 87;
