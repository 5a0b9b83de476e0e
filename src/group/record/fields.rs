//! The fields of keys, and of the values that predate Kafka's flexible versions.

use bytes::{Buf, BufMut};

use super::RecordError;

pub fn put_string(out: &mut Vec<u8>, text: Option<&str>) {
    let Some(text) = text else {
        return out.put_i16(-1);
    };
    out.put_i16(
        text.len()
            .try_into()
            .expect("long strings are refused on arrival"),
    );
    out.put_slice(text.as_bytes());
}

pub fn put_count(out: &mut Vec<u8>, count: usize) {
    out.put_i32(
        count
            .try_into()
            .expect("a group is smaller than its partition's limit"),
    );
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], RecordError> {
        self.0.split_off(..count).ok_or(RecordError::Malformed)
    }

    pub fn nullable_string(&mut self) -> Result<Option<&'a str>, RecordError> {
        let Ok(length) = usize::try_from(self.0.try_get_i16()?) else {
            return Ok(None);
        };
        str::from_utf8(self.take(length)?)
            .map(Some)
            .map_err(|_| RecordError::Malformed)
    }

    pub fn string(&mut self) -> Result<&'a str, RecordError> {
        self.nullable_string()?.ok_or(RecordError::Malformed)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], RecordError> {
        let length = self.0.try_get_u32()?;
        self.take(length as usize)
    }
}
