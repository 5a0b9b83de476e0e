//! Finds what checks a user's password, in a way that does not show whether the user exists.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

use super::scram;
use crate::config::Secret;
use crate::metadata::{SCRAM_ITERATIONS, ScramCredential, ScramMechanism, ScramUser, ScramUsers};

/// How many users are looked at for one that a decoy can resemble.
const MODELS_MAX: usize = 16;

pub(super) const UNKNOWN_USER: &str = "unknown user";

/// The error is for the audit log alone.
pub fn check_plain(
    users: &BTreeMap<String, Secret>,
    user: &str,
    password: &str,
) -> Result<(), &'static str> {
    let expected = users.get(user).map(Secret::expose);
    // Digests, so that not even the length shows.
    let [expected_hash, given_hash] =
        [expected.unwrap_or(""), password].map(|text| digest(&SHA256, text.as_bytes()));
    let is_same = bool::from(expected_hash.as_ref().ct_eq(given_hash.as_ref()));
    expected.ok_or(UNKNOWN_USER)?;
    is_same.then_some(()).ok_or("wrong password")
}

/// Has a credential for each mechanism. Hashing takes too long for a shard.
pub fn initial_user(password: &Secret, random: [u128; 2]) -> ScramUser {
    let credential = |(mechanism, random)| {
        let (salt, iterations) = (scram::salt(random), *SCRAM_ITERATIONS.start());
        let password = password.expose().as_bytes();
        let salted = scram::salted_password(mechanism, password, &salt, iterations);
        (
            mechanism,
            scram::credential(mechanism, &salted, salt, iterations),
        )
    };
    let credentials = ScramMechanism::ALL.into_iter().zip(random).map(credential);
    ScramUser {
        credentials: credentials.collect(),
        is_initial: true,
    }
}

/// What a broker knows of SCRAM users besides those that are stored.
#[derive(Clone)]
pub struct Directory {
    /// Can log in from the start, while the controller is yet to store it.
    pub initial: Option<(String, ScramUser)>,
    decoy_secret: Vec<u8>,
}

pub struct Found {
    /// A decoy unless `exists`.
    pub credential: ScramCredential,
    pub exists: bool,
}

impl Directory {
    /// Brokers with the same `cluster_secret` make the same decoys.
    pub fn new(initial: Option<(String, ScramUser)>, cluster_secret: &[u8]) -> Directory {
        let decoy_secret = digest(&SHA256, &[b"SCRAM decoys", cluster_secret].concat());
        Directory {
            initial,
            decoy_secret: decoy_secret.as_ref().to_vec(),
        }
    }

    pub fn find(&self, stored: &ScramUsers, name: &str, mechanism: ScramMechanism) -> Found {
        let initial = self.initial.as_ref().filter(|(own, _)| own == name);
        let user = (stored.get(name).map(|user| &**user)).or(initial.map(|(_, user)| user));
        let real = user.and_then(|user| user.credentials.get(&mechanism));
        let mut models = stored.values().take(MODELS_MAX);
        let model = models.find_map(|user| user.credentials.get(&mechanism));
        // Made for a real user too, so that both take as long.
        let decoy = scram::decoy(mechanism, &self.decoy_secret, name, model);
        Found {
            exists: real.is_some(),
            credential: real.cloned().unwrap_or(decoy),
        }
    }
}
