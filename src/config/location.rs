//! Where keys, tokens and passwords are read from.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use super::Secret;
use super::jaas::Options;

/// Of a file or a response. An issuer's keys take a few kilobytes.
pub const DOCUMENT_BYTES_MAX: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    File(PathBuf),
    /// An http or https URL.
    Web {
        url: String,
        /// A file and its password. Without one, https trusts what the system does.
        truststore: Option<(PathBuf, Option<Secret>)>,
    },
}

impl Location {
    /// As in Kafka, the login module's `options` say whom to trust.
    pub(super) fn parse(url: &str, options: &Options) -> Result<Location, &'static str> {
        let honoured = ["location", "password", "type"].map(|it| format!("ssl.truststore.{it}"));
        if (options.keys()).any(|key| key.starts_with("ssl.") && !honoured.contains(key)) {
            return Err(
                "its login module has an ssl option other than the truststore's location, password and type",
            );
        }
        let [path, password, _] = honoured.map(|key| options.get(&key).cloned());
        let truststore = path.map(|path| (path.expose().into(), password));
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let host = rest
            .strip_prefix("//")
            .and_then(|rest| rest.split('/').next());
        match (scheme.to_ascii_lowercase().as_str(), host) {
            ("file", Some("")) => Ok(Location::File(rest[2..].into())),
            ("file", None) if !rest.is_empty() => Ok(Location::File(rest.into())),
            // It would be logged, and described to clients.
            (_, Some(host)) if host.contains('@') => Err("a URL must not hold a password"),
            ("http", _) if truststore.is_some() => {
                Err("its login module names a truststore, so it has to start with https://")
            }
            ("http" | "https", Some(host)) if !host.is_empty() => Ok(Location::Web {
                url: url.into(),
                truststore,
            }),
            _ => Err("expected a URL that starts with https://, http:// or file:///"),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Location::File(path) => path.display().fmt(f),
            Location::Web { url, .. } => url.fmt(f),
        }
    }
}

/// Without a byte order mark, or the blank space around it.
pub fn read_document(source: impl Read) -> Result<Secret, String> {
    let mut bytes = Zeroizing::new(Vec::new());
    let read = source.take(DOCUMENT_BYTES_MAX + 1).read_to_end(&mut bytes);
    if read.map_err(|error| error.to_string())? as u64 > DOCUMENT_BYTES_MAX {
        return Err(format!("it is larger than {DOCUMENT_BYTES_MAX} bytes"));
    }
    let text = str::from_utf8(&bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    let text = text.ok_or("it is not UTF-8 text; save it as UTF-8")?;
    Ok(Secret::new(
        text.trim_start_matches('\u{feff}').trim().to_owned(),
    ))
}

pub fn read_file(path: &Path) -> Result<Secret, String> {
    read_document(File::open(path).map_err(|error| error.to_string())?)
}
