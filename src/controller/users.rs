//! Changes the users who log in with SCRAM.

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::{Controller, Record, Refusal};
use crate::metadata::{ScramCredential, ScramMechanism, ScramUser};

pub const SCRAM_USERS_MAX: usize = 50_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserChange {
    pub name: String,
    pub mechanism: ScramMechanism,
    /// `None` deletes it.
    pub credential: Option<ScramCredential>,
}

impl Controller {
    pub(super) fn alter_user(&mut self, change: &UserChange) -> Result<(), Refusal> {
        let mut user = self.scram_user(&change.name);
        let old = match &change.credential {
            Some(new) => user.credentials.insert(change.mechanism, new.clone()),
            None => user.credentials.remove(&change.mechanism),
        };
        if old.is_none() && change.credential.is_none() {
            return Err(Refusal::new(
                ResponseError::ResourceNotFound,
                "The user has no credential for this mechanism.",
            ));
        }
        self.store_user(&change.name, user)
    }

    /// Takes effect once for each name, and never replaces a credential.
    pub(super) fn add_initial_user(&mut self, name: &str, new: &ScramUser) -> Result<(), Refusal> {
        let mut user = self.scram_user(name);
        if user.is_initial {
            return Ok(());
        }
        if user.credentials.is_empty() {
            user.credentials.clone_from(&new.credentials);
        }
        user.is_initial = true;
        self.store_user(name, user)
    }

    fn scram_user(&self, name: &str) -> ScramUser {
        let stored = self.image.settings().users.get(name);
        stored.map_or_else(ScramUser::default, |user| ScramUser::clone(user))
    }

    fn store_user(&mut self, name: &str, user: ScramUser) -> Result<(), Refusal> {
        let users = &self.image.settings().users;
        if users.len() >= SCRAM_USERS_MAX && !users.contains_key(name) {
            let message = format!("There can be at most {SCRAM_USERS_MAX} SCRAM users.");
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        self.record(Record::ScramUser(name.to_owned(), user));
        Ok(())
    }
}
