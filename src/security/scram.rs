//! SCRAM (RFC 5802), for both sides. As in Kafka, there is no channel binding and no SASLprep.

use std::num::NonZeroU32;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::metadata::{SCRAM_ITERATIONS, ScramCredential, ScramMechanism};

const GS2_HEADER: &str = "n,,";
const DIGITS: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";
/// As many base-36 digits as 128 bits take.
const SALT_BYTES: usize = 25;

#[derive(Clone, Copy, Debug, thiserror::Error, PartialEq, Eq)]
pub enum ScramError {
    #[error("a SCRAM message is malformed")]
    Malformed,
    #[error("the authorization id is not the user's name")]
    OtherIdentity,
    #[error("delegation tokens are not supported")]
    DelegationToken,
    #[error("wrong password")]
    WrongPassword,
    #[error("the broker asks for too few or too many SCRAM iterations")]
    Iterations,
    #[error("the broker does not prove that it knows the user's credential")]
    WrongBroker,
}

fn algorithms(mechanism: ScramMechanism) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match mechanism {
        ScramMechanism::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        ScramMechanism::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    }
}

/// Of a salted password, and of every key.
pub fn key_bytes(mechanism: ScramMechanism) -> usize {
    algorithms(mechanism).0.digest_algorithm().output_len()
}

fn sign(mechanism: ScramMechanism, key: &[u8], message: &[u8]) -> Vec<u8> {
    let key = hmac::Key::new(algorithms(mechanism).0, key);
    hmac::sign(&key, message).as_ref().to_vec()
}

fn hash(mechanism: ScramMechanism, bytes: &[u8]) -> Vec<u8> {
    let algorithm = algorithms(mechanism).0.digest_algorithm();
    digest::digest(algorithm, bytes).as_ref().to_vec()
}

fn client_key(mechanism: ScramMechanism, salted_password: &[u8]) -> Zeroizing<Vec<u8>> {
    sign(mechanism, salted_password, b"Client Key").into()
}

fn xor(one: &[u8], other: &[u8]) -> Zeroizing<Vec<u8>> {
    Zeroizing::new(one.iter().zip(other).map(|(a, b)| a ^ b).collect())
}

/// In the letters that Kafka's tools use.
pub fn salt(mut random: u128) -> Vec<u8> {
    let next_digit = |_| {
        let digit = DIGITS[(random % 36) as usize];
        random /= 36;
        digit
    };
    (0..SALT_BYTES).map(next_digit).collect()
}

/// Takes milliseconds, by design.
pub fn salted_password(
    mechanism: ScramMechanism,
    password: &[u8],
    salt: &[u8],
    iterations: u32,
) -> Zeroizing<Vec<u8>> {
    let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
    let mut salted = Zeroizing::new(vec![0; key_bytes(mechanism)]);
    pbkdf2::derive(
        algorithms(mechanism).1,
        iterations,
        salt,
        password,
        &mut salted,
    );
    salted
}

pub fn credential(
    mechanism: ScramMechanism,
    salted_password: &[u8],
    salt: Vec<u8>,
    iterations: u32,
) -> ScramCredential {
    ScramCredential {
        salt,
        iterations,
        stored_key: hash(mechanism, &client_key(mechanism, salted_password)),
        server_key: sign(mechanism, salted_password, b"Server Key"),
    }
}

/// For a password that is presented whole. Takes as long as [`salted_password`].
pub fn is_password(mechanism: ScramMechanism, stored: &ScramCredential, password: &[u8]) -> bool {
    let salted = salted_password(mechanism, password, &stored.salt, stored.iterations);
    let stored_key = hash(mechanism, &client_key(mechanism, &salted));
    stored_key.ct_eq(&stored.stored_key).into()
}

/// A credential that no password fits, for a user who does not exist. Its salt is the same at each
/// attempt, and has the form of `model`'s, so that a stranger cannot tell it from a real one.
pub fn decoy(
    mechanism: ScramMechanism,
    secret: &[u8],
    user: &str,
    model: Option<&ScramCredential>,
) -> ScramCredential {
    let seed = sign(mechanism, secret, user.as_bytes());
    let is_text = model.is_none_or(|model| model.salt.iter().all(|byte| DIGITS.contains(byte)));
    let stream = (0u32..).flat_map(|block| sign(mechanism, &seed, &block.to_be_bytes()));
    let letter = |byte: u8| match is_text {
        true => DIGITS[usize::from(byte) % DIGITS.len()],
        false => byte,
    };
    let length = model.map_or(SALT_BYTES, |model| model.salt.len());
    ScramCredential {
        salt: stream.map(letter).take(length).collect(),
        iterations: model.map_or(*SCRAM_ITERATIONS.start(), |model| model.iterations),
        stored_key: vec![0; key_bytes(mechanism)],
        server_key: vec![0; key_bytes(mechanism)],
    }
}

fn text(message: &[u8]) -> Result<&str, ScramError> {
    str::from_utf8(message).map_err(|_| ScramError::Malformed)
}

/// The values of a message's first attributes, which must have these prefixes.
fn attributes<'a, const N: usize>(
    message: &'a str,
    prefixes: [&str; N],
) -> Result<[&'a str; N], ScramError> {
    let (mut parts, mut values) = (message.split(','), [""; N]);
    for (value, prefix) in values.iter_mut().zip(prefixes) {
        let found = parts.next().and_then(|part| part.strip_prefix(prefix));
        *value = (found.filter(|found| !found.is_empty())).ok_or(ScramError::Malformed)?;
    }
    Ok(values)
}

fn decode(base64: &str) -> Result<Vec<u8>, ScramError> {
    (BASE64_STANDARD.decode(base64)).map_err(|_| ScramError::Malformed)
}

fn escape(name: &str) -> String {
    name.replace('=', "=3D").replace(',', "=2C")
}

pub(super) fn unescape(name: &str) -> Option<String> {
    let plain = name.replace("=2C", ",").replace("=3D", "=");
    (escape(&plain) == name).then_some(plain)
}

/// The client's first message.
pub struct Greeting<'a> {
    pub user: String,
    gs2_header: &'a str,
    bare: &'a str,
    nonce: &'a str,
}

impl<'a> Greeting<'a> {
    pub fn parse(message: &'a [u8]) -> Result<Self, ScramError> {
        let message = text(message)?;
        let parts: Vec<&str> = message.splitn(3, ',').collect();
        let ["n" | "y", identity, bare] = parts[..] else {
            return Err(ScramError::Malformed);
        };
        let [user, nonce] = attributes(bare, ["n=", "r="])?;
        if !identity.is_empty() && identity.strip_prefix("a=") != Some(user) {
            return Err(ScramError::OtherIdentity);
        }
        if (bare.split(',')).any(|part| part.eq_ignore_ascii_case("tokenauth=true")) {
            return Err(ScramError::DelegationToken);
        }
        Ok(Greeting {
            user: unescape(user).ok_or(ScramError::Malformed)?,
            gs2_header: &message[..message.len() - bare.len()],
            bare,
            nonce,
        })
    }

    /// The broker's first message, and what checks the answer to it.
    pub fn challenge(
        &self,
        mechanism: ScramMechanism,
        credential: ScramCredential,
        own_nonce: &str,
    ) -> (Vec<u8>, Verifier) {
        let nonce = format!("{}{own_nonce}", self.nonce);
        let salt = BASE64_STANDARD.encode(&credential.salt);
        let challenge = format!("r={nonce},s={salt},i={}", credential.iterations);
        let verifier = Verifier {
            mechanism,
            credential,
            binding: BASE64_STANDARD.encode(self.gs2_header),
            nonce,
            transcript: format!("{},{challenge}", self.bare),
        };
        (challenge.into_bytes(), verifier)
    }
}

pub struct Verifier {
    mechanism: ScramMechanism,
    credential: ScramCredential,
    binding: String,
    nonce: String,
    transcript: String,
}

impl Verifier {
    /// Checks the client's proof, and gives the broker's.
    pub fn finish(self, message: &[u8]) -> Result<Vec<u8>, ScramError> {
        let (signed, proof) = (text(message)?.rsplit_once(",p=")).ok_or(ScramError::Malformed)?;
        let ([binding, nonce], proof) = (attributes(signed, ["c=", "r="])?, decode(proof)?);
        // librdkafka before 2.6.1 puts its own nonce in front a second time.
        let is_ours = binding == self.binding && nonce.ends_with(&self.nonce);
        if !is_ours || proof.len() != key_bytes(self.mechanism) {
            return Err(ScramError::Malformed);
        }
        let transcript = format!("{},{signed}", self.transcript);
        let signature = |key| sign(self.mechanism, key, transcript.as_bytes());
        let stored_key = &self.credential.stored_key[..];
        let client_key = xor(&proof, &signature(stored_key));
        if !bool::from(hash(self.mechanism, &client_key).ct_eq(stored_key)) {
            return Err(ScramError::WrongPassword);
        }
        let own_proof = BASE64_STANDARD.encode(signature(&self.credential.server_key));
        Ok(format!("v={own_proof}").into_bytes())
    }
}

/// The client's side, once it has sent its first message.
pub struct Prover {
    mechanism: ScramMechanism,
    nonce: String,
    bare: String,
}

/// What the broker must answer last.
pub struct BrokerProof(Vec<u8>);

impl Prover {
    pub fn greet(mechanism: ScramMechanism, user: &str, nonce: &str) -> (Vec<u8>, Prover) {
        let bare = format!("n={},r={nonce}", escape(user));
        let greeting = format!("{GS2_HEADER}{bare}").into_bytes();
        let prover = Prover {
            mechanism,
            nonce: nonce.to_owned(),
            bare,
        };
        (greeting, prover)
    }

    pub fn prove(
        self,
        password: &[u8],
        challenge: &[u8],
    ) -> Result<(Vec<u8>, BrokerProof), ScramError> {
        let (mechanism, challenge) = (self.mechanism, text(challenge)?);
        let [nonce, salt, iterations] = attributes(challenge, ["r=", "s=", "i="])?;
        if !nonce.starts_with(&self.nonce) {
            return Err(ScramError::Malformed);
        }
        let iterations = iterations.parse().ok();
        let iterations = iterations.filter(|count| SCRAM_ITERATIONS.contains(count));
        let (salt, iterations) = (decode(salt)?, iterations.ok_or(ScramError::Iterations)?);
        let salted = salted_password(mechanism, password, &salt, iterations);
        let keys = credential(mechanism, &salted, salt, iterations);

        let signed = format!("c={},r={nonce}", BASE64_STANDARD.encode(GS2_HEADER));
        let transcript = format!("{},{challenge},{signed}", self.bare);
        let signature = |key| sign(mechanism, key, transcript.as_bytes());
        let proof = xor(
            &client_key(mechanism, &salted),
            &signature(&keys.stored_key),
        );
        let answer = format!("{signed},p={}", BASE64_STANDARD.encode(&proof[..]));
        Ok((
            answer.into_bytes(),
            BrokerProof(signature(&keys.server_key)),
        ))
    }
}

impl BrokerProof {
    pub fn check(&self, message: &[u8]) -> Result<(), ScramError> {
        let [proof] = attributes(text(message)?, ["v="])?;
        let is_right = bool::from(decode(proof)?.ct_eq(&self.0));
        is_right.then_some(()).ok_or(ScramError::WrongBroker)
    }
}
