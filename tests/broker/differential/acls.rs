//! DescribeAcls, CreateAcls and DeleteAcls themselves.

use kafka_protocol::messages::create_acls_request::AclCreation;

use super::probe::Probe;
use crate::support::acls::{self, ANY};
use crate::support::requests::text;
use crate::support::wait_until;

const MATCH: i8 = 2;

pub fn without_an_authorizer(probe: &mut Probe) {
    let lines = ["billing allow read topic a", "billing allow read topic b"];
    probe.ask("no authorizer", acls::create(&lines));
    probe.ask("no authorizer", acls::describe(None));
    probe.ask("no authorizer", acls::delete(&lines));
}

/// Leaves no ACL behind.
pub fn with_an_authorizer(probe: &mut Probe) {
    let good = [
        "billing allow read topic orders",
        "billing allow read topic orders",
        "billing deny write topic orders 10.0.0.0/8",
        "* allow describe topic ord* 2001:db8::/32",
        "billing allow all topic * somewhere",
        "billing allow read group orders",
    ];
    probe.ask("good", acls::create(&good));
    wait_until("the ACLs to show", || probe.client.count_acls(None) == 5);
    let one = || acls::acl(good[0]);
    let bad: [(&str, AclCreation); 7] = [
        ("no name", one().with_resource_name(text(""))),
        ("another cluster", one().with_resource_type(4)),
        (
            "no type of principal",
            one().with_principal(text("billing")),
        ),
        ("no host", one().with_host(text(""))),
        ("too long a subnet", one().with_host(text("10.0.0.0/33"))),
        ("a subnet by name", one().with_host(text("somewhere/8"))),
        ("a subnet without bits", one().with_host(text("::/"))),
    ];
    for (case, acl) in bad {
        probe.ask(
            case,
            acls::create(&good[..0]).with_creations(vec![acl, one()]),
        );
    }

    let named = acls::describe(Some("orders"));
    for (case, request) in [
        ("all", acls::describe(None)),
        ("by name", named.clone()),
        ("applying", named.clone().with_pattern_type_filter(MATCH)),
        ("groups", named.clone().with_resource_type_filter(3)),
        ("prefixes", acls::describe(None).with_pattern_type_filter(4)),
        ("denials", acls::describe(None).with_permission_type(2)),
        ("by operation", acls::describe(None).with_operation(3)),
        (
            "by host",
            acls::describe(None).with_host_filter(Some(text("*"))),
        ),
        (
            "by principal",
            acls::describe(None).with_principal_filter(Some(text("User:*"))),
        ),
        ("none", acls::describe(Some(""))),
    ] {
        let mut answer = probe.client.call_at(probe.step(), &request);
        answer
            .resources
            .sort_by_key(|it| (it.resource_type, it.resource_name.clone()));
        (answer.resources.iter_mut()).for_each(|it| it.acls.sort_by_key(|acl| acl.operation));
        probe.note::<kafka_protocol::messages::DescribeAclsRequest>(case, probe.step(), Ok(answer));
    }

    probe.ask(
        "one twice, and none",
        acls::delete(&[good[0], good[1], "nobody allow read topic x"]),
    );
    let mut rest = acls::delete(&good[2..]);
    for filter in &mut rest.filters {
        (filter.resource_name_filter, filter.pattern_type_filter) = (None, ANY);
    }
    probe.ask("without names", rest);
    wait_until("the ACLs to go", || probe.client.count_acls(None) == 0);
}
