//! Checks a JSON Web Token against its issuer's public keys. Signatures take too long for a shard.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::TokenRules;
use crate::metadata::CLIENT_NAME_BYTES_MAX;

/// The keys that are tried on one token, which may name none.
const CANDIDATES_MAX: usize = 16;

#[derive(Clone, Copy, Debug, thiserror::Error, PartialEq, Eq)]
pub enum TokenError {
    #[error("the token is not a signed JWT")]
    Malformed,
    #[error("the token is not signed with a supported public-key algorithm")]
    Algorithm,
    #[error("the token's key is not among the issuer's")]
    UnknownKey,
    #[error("the token's signature is wrong")]
    Signature,
    #[error("the token has expired, or has no expiry")]
    Expired,
    #[error("the token is not valid yet")]
    Early,
    #[error("the token's issuer is not sasl.oauthbearer.expected.issuer")]
    Issuer,
    #[error("the token's audience is not in sasl.oauthbearer.expected.audience")]
    Audience,
    #[error("the token's subject is missing or too long")]
    Subject,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Grant {
    pub subject: String,
    pub lifetime: Duration,
}

struct Key {
    id: Option<String>,
    algorithm: Option<String>,
    public: DecodingKey,
}

/// The signing keys of a JWKS document.
pub struct KeySet(Vec<Key>);

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    /// Extensions that a reader must understand, and none is.
    crit: Option<Value>,
}

impl KeySet {
    /// Leaves out keys that are secret, for encryption, or of an unknown kind.
    pub fn parse(document: &str) -> Result<KeySet, String> {
        #[derive(Deserialize)]
        struct Document {
            keys: Vec<Value>,
        }
        let key = |json: Value| {
            let algorithm = json["alg"].as_str().map(str::to_owned);
            let jwk: Jwk = serde_json::from_value(json).ok()?;
            let public = DecodingKey::from_jwk(&jwk).ok()?;
            let signs = matches!(
                jwk.common.public_key_use,
                None | Some(PublicKeyUse::Signature)
            );
            (signs && public.family() != AlgorithmFamily::Hmac).then_some(Key {
                id: jwk.common.key_id,
                algorithm,
                public,
            })
        };
        // The parser's own words may quote the text, and a wrong URL may lead to a secret.
        let document: Document = serde_json::from_str(document)
            .map_err(|error| format!("it is not a JWKS document (line {})", error.line()))?;
        Ok(KeySet(document.keys.into_iter().filter_map(key).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn verify(
        &self,
        token: &str,
        rules: &TokenRules,
        now_ms: i64,
    ) -> Result<Grant, TokenError> {
        let (signed, signature) = token.rsplit_once('.').ok_or(TokenError::Malformed)?;
        let (header, claims) = signed.split_once('.').ok_or(TokenError::Malformed)?;
        let header: Header = decode(header)?;
        let algorithm = header.alg.parse::<Algorithm>().ok();
        let algorithm = algorithm
            .filter(|algorithm| algorithm.family() != AlgorithmFamily::Hmac)
            .ok_or(TokenError::Algorithm)?;
        if header.crit.is_some() {
            return Err(TokenError::Malformed);
        }
        let fits = |key: &&Key| {
            (header.kid.is_none() || key.id == header.kid)
                && key.public.family() == algorithm.family()
                && key.algorithm.as_ref().is_none_or(|own| *own == header.alg)
        };
        let mut keys = self.0.iter().filter(fits).take(CANDIDATES_MAX).peekable();
        keys.peek().ok_or(TokenError::UnknownKey)?;
        let has_signed = |key: &Key| {
            jsonwebtoken::crypto::verify(signature, signed.as_bytes(), &key.public, algorithm)
                .unwrap_or(false)
        };
        if !keys.any(has_signed) {
            return Err(TokenError::Signature);
        }
        check_claims(&decode(claims)?, rules, now_ms)
    }
}

fn decode<T: serde::de::DeserializeOwned>(part: &str) -> Result<T, TokenError> {
    let json = BASE64_URL_SAFE_NO_PAD.decode(part).ok();
    (json.and_then(|json| serde_json::from_slice(&json).ok())).ok_or(TokenError::Malformed)
}

fn check_claims(
    claims: &Map<String, Value>,
    rules: &TokenRules,
    now_ms: i64,
) -> Result<Grant, TokenError> {
    let text = |name: &str| claims.get(name).and_then(Value::as_str);
    let ms_until = |name: &str| {
        let seconds = claims.get(name).map(Value::as_f64);
        let seconds = seconds.map(|seconds| seconds.ok_or(TokenError::Malformed));
        let ms = |seconds: f64| ((seconds * 1000.0) as i64).saturating_sub(now_ms);
        Ok(seconds.transpose()?.map(ms))
    };
    let skew_ms = rules.clock_skew.as_millis() as i64;
    // The allowance for clocks lengthens only the session of a token that needs it.
    let lifetime_ms = match ms_until("exp")?.ok_or(TokenError::Expired)? {
        ms @ 1.. => ms,
        ms => ms + skew_ms,
    };
    if lifetime_ms <= 0 {
        return Err(TokenError::Expired);
    }
    if ms_until("nbf")?.is_some_and(|ms| ms > skew_ms) {
        return Err(TokenError::Early);
    }
    if rules.issuer.is_some() && rules.issuer.as_deref() != text("iss") {
        return Err(TokenError::Issuer);
    }
    // With no audience expected, a token that names one was made for some other service.
    let is_expected = |name: &Value| rules.audiences.iter().any(|own| name == own);
    let is_for_us = match claims.get("aud") {
        None => rules.audiences.is_empty(),
        Some(Value::Array(names)) => names.iter().any(is_expected),
        Some(name) => is_expected(name),
    };
    if !is_for_us {
        return Err(TokenError::Audience);
    }
    let subject = text(&rules.subject_claim).map(str::trim);
    let subject = subject.filter(|name| (1..=CLIENT_NAME_BYTES_MAX).contains(&name.len()));
    Ok(Grant {
        subject: subject.ok_or(TokenError::Subject)?.to_owned(),
        lifetime: Duration::from_millis(lifetime_ms as u64),
    })
}
