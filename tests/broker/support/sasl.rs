//! Logins on a raw connection, and the requests that manage users and quotas.

use std::io::{self, Write};

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD, Engine};
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::*;

use super::client::{Client, with_length};
use super::requests::text;

/// In the order of their codes, from 1.
pub const SCRAM: [&str; 2] = ["SCRAM-SHA-256", "SCRAM-SHA-512"];
const NONCE: &str = "tests-nonce";
const MODULES: &str = "org.apache.kafka.common.security";

pub fn password(user: &str) -> String {
    format!("secret-of-{user}")
}

/// The setting that gives a listener these users for PLAIN.
pub fn plain_users(listener: &str, users: &[&str]) -> String {
    let option = |user: &&str| format!(" user_{user}=\"{}\"", password(user));
    format!(
        "listener.name.{}.plain.sasl.jaas.config={MODULES}.plain.PlainLoginModule required{};",
        listener.to_lowercase(),
        String::from_iter(users.iter().map(option))
    )
}

/// The lines of a client's properties file, but for `security.protocol`.
pub fn client_properties(mechanism: &str, user: &str) -> String {
    let module = match mechanism {
        "PLAIN" => "plain.PlainLoginModule",
        _ => "scram.ScramLoginModule",
    };
    format!(
        "sasl.mechanism={mechanism}\nsasl.jaas.config={MODULES}.{module} required \\\n  \
         username=\"{user}\" password=\"{}\";\n",
        password(user)
    )
}

fn algorithms(mechanism: &str) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match mechanism {
        "SCRAM-SHA-256" => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        _ => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    }
}

fn salted(mechanism: &str, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
    let (mac, derivation) = algorithms(mechanism);
    let mut key = vec![0; mac.digest_algorithm().output_len()];
    let iterations = iterations.try_into().unwrap();
    pbkdf2::derive(derivation, iterations, salt, password.as_bytes(), &mut key);
    key
}

fn scram_proof(mechanism: &str, password: &str, bare: &str, challenge: &str) -> String {
    let mac = algorithms(mechanism).0;
    let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
    let parts: Vec<_> = challenge.split(',').map(|part| &part[2..]).collect();
    let salt = BASE64_STANDARD.decode(parts[1]).unwrap();
    let salted = salted(mechanism, password, &salt, parts[2].parse().unwrap());
    let key = sign(&salted, "Client Key");
    let stored = digest::digest(mac.digest_algorithm(), key.as_ref());
    let answer = format!("c=biws,r={}", parts[0]);
    let signature = sign(stored.as_ref(), &format!("{bare},{challenge},{answer}"));
    let proof = key.as_ref().iter().zip(signature.as_ref());
    let proof: Vec<u8> = proof.map(|(one, other)| one ^ other).collect();
    format!("{answer},p={}", BASE64_STANDARD.encode(proof))
}

pub fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}

pub fn message(text: &str) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest::default().with_auth_bytes(text.to_owned().into())
}

pub fn upsertion(user: &str, mechanism: &str) -> ScramCredentialUpsertion {
    let salt = format!("salt{user:x<21}").into_bytes();
    ScramCredentialUpsertion::default()
        .with_name(text(user))
        .with_mechanism(1 + i8::from(mechanism != SCRAM[0]))
        .with_iterations(4096)
        .with_salted_password(salted(mechanism, &password(user), &salt, 4096).into())
        .with_salt(salt.into())
}

pub fn upsert(upsertions: Vec<ScramCredentialUpsertion>) -> AlterUserScramCredentialsRequest {
    AlterUserScramCredentialsRequest::default().with_upsertions(upsertions)
}

pub fn delete(user: &str, mechanism: i8) -> AlterUserScramCredentialsRequest {
    let deletion = ScramCredentialDeletion::default().with_name(text(user));
    AlterUserScramCredentialsRequest::default()
        .with_deletions(vec![deletion.with_mechanism(mechanism)])
}

/// `entity` holds `TYPE=NAME`, or `TYPE` for the default. `edits` holds `KEY=VALUE`, or `KEY` to remove.
pub fn set_quota(entity: &[&str], edits: &[&str]) -> AlterClientQuotasRequest {
    fn split(pair: &str) -> (&str, Option<&str>) {
        (pair.split_once('=')).map_or((pair, None), |(key, value)| (key, Some(value)))
    }
    let part = |(kind, name): (&str, Option<&str>)| {
        EntityData::default()
            .with_entity_type(text(kind))
            .with_entity_name(name.map(text))
    };
    let op = |(key, value): (&str, Option<&str>)| {
        OpData::default()
            .with_key(text(key))
            .with_value(value.map_or(0.0, |value| value.parse().unwrap()))
            .with_remove(value.is_none())
    };
    let entry = EntryData::default()
        .with_entity(entity.iter().copied().map(split).map(part).collect())
        .with_ops(edits.iter().copied().map(split).map(op).collect());
    AlterClientQuotasRequest::default().with_entries(vec![entry])
}

impl Client {
    /// With `version` of SaslAuthenticate, or with bare messages. The secret of OAUTHBEARER is its
    /// token. Gives the last answer.
    pub fn try_log_in(
        &mut self,
        version: Option<i16>,
        [mechanism, user, secret]: [&str; 3],
    ) -> io::Result<SaslAuthenticateResponse> {
        self.try_send(version.is_some().into(), &handshake(mechanism))?;
        let code = self.try_receive::<SaslHandshakeRequest>()?.error_code;
        if code != 0 {
            return Ok(SaslAuthenticateResponse::default().with_error_code(code));
        }
        let mut say = |text: &str| match version {
            Some(version) => {
                self.try_send(version, &message(text))?;
                self.try_receive::<SaslAuthenticateRequest>()
            }
            None => {
                self.write_all(&with_length(text.as_bytes()))?;
                Ok(SaslAuthenticateResponse::default().with_auth_bytes(self.read_frame()?))
            }
        };
        let bare = format!("n={user},r={NONCE}");
        let answer = say(&match mechanism {
            "PLAIN" => format!("\0{user}\0{secret}"),
            "OAUTHBEARER" => format!("n,,\x01auth=Bearer {secret}\x01\x01"),
            _ => format!("n,,{bare}"),
        })?;
        match str::from_utf8(&answer.auth_bytes).unwrap() {
            "" => Ok(answer),
            _ if mechanism == "OAUTHBEARER" => say("\x01"),
            challenge => say(&scram_proof(mechanism, secret, &bare, challenge)),
        }
    }

    #[track_caller]
    pub fn log_in(&mut self, mechanism: &str, user: &str) {
        let answer = self.try_log_in(Some(2), [mechanism, user, &password(user)]);
        assert_eq!(answer.unwrap().error_code, 0, "{user} with {mechanism}");
    }

    /// For both SCRAM mechanisms.
    #[track_caller]
    pub fn add_user(&mut self, user: &str) {
        for mechanism in SCRAM {
            let answer = self.call(&upsert(vec![upsertion(user, mechanism)]));
            assert_eq!(answer.results[0].error_code, 0, "{answer:?}");
        }
    }

    #[track_caller]
    pub fn set_quota(&mut self, entity: &[&str], edits: &[&str]) {
        let answer = self.call(&set_quota(entity, edits));
        assert_eq!(answer.entries[0].error_code, 0, "{answer:?}");
    }
}
