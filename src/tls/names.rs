//! What a certificate says of its owner.

use std::fmt::Write;
use std::io;

use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, Error};
use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Any, Decode, Encode, Tag, Tagged};
use x509_cert::ext::pkix::SubjectAltName;

use crate::config::NameRules;

/// The attributes that RFC 2253 has a keyword for.
const KEYWORDS: [(&str, &str); 9] = [
    (COMMON_NAME, "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];
const COMMON_NAME: &str = "2.5.4.3";

fn parse(der: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding.into())
}

/// The part of `HOST:PORT` that a certificate has to name.
pub fn host_of(address: &str) -> &str {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    host.trim_matches(['[', ']'])
}

/// The name of the user who has proved to own this certificate.
pub fn client_name(rules: &NameRules, der: &CertificateDer<'_>) -> io::Result<String> {
    let invalid = |reason: String| io::Error::new(io::ErrorKind::InvalidData, reason);
    let subject = subject(der).map_err(|error| invalid(error.to_string()))?;
    let name = rules.apply(&subject);
    name.ok_or_else(|| {
        invalid(format!(
            "none of ssl.principal.mapping.rules fits {subject:?}"
        ))
    })
}

/// As Java's `X500Principal.getName` writes it, which is what Kafka's ACLs hold.
pub(super) fn subject(der: &CertificateDer<'_>) -> Result<String, Error> {
    let certificate = parse(der)?;
    let parts = certificate.tbs_certificate().subject().iter_rdn();
    let parts = parts.map(|part| part.iter().map(attribute).collect::<Vec<_>>().join("+"));
    let mut parts: Vec<String> = parts.collect();
    parts.reverse();
    Ok(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue) -> String {
    let oid = attribute.oid.to_string();
    let keyword = KEYWORDS.iter().find(|row| row.0 == oid).map(|row| row.1);
    if let Some((keyword, text)) = keyword.zip(text_of(&attribute.value)) {
        return format!("{keyword}={}", escape(&text));
    }
    let mut written = format!("{}=#", keyword.unwrap_or(&oid));
    for byte in attribute.value.to_der().unwrap_or_default() {
        write!(written, "{byte:02x}").expect("a string grows");
    }
    written
}

fn text_of(value: &Any) -> Option<String> {
    let bytes = value.value();
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String => {
            String::from_utf8(bytes.to_vec()).ok()
        }
        Tag::TeletexString => Some(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString => encoding_rs::UTF_16BE
            .decode_without_bom_handling_and_without_replacement(bytes)
            .map(String::from),
        _ => None,
    }
}

fn escape(text: &str) -> String {
    const BLANKS: [char; 2] = [' ', '\r'];
    let start = text.len() - text.trim_start_matches(BLANKS).len();
    let inner = start..text.trim_end_matches(BLANKS).len();
    let mut escaped = String::new();
    for (at, letter) in text.char_indices() {
        match letter {
            '\0' => escaped.push_str("\\00"),
            _ if ",=+<>#;\"\\".contains(letter) || !inner.contains(&at) => {
                escaped.extend(['\\', letter]);
            }
            _ => escaped.push(letter),
        }
    }
    escaped
}

pub(super) fn check_dates(der: &CertificateDer<'_>, now: UnixTime) -> Result<(), Error> {
    let certificate = parse(der)?;
    let validity = certificate.tbs_certificate().validity();
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet.into())
    } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired.into())
    } else {
        Ok(())
    }
}

/// Like Java, takes the common name for the host of a certificate that has no alternative names.
pub(super) fn is_named_only_by_subject(der: &CertificateDer<'_>, host: &ServerName<'_>) -> bool {
    let (Ok(certificate), ServerName::DnsName(host)) = (parse(der), host) else {
        return false;
    };
    let (contents, host) = (certificate.tbs_certificate(), host.as_ref());
    let names = contents.subject().iter();
    let name = names.filter(|it| it.oid.to_string() == COMMON_NAME).last();
    let fits = |name: String| match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, own))) => domain.eq_ignore_ascii_case(own),
        _ => name.eq_ignore_ascii_case(host),
    };
    matches!(contents.get_extension::<SubjectAltName>(), Ok(None))
        && name.and_then(|name| text_of(&name.value)).is_some_and(fits)
}
