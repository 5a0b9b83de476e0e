//! AlterUserScramCredentials (51). The client salts the password, so the broker never sees it.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
};

use super::Context;
use super::configs::{ALTERATIONS_MAX, decide_each, too_many_resources};
use super::topics::{TOPICS_MAX, wire_error};
use crate::controller::{Command, Refusal, UserChange};
use crate::metadata::{CLIENT_NAME_BYTES_MAX, SCRAM_ITERATIONS, ScramCredential, ScramMechanism};
use crate::security::scram;

const SALT_BYTES_MAX: usize = 128;

pub(super) async fn handle(
    cx: Context,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let is_too_large = request.deletions.len() + request.upsertions.len() > ALTERATIONS_MAX;
    let deletions = (request.deletions.iter()).map(|one| (&one.name, one.mechanism, None));
    let upsertions = (request.upsertions.iter()).map(|one| (&one.name, one.mechanism, Some(one)));
    let mut by_user = BTreeMap::new();
    for (name, mechanism, upsertion) in deletions.chain(upsertions).take(TOPICS_MAX) {
        let checked = match by_user.remove(name) {
            _ if is_too_large => Err(too_many_resources(ALTERATIONS_MAX)),
            None => change(name, mechanism, upsertion),
            Some(Err(first)) => Err(first),
            Some(Ok(_)) => Err(Refusal::new(
                ResponseError::DuplicateResource,
                "A request can change only one credential of a user.",
            )),
        };
        by_user.insert(name, checked);
    }
    let (names, checked): (Vec<_>, Vec<_>) = by_user.into_iter().unzip();
    let results = decide_each(&cx.node, checked, Command::AlterUsers).await;
    let results = names.into_iter().zip(results).map(|(name, result)| {
        let (code, message) = wire_error(result);
        AlterUserScramCredentialsResult::default()
            .with_user(name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

fn unacceptable(message: String) -> Refusal {
    Refusal::new(ResponseError::UnacceptableCredential, message)
}

fn change(
    name: &str,
    mechanism: i8,
    upsertion: Option<&ScramCredentialUpsertion>,
) -> Result<UserChange, Refusal> {
    if !(1..=CLIENT_NAME_BYTES_MAX).contains(&name.len()) {
        let message = format!("A user's name must have from 1 to {CLIENT_NAME_BYTES_MAX} bytes.");
        return Err(unacceptable(message));
    }
    let unknown = || {
        Refusal::new(
            ResponseError::UnsupportedSaslMechanism,
            "Unknown mechanism.",
        )
    };
    let mechanism = ScramMechanism::from_code(mechanism).ok_or_else(unknown)?;
    let credential = upsertion.map(|upsertion| credential(mechanism, upsertion));
    Ok(UserChange {
        name: name.to_owned(),
        mechanism,
        credential: credential.transpose()?,
    })
}

fn credential(
    mechanism: ScramMechanism,
    upsertion: &ScramCredentialUpsertion,
) -> Result<ScramCredential, Refusal> {
    let iterations = u32::try_from(upsertion.iterations).unwrap_or(0);
    let (salt, salted) = (&upsertion.salt, &upsertion.salted_password);
    let key_bytes = scram::key_bytes(mechanism);
    let message = if !SCRAM_ITERATIONS.contains(&iterations) {
        let (fewest, most) = SCRAM_ITERATIONS.into_inner();
        format!("There must be from {fewest} to {most} iterations.")
    } else if !(1..=SALT_BYTES_MAX).contains(&salt.len()) {
        format!("A salt must have from 1 to {SALT_BYTES_MAX} bytes.")
    } else if salted.len() != key_bytes {
        format!("The salted password must have {key_bytes} bytes.")
    } else {
        return Ok(scram::credential(
            mechanism,
            salted,
            salt.to_vec(),
            iterations,
        ));
    };
    Err(unacceptable(message))
}
