//! Reads key stores and trust stores. Their contents say whether they are PEM or PKCS#12.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use p12_keystore::error::Error as Pkcs12Error;
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use zeroize::Zeroizing;

use super::pem;
use crate::config::{Secret, StoreConfig, StoreSource};

/// A system's whole bundle of authorities is about 200 KB.
const FILE_BYTES_MAX: u64 = 4 << 20;
/// Of JKS and JCEKS.
const JAVA_MAGICS: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];
const DER_SEQUENCE: u8 = 0x30;

/// Names the setting, and never quotes what the store holds.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{0}")]
pub struct StoreError(pub(super) String);

impl StoreError {
    pub(super) fn of(store: &StoreConfig, reason: impl std::fmt::Display) -> StoreError {
        StoreError(match &store.source {
            StoreSource::File(path) => format!("cannot use {path:?} ({}): {reason}", store.key),
            StoreSource::Inline(_) => format!("cannot use {}: {reason}", store.key),
        })
    }
}

pub(super) struct Identity {
    /// The owner's certificate first. Never empty.
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

enum Contents {
    Pem(Zeroizing<String>),
    Pkcs12(Zeroizing<Vec<u8>>),
}

pub(super) fn identity(
    store: &StoreConfig,
    key_password: Option<&Secret>,
) -> Result<Identity, StoreError> {
    let read = || {
        let identity = match contents(store)? {
            Contents::Pem(text) => Identity {
                key: pem::private_key(&text, key_password.or(store.password.as_ref()))?,
                chain: pem::certificates(&text)?,
            },
            Contents::Pkcs12(bytes) => {
                let password = store.password.as_ref().or(key_password);
                if key_password.is_some_and(|own| Some(own) != password) {
                    return Err("in PKCS#12, ssl.key.password must be the store's password".into());
                }
                pkcs12_identity(&bytes, password.map_or("", Secret::expose))?
            }
        };
        match identity.chain.len() {
            0 => Err("it holds no certificate".to_owned()),
            _ => Ok(identity),
        }
    };
    read().map_err(|reason| StoreError::of(store, reason))
}

fn pkcs12_identity(bytes: &[u8], password: &str) -> Result<Identity, String> {
    let store = KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict);
    let store = store.map_err(explain)?;
    let mut chains = store.entries().filter_map(|(_, entry)| match entry {
        KeyStoreEntry::PrivateKeyChain(chain) => Some(chain),
        _ => None,
    });
    let only = chains.next().ok_or("it holds no private key")?;
    if chains.next().is_some() {
        return Err("it holds several private keys; keep one, with `keytool -delete`".into());
    }
    Ok(Identity {
        chain: (only.certs().iter().map(|it| it.as_der().to_vec().into())).collect(),
        key: PrivateKeyDer::Pkcs8(only.key().as_der().to_vec().into()),
    })
}

/// Without a store, those of the system. Never empty.
pub fn trusted_certificates(
    store: Option<&StoreConfig>,
) -> Result<Vec<CertificateDer<'static>>, StoreError> {
    let Some(store) = store else {
        let found = Some(rustls_native_certs::load_native_certs().certs);
        let reason = "this system has no trusted certificates; name a trust store";
        return (found.filter(|found| !found.is_empty())).ok_or_else(|| StoreError(reason.into()));
    };
    let read = || {
        let found = match contents(store)? {
            Contents::Pem(text) => pem::certificates(&text)?,
            Contents::Pkcs12(bytes) => {
                let password = store.password.as_ref().map_or("", Secret::expose);
                let archive = Pkcs12Archive::from_pkcs12(&bytes, password).map_err(explain)?;
                // As in Java, the issuers in a key's chain are not trusted for being there.
                let has_keys = !archive.keys.is_empty();
                let bags = archive.certs.iter();
                let bags = bags.filter(|it| !has_keys || it.trusted || it.local_key_id.is_some());
                bags.map(|bag| bag.cert.as_der().to_vec().into()).collect()
            }
        };
        match found.len() {
            0 => Err("it holds no certificate".to_owned()),
            _ => Ok(found),
        }
    };
    read().map_err(|reason| StoreError::of(store, reason))
}

fn contents(store: &StoreConfig) -> Result<Contents, String> {
    let path = match &store.source {
        StoreSource::Inline(text) => return Ok(Contents::Pem(text.expose().to_owned().into())),
        StoreSource::File(path) => path,
    };
    let mut bytes = Zeroizing::new(Vec::new());
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(format!("it is larger than {FILE_BYTES_MAX} bytes"));
    }
    if JAVA_MAGICS.iter().any(|magic| bytes.starts_with(magic)) {
        return Err(conversion(path));
    }
    // A byte order mark turns this into the UTF-16 that Windows tools save.
    let text = Zeroizing::new(encoding_rs::UTF_8.decode(&bytes).0.into_owned());
    if text.contains(pem::BEGIN) {
        Ok(Contents::Pem(text))
    } else if bytes.first() == Some(&DER_SEQUENCE) {
        Ok(Contents::Pkcs12(bytes))
    } else {
        Err("it is neither PEM nor PKCS#12".into())
    }
}

fn conversion(path: &Path) -> String {
    let quoted = |path: &Path| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
    format!(
        "it is in Java's own format, JKS. Convert it with: keytool -importkeystore -srckeystore {} \
         -destkeystore {} -deststoretype PKCS12",
        quoted(path),
        quoted(&path.with_added_extension("p12"))
    )
}

fn explain(error: Pkcs12Error) -> String {
    match error {
        Pkcs12Error::MacError(_) | Pkcs12Error::UnpadError => {
            "its password is wrong or missing".into()
        }
        other => format!("it is neither PEM nor whole PKCS#12 ({other})"),
    }
}
