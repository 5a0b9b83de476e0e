//! DescribeUserScramCredentials (50).

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::Context;
use super::topics::split_repeated;
use crate::controller::SCRAM_USERS_MAX;
use crate::metadata::ScramUser;

pub(super) async fn handle(
    cx: Context,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let settings = cx.node.shard.settings();
    let exists = |user: &ScramUser| !user.credentials.is_empty();
    let asked = request.users.unwrap_or_default();
    let response = DescribeUserScramCredentialsResponse::default();
    if asked.is_empty() {
        let users = settings.users.iter().filter(|(_, user)| exists(user));
        let results = users.map(|(name, user)| described(name.to_string().into(), user));
        return response.with_results(results.collect());
    }
    let names = asked.iter().take(SCRAM_USERS_MAX).map(|user| &user.name);
    let (single, repeated) = split_repeated(names, |name| *name);
    let look_up = |name: &StrBytes| match settings.users.get(name.as_str()) {
        Some(user) if exists(user) => described(name.clone(), user),
        _ => refused(
            name,
            ResponseError::ResourceNotFound,
            "There is no such user.",
        ),
    };
    let twice = |name| refused(name, ResponseError::DuplicateResource, "It is named twice.");
    let results = single.into_iter().map(look_up);
    response.with_results(results.chain(repeated.into_iter().map(twice)).collect())
}

fn described(name: StrBytes, user: &ScramUser) -> DescribeUserScramCredentialsResult {
    let infos = user.credentials.iter().map(|(mechanism, credential)| {
        CredentialInfo::default()
            .with_mechanism(mechanism.code())
            .with_iterations(credential.iterations as i32)
    });
    DescribeUserScramCredentialsResult::default()
        .with_user(name)
        .with_credential_infos(infos.collect())
}

fn refused(
    name: &StrBytes,
    error: ResponseError,
    message: &'static str,
) -> DescribeUserScramCredentialsResult {
    DescribeUserScramCredentialsResult::default()
        .with_user(name.clone())
        .with_error_code(error.code())
        .with_error_message(Some(message.into()))
}
