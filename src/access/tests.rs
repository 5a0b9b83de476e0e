//! The indexed authorizer against a plain reading of Kafka's rules.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use fastrand::Rng;

use super::{Authorizer, Caller};
use crate::config::Config;
use crate::metadata::Operation::{self, *};
use crate::metadata::{
    Acl, AclFilter, Acls, PatternFilter, PatternType, Permission, Principal, ResourceType,
    StoredSettings,
};

const KINDS: [ResourceType; 2] = [ResourceType::Topic, ResourceType::Group];
const OPERATIONS: [Operation; 7] = [
    Read,
    Write,
    Create,
    Alter,
    Describe,
    DescribeConfigs,
    AlterConfigs,
];
const USERS: [&str; 3] = ["billing", "billing-2", "admin"];
const ADDRESSES: [&str; 4] = ["10.0.0.1", "10.0.1.1", "::ffff:10.0.0.1", "2001:db8::1"];

/// Each host that an ACL may have, and which of `ADDRESSES` it covers.
const HOSTS: [(&str, [bool; 4]); 8] = [
    ("*", [true, true, true, true]),
    ("10.0.0.1", [true, false, true, false]),
    ("10.0.0.0/24", [true, false, true, false]),
    ("10.0.1.7/23", [true, true, true, false]),
    ("0.0.0.0/0", [true, true, true, false]),
    ("2001:db8:0:0:0:0:0:1", [false, false, false, true]),
    ("2001:db8::/32", [false, false, false, true]),
    ("localhost", [false, false, false, false]),
];

fn pick<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}

/// From few letters, so that names often are each other's prefixes.
fn name(random: &mut Rng) -> String {
    (0..random.usize(1..4))
        .map(|_| pick(random, &['a', 'a', 'é', '*']))
        .collect()
}

fn acl(random: &mut Rng) -> Arc<Acl> {
    let (user, operation) = (pick(random, &USERS), pick(random, &OPERATIONS));
    Arc::new(Acl {
        resource_type: pick(random, &KINDS),
        pattern_type: pick(random, PatternType::EACH),
        name: name(random),
        principal: Principal::user(pick(random, &[user, user, "*"])),
        host: HOSTS[random.usize(..HOSTS.len()) * random.usize(..2)]
            .0
            .into(),
        operation: pick(random, &[operation, operation, All]),
        permission: pick(
            random,
            &[Permission::Allow, Permission::Allow, Permission::Deny],
        ),
    })
}

fn is_about(acl: &Acl, name: &str) -> bool {
    match acl.pattern_type {
        PatternType::Literal => [name, "*"].contains(&acl.name.as_str()),
        PatternType::Prefixed => name.as_bytes().starts_with(acl.name.as_bytes()),
    }
}

/// The ACLs of one resource, a user, an index into `ADDRESSES` and an operation. `None` if there are none.
fn plainly(acls: &[&Arc<Acl>], user: &str, address: usize, wanted: Operation) -> Option<bool> {
    let implying: &[Operation] = match wanted {
        Describe => &[Read, Write, Delete, Alter],
        DescribeConfigs => &[AlterConfigs],
        _ => &[],
    };
    let has = |permission, others: &[Operation]| {
        acls.iter().any(|acl| {
            acl.permission == permission
                && [user, "*"].contains(&acl.principal.name())
                && HOSTS
                    .iter()
                    .any(|(host, covers)| *host == acl.host && covers[address])
                && ([wanted, All].contains(&acl.operation) || others.contains(&acl.operation))
        })
    };
    (!acls.is_empty()).then(|| has(Permission::Allow, implying) && !has(Permission::Deny, &[]))
}

/// Adds and removes ACLs, and calls `check` with the index and the plain set after each change.
fn walk(mut check: impl FnMut(&mut Rng, &Arc<Acls>, &BTreeSet<Arc<Acl>>)) {
    for seed in 0..40 {
        let random = &mut Rng::with_seed(seed);
        let (mut acls, mut plain) = (Arc::new(Acls::default()), BTreeSet::new());
        for _ in 0..40 {
            let before = (acls.clone(), plain.clone());
            match random
                .choice(&plain)
                .cloned()
                .filter(|_| random.u8(..3) == 0)
            {
                Some(old) => drop((Arc::make_mut(&mut acls).remove(&old), plain.remove(&old))),
                None => {
                    let new = acl(random);
                    Arc::make_mut(&mut acls).insert(&new);
                    plain.insert(new);
                }
            }
            // A copy that a shard still holds must not change.
            for (acls, plain) in [(&acls, &plain), (&before.0, &before.1)] {
                assert_eq!(
                    BTreeSet::from_iter(acls.all().cloned()),
                    *plain,
                    "seed {seed}"
                );
                assert_eq!(acls.count(), plain.len());
            }
            check(random, &acls, &plain);
        }
        plain
            .iter()
            .for_each(|acl| Arc::make_mut(&mut acls).remove(acl));
        assert_eq!(*acls, Acls::default(), "seed {seed}");
    }
}

#[test]
fn the_index_decides_as_a_scan_of_all_acls_does() {
    let configs = [false, true].map(|is_open| {
        Config::with(&[
            "authorizer.class.name=kafka.security.authorizer.AclAuthorizer",
            "super.users=User:other; User:admin",
            &format!("allow.everyone.if.no.acl.found={is_open}"),
        ])
    });
    let mut verdicts = [0, 0];
    walk(|random, acls, plain| {
        let mut stored = StoredSettings::default();
        stored.acls = acls.clone();
        for _ in 0..20 {
            let (is_open, address) = (random.bool(), random.usize(..ADDRESSES.len()));
            let (user, operation) = (pick(random, &USERS), pick(random, &OPERATIONS));
            let (kind, name) = (pick(random, &KINDS), name(random));
            let caller = Caller {
                principal: Principal::user(user),
                address: SocketAddr::new(ADDRESSES[address].parse::<IpAddr>().unwrap(), 1),
                listener: "PLAINTEXT".into(),
            };
            let allows = |name: &str| {
                let about = plain
                    .iter()
                    .filter(|it| it.resource_type == kind && is_about(it, name));
                let verdict = plainly(&Vec::from_iter(about), user, address, operation);
                user == "admin" || verdict.unwrap_or(is_open)
            };
            let authorizer = Authorizer::new(&configs[usize::from(is_open)], &stored);
            let found = authorizer.allows(&caller, operation, kind, &name);
            let context = || format!("{caller:?} {operation} {kind} {name} {is_open} {plain:#?}");
            assert_eq!(found, allows(&name), "{}", context());
            verdicts[usize::from(found)] += 1;

            // If any name is allowed, so is an ACL's own, or one just beyond it, or an unrelated one.
            let near = plain
                .iter()
                .flat_map(|it| [it.name.clone(), it.name.clone() + "z"]);
            let expected = near.chain(["z".into()]).any(|name| allows(&name));
            let found = authorizer.allows_some(&caller, operation, kind);
            assert_eq!(found, expected, "some: {}", context());
        }
    });
    assert!(verdicts.iter().all(|&count| count > 5000), "{verdicts:?}");
}

#[test]
fn a_filter_finds_through_the_index_what_it_finds_in_a_scan() {
    let mut found_in_all = 0;
    walk(|random, acls, plain| {
        let like = acl(random);
        let only = PatternFilter::Only(like.pattern_type);
        let filter = AclFilter {
            resource_type: random.bool().then_some(like.resource_type),
            pattern: pick(random, &[PatternFilter::Any, PatternFilter::Match, only]),
            name: (random.u8(..4) > 0).then(|| like.name.clone()),
            principal: random.bool().then(|| like.principal.to_string()),
            ..AclFilter::default()
        };
        let mut found = acls.candidates(&filter);
        found.retain(|acl| filter.selects(acl));
        found.sort();
        let expected = plain.iter().filter(|acl| filter.selects(acl));
        assert_eq!(found, Vec::from_iter(expected), "{filter:?}");
        found_in_all += found.len();
    });
    assert!(found_in_all > 1000, "{found_in_all}");
}
