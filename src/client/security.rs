//! SCRAM users and ACLs.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest,
    DescribeUserScramCredentialsRequest,
};

use super::admin::{only, text};
use super::{Client, ClientError, check};
use crate::metadata::{
    Acl, Operation, PatternType, Permission, Principal, ResourceType, ScramMechanism,
};
use crate::security::scram;

/// In a filter of ACLs, the code that selects every value of a field.
const ANY: i8 = 1;

/// Kafka's controller refuses a request that makes more than 10,000 metadata records.
const ACLS_PER_REQUEST: usize = 1000;

/// What a cluster tells of a password.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Credential {
    pub user: String,
    pub mechanism: i8,
    pub iterations: i32,
}

impl Client {
    /// Those of one user, or of all. Sorted.
    pub fn credentials(&mut self, user: Option<&str>) -> Result<Vec<Credential>, ClientError> {
        let users = user.map(|name| vec![UserName::default().with_name(text(name))]);
        let request = DescribeUserScramCredentialsRequest::default().with_users(users);
        let response = self.ask_any(&request)?;
        check(response.error_code, "listing users", response.error_message)?;
        let mut credentials = Vec::new();
        for found in response.results {
            if found.error_code != ResponseError::ResourceNotFound.code() {
                check(
                    found.error_code,
                    &format!("user {}", found.user),
                    found.error_message,
                )?;
            }
            credentials.extend(found.credential_infos.iter().map(|it| Credential {
                user: found.user.to_string(),
                mechanism: it.mechanism,
                iterations: it.iterations,
            }));
        }
        credentials.sort();
        Ok(credentials)
    }

    /// Only a salted hash of the password is sent.
    pub fn set_password(
        &mut self,
        user: &str,
        mechanism: ScramMechanism,
        password: &[u8],
        iterations: u32,
    ) -> Result<(), ClientError> {
        let salt = scram::salt(uuid::Uuid::new_v4().as_u128());
        let salted = scram::salted_password(mechanism, password, &salt, iterations);
        let credential = ScramCredentialUpsertion::default()
            .with_name(text(user))
            .with_mechanism(mechanism.code())
            .with_iterations(iterations as i32)
            .with_salt(salt.into())
            .with_salted_password(salted.to_vec().into());
        let request = AlterUserScramCredentialsRequest::default();
        self.alter_user(user, &request.with_upsertions(vec![credential]))
    }

    /// Succeeds if it is already gone.
    pub fn delete_credential(&mut self, credential: &Credential) -> Result<(), ClientError> {
        let deletion = ScramCredentialDeletion::default()
            .with_name(text(&credential.user))
            .with_mechanism(credential.mechanism);
        let request = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
        match self.alter_user(&credential.user, &request) {
            Err(error) if error.code() == Some(ResponseError::ResourceNotFound) => Ok(()),
            outcome => outcome,
        }
    }

    fn alter_user(
        &mut self,
        user: &str,
        request: &AlterUserScramCredentialsRequest,
    ) -> Result<(), ClientError> {
        self.change(|client, controller, _| {
            let answer = only(client.call(controller, |_| request.clone())?.results)?;
            check(
                answer.error_code,
                &format!("user {user}"),
                answer.error_message,
            )
        })
    }

    /// All of them, sorted.
    pub fn acls(&mut self) -> Result<Vec<Acl>, ClientError> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let response = self.ask_any(&request)?;
        check(response.error_code, "listing ACLs", response.error_message)?;
        let all = response.resources.iter().flat_map(|resource| {
            resource.acls.iter().map(|acl| {
                Some(Acl {
                    resource_type: ResourceType::from_code(resource.resource_type)?,
                    pattern_type: PatternType::from_code(resource.pattern_type)?,
                    name: resource.resource_name.to_string(),
                    principal: Principal::parse(&acl.principal)?,
                    host: acl.host.to_string(),
                    operation: Operation::from_code(acl.operation)?,
                    permission: Permission::from_code(acl.permission_type)?,
                })
            })
        });
        let mut acls = all.collect::<Option<Vec<_>>>().ok_or_else(|| {
            ClientError::Protocol(
                "the cluster has an ACL of a kind that is unknown here".to_owned(),
            )
        })?;
        acls.sort();
        Ok(acls)
    }

    pub fn create_acls(&mut self, acls: &[Acl]) -> Result<(), ClientError> {
        let creation = |acl: &Acl| {
            AclCreation::default()
                .with_resource_type(acl.resource_type as i8)
                .with_resource_name(text(&acl.name))
                .with_resource_pattern_type(acl.pattern_type as i8)
                .with_principal(text(acl.principal.as_str()))
                .with_host(text(&acl.host))
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8)
        };
        acls.chunks(ACLS_PER_REQUEST).try_for_each(|acls| {
            let request =
                CreateAclsRequest::default().with_creations(acls.iter().map(creation).collect());
            self.change(|client, controller, _| {
                let mut answers = client
                    .call(controller, |_| request.clone())?
                    .results
                    .into_iter();
                answers.try_for_each(|it| check(it.error_code, "creating ACLs", it.error_message))
            })
        })
    }

    /// Deletes exactly these, where they still exist.
    pub fn delete_acls(&mut self, acls: &[Acl]) -> Result<(), ClientError> {
        const SUBJECT: &str = "deleting ACLs";
        let filter = |acl: &Acl| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(acl.resource_type as i8)
                .with_resource_name_filter(Some(text(&acl.name)))
                .with_pattern_type_filter(acl.pattern_type as i8)
                .with_principal_filter(Some(text(acl.principal.as_str())))
                .with_host_filter(Some(text(&acl.host)))
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8)
        };
        acls.chunks(ACLS_PER_REQUEST).try_for_each(|acls| {
            let request =
                DeleteAclsRequest::default().with_filters(acls.iter().map(filter).collect());
            self.change(|client, controller, _| {
                for answer in client.call(controller, |_| request.clone())?.filter_results {
                    check(answer.error_code, SUBJECT, answer.error_message)?;
                    let mut matched = answer.matching_acls.into_iter();
                    matched.try_for_each(|it| check(it.error_code, SUBJECT, it.error_message))?;
                }
                Ok(())
            })
        })
    }
}
