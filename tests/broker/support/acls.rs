//! Requests about ACLs.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};

use super::client::Client;
use super::requests::text;

pub const AUTHORIZER: &str =
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";

/// In a filter, for any of its codes.
pub const ANY: i8 = 1;

/// `USER allow|deny OPERATION TYPE NAME [HOST]`, where a name such as `orders*` is a prefix.
pub fn acl(line: &str) -> AclCreation {
    // Each list is in the order of Kafka's codes, from 2.
    let code = |words: &str, word| words.split(' ').position(|it| it == word).unwrap() as i8 + 2;
    let operations = "all read write create delete alter describe cluster-action describe-configs \
                      alter-configs idempotent-write";
    let words: Vec<&str> = line.split(' ').collect();
    let prefix = words[4].strip_suffix('*').filter(|it| !it.is_empty());
    AclCreation::default()
        .with_principal(text(&format!("User:{}", words[0])))
        .with_permission_type(code("deny allow", words[1]))
        .with_operation(code(operations, words[2]))
        .with_resource_type(code("topic group cluster transaction", words[3]))
        .with_resource_name(text(prefix.unwrap_or(words[4])))
        .with_resource_pattern_type(if prefix.is_some() { 4 } else { 3 })
        .with_host(text(words.get(5).unwrap_or(&"*")))
}

pub fn create(lines: &[impl AsRef<str>]) -> CreateAclsRequest {
    CreateAclsRequest::default().with_creations(lines.iter().map(|it| acl(it.as_ref())).collect())
}

pub fn delete(lines: &[impl AsRef<str>]) -> DeleteAclsRequest {
    let filters = create(lines).creations.into_iter().map(|acl| {
        DeleteAclsFilter::default()
            .with_resource_type_filter(acl.resource_type)
            .with_resource_name_filter(Some(acl.resource_name))
            .with_pattern_type_filter(acl.resource_pattern_type)
            .with_principal_filter(Some(acl.principal))
            .with_host_filter(Some(acl.host))
            .with_operation(acl.operation)
            .with_permission_type(acl.permission_type)
    });
    DeleteAclsRequest::default().with_filters(filters.collect())
}

/// Those with this name, or all.
pub fn describe(name: Option<&str>) -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(name.map(text))
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

impl Client {
    #[track_caller]
    pub fn create_acls(&mut self, lines: &[impl AsRef<str>]) {
        for result in self.call(&create(lines)).results {
            assert_eq!(result.error_code, 0, "{result:?}");
        }
    }

    #[track_caller]
    pub fn delete_acls(&mut self, lines: &[impl AsRef<str>]) {
        for result in self.call(&delete(lines)).filter_results {
            assert_eq!(result.matching_acls.len(), 1, "{result:?}");
        }
    }

    /// Of those with this name, or of all.
    #[track_caller]
    pub fn count_acls(&mut self, name: Option<&str>) -> usize {
        let answer = self.call(&describe(name));
        assert_eq!(answer.error_code, 0, "{answer:?}");
        answer.resources.iter().map(|it| it.acls.len()).sum()
    }
}
