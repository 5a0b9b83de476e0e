//! PEM text, as files have it and as a properties file leaves it: without its line breaks.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use p12_keystore::Pkcs12Archive;
use pkcs8::EncryptedPrivateKeyInfoRef;
use pkcs8::der::{Encode, Length};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::config::Secret;

pub(super) const BEGIN: &str = "-----BEGIN ";
const DASHES: &str = "-----";

/// The label and the body of each section.
fn sections(text: &str) -> impl Iterator<Item = Result<(&str, &str), String>> {
    text.split(BEGIN).skip(1).map(|section| {
        let whole = section.split_once(DASHES).and_then(|(label, rest)| {
            Some((label, rest.split_once(&format!("{DASHES}END {label}"))?.0))
        });
        whole.ok_or_else(|| "a PEM section has no END line".to_owned())
    })
}

fn decode(body: &str) -> Result<Vec<u8>, String> {
    let digits: String = body.split_whitespace().collect();
    (BASE64_STANDARD.decode(digits)).map_err(|_| "a PEM section is not base64".to_owned())
}

pub(super) fn encode(label: &str, der: &[u8]) -> String {
    let body = BASE64_STANDARD.encode(der);
    format!("{BEGIN}{label}{DASHES}\n{body}\n{DASHES}END {label}{DASHES}\n")
}

pub(super) fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let mut found = Vec::new();
    for section in sections(text) {
        if let ("CERTIFICATE", body) = section? {
            found.push(decode(body)?.into());
        }
    }
    Ok(found)
}

pub(super) fn private_key(
    text: &str,
    password: Option<&Secret>,
) -> Result<PrivateKeyDer<'static>, String> {
    for section in sections(text) {
        return match section? {
            (_, body) if body.contains("Proc-Type:") => Err(
                "the key is encrypted in OpenSSL's old form; convert it with `openssl pkcs8 -topk8`"
                    .into(),
            ),
            ("PRIVATE KEY", body) => Ok(PrivateKeyDer::Pkcs8(decode(body)?.into())),
            ("RSA PRIVATE KEY", body) => Ok(PrivateKeyDer::Pkcs1(decode(body)?.into())),
            ("EC PRIVATE KEY", body) => Ok(PrivateKeyDer::Sec1(decode(body)?.into())),
            ("ENCRYPTED PRIVATE KEY", body) => {
                let password = password.ok_or("the key is encrypted; set ssl.key.password")?;
                let key = decrypt(&decode(body)?, password.expose());
                let key = key.ok_or("cannot decrypt the key; is ssl.key.password right?")?;
                Ok(PrivateKeyDer::Pkcs8(key.into()))
            }
            _ => continue,
        };
    }
    Err("it holds no private key".into())
}

fn decrypt(encrypted: &[u8], password: &str) -> Option<Vec<u8>> {
    let info = EncryptedPrivateKeyInfoRef::try_from(encrypted).ok();
    if let Some(key) = info.and_then(|info| info.decrypt(password).ok()) {
        return Some(key.as_bytes().to_vec());
    }
    // Keys made for Java often use PBE-SHA1-3DES, which only the library for PKCS#12 has.
    let archive = Pkcs12Archive::from_pkcs12(&as_pkcs12(encrypted)?, password).ok()?;
    Some(archive.keys.first()?.key.as_der().to_vec())
}

/// The smallest PKCS#12 file that holds an encrypted key (RFC 7292, section 4).
fn as_pkcs12(encrypted: &[u8]) -> Option<Vec<u8>> {
    const VERSION_3: &[u8] = b"\x02\x01\x03";
    const DATA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
    const KEY_BAG: &[u8] = b"\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02";
    let wrap = |tag: u8, parts: &[&[u8]]| {
        let value = parts.concat();
        let length = Length::try_from(value.len()).ok()?.to_der().ok()?;
        Some([vec![tag], length, value].concat())
    };
    let sequence = |parts: &[&[u8]]| wrap(0x30, parts);
    let typed = |oid: &[u8], value: &[u8]| sequence(&[oid, &wrap(0xa0, &[value])?]);
    let list_of = |item: &[u8]| typed(DATA, &wrap(0x04, &[&sequence(&[item])?])?);
    sequence(&[VERSION_3, &list_of(&list_of(&typed(KEY_BAG, encrypted)?)?)?])
}
