use super::*;
use crate::metadata::{
    Acl, AclFilter, Operation, PatternType, Permission, Principal, ResourceType,
};

fn acl(number: usize, permission: Permission) -> Arc<Acl> {
    Arc::new(Acl {
        resource_type: ResourceType::Topic,
        pattern_type: PatternType::Literal,
        name: format!("topic-{number}"),
        principal: Principal::user("billing"),
        host: "*".into(),
        operation: Operation::Read,
        permission,
    })
}

#[test]
fn a_denial_is_stored_before_a_grant_and_removed_after_it() {
    let mut controller = controller(0);
    let (allow, deny) = (acl(0, Permission::Allow), acl(0, Permission::Deny));
    let results = controller.create_acls(&[allow.clone(), deny.clone(), allow.clone()]);
    assert_eq!(results, vec![Ok(()); 3]);
    let stored = [&deny, &allow].map(|it| Record::Acl(it.clone()));
    assert_eq!(controller.take_records(), stored);

    let selections = controller.delete_acls(&[AclFilter::default(), AclFilter::default()]);
    assert_eq!(
        Vec::from_iter(selections.unwrap().iter().map(Vec::len)),
        [2, 2]
    );
    assert_eq!(
        controller.take_records(),
        [allow, deny].map(Record::AclDeleted)
    );
}

#[test]
fn past_a_limit_no_acl_is_created_or_deleted() {
    let mut controller = controller(0);
    let acls = Vec::from_iter((0..=ACLS_MAX).map(|number| acl(number, Permission::Allow)));
    let mut results = controller.create_acls(&acls);
    assert!(
        results
            .pop()
            .unwrap()
            .unwrap_err()
            .is(Code::PolicyViolation)
    );
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(controller.take_records().len(), ACLS_MAX);
    assert_eq!(
        controller.create_acls(&acls[..1]),
        [Ok(())],
        "it is there already"
    );

    let none = AclFilter {
        resource_type: Some(ResourceType::Group),
        ..AclFilter::default()
    };
    for filters in [vec![AclFilter::default()], vec![none; ACLS_PER_REQUEST_MAX]] {
        assert!(
            controller
                .delete_acls(&filters)
                .unwrap_err()
                .is(Code::InvalidRequest)
        );
    }
    assert_eq!(controller.take_records(), []);
}
