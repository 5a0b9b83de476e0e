//! A record as JSON, with binary data kept whole.

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::records::{Headers, Record};

#[derive(Serialize)]
pub struct RecordJson<'a> {
    offset: i64,
    timestamp: i64,
    key: Option<Data<'a>>,
    value: Option<Data<'a>>,
    #[serde(serialize_with = "headers")]
    headers: Headers<'a>,
}

impl<'a> From<&Record<'a>> for RecordJson<'a> {
    fn from(record: &Record<'a>) -> Self {
        Self {
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.map(Data),
            value: record.value.map(Data),
            headers: record.headers.clone(),
        }
    }
}

fn headers<S: Serializer>(headers: &Headers<'_>, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Header<'a> {
        key: Data<'a>,
        value: Option<Data<'a>>,
    }
    serializer.collect_seq(headers.clone().map(|(key, value)| Header {
        key: Data(key),
        value: value.map(Data),
    }))
}

/// A string if it is UTF-8, and otherwise `{"base64": ...}`.
struct Data<'a>(&'a [u8]);

impl Serialize for Data<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Ok(text) = str::from_utf8(self.0) {
            return serializer.serialize_str(text);
        }
        let mut object = serializer.serialize_map(Some(1))?;
        let encoded = Base64Display::new(self.0, &STANDARD);
        object.serialize_entry("base64", &format_args!("{encoded}"))?;
        object.end()
    }
}
