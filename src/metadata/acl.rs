//! One ACL, and the filters that select them.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Principal;

/// As a literal name or as a host, it stands for all.
pub const WILDCARD: &str = "*";

/// The one resource of type `Cluster`.
pub const CLUSTER_NAME: &str = "kafka-cluster";

/// An enum with Kafka's codes and names. "Any" and "unknown" are not among them.
macro_rules! coded {
    ($name:ident { $($variant:ident = $code:literal $text:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            $($variant = $code,)*
        }

        impl $name {
            pub const EACH: &[$name] = &[$($name::$variant,)*];

            pub fn from_code(code: i8) -> Option<$name> {
                Self::EACH.iter().copied().find(|it| *it as i8 == code)
            }

            pub fn as_str(self) -> &'static str {
                match self {
                    $($name::$variant => $text,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.as_str())
            }
        }
    };
}

coded!(ResourceType {
    Topic = 2 "TOPIC",
    Group = 3 "GROUP",
    Cluster = 4 "CLUSTER",
    TransactionalId = 5 "TRANSACTIONAL_ID",
    DelegationToken = 6 "DELEGATION_TOKEN",
    User = 7 "USER",
});

coded!(PatternType {
    Literal = 3 "LITERAL",
    Prefixed = 4 "PREFIXED",
});

coded!(Operation {
    All = 2 "ALL",
    Read = 3 "READ",
    Write = 4 "WRITE",
    Create = 5 "CREATE",
    Delete = 6 "DELETE",
    Alter = 7 "ALTER",
    Describe = 8 "DESCRIBE",
    ClusterAction = 9 "CLUSTER_ACTION",
    DescribeConfigs = 10 "DESCRIBE_CONFIGS",
    AlterConfigs = 11 "ALTER_CONFIGS",
    IdempotentWrite = 12 "IDEMPOTENT_WRITE",
    CreateTokens = 13 "CREATE_TOKENS",
    DescribeTokens = 14 "DESCRIBE_TOKENS",
    TwoPhaseCommit = 15 "TWO_PHASE_COMMIT",
});

coded!(Permission {
    Deny = 2 "DENY",
    Allow = 3 "ALLOW",
});

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub resource_type: ResourceType,
    pub pattern_type: PatternType,
    pub name: String,
    /// `User:*` stands for all.
    pub principal: Principal,
    /// The wildcard, an address, or a [`Subnet`].
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

impl Acl {
    pub fn text_bytes(&self) -> usize {
        self.name.len() + self.principal.as_str().len() + self.host.len()
    }

    pub fn covers_name(&self, name: &str) -> bool {
        match self.pattern_type {
            PatternType::Literal => self.name == name || self.name == WILDCARD,
            PatternType::Prefixed => name.starts_with(&self.name),
        }
    }

    /// As in Kafka, a host's name is never resolved, and so covers nothing.
    pub fn covers_host(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        self.host == WILDCARD
            || (self.host.parse()).is_ok_and(|own: IpAddr| own.to_canonical() == address)
            || Subnet::parse(&self.host).is_some_and(|subnet| subnet.contains(address))
    }

    /// Allowing an operation may imply another. Denying one never does.
    pub fn covers_operation(&self, wanted: Operation) -> bool {
        use Operation::*;
        let is_implied = matches!(
            (self.operation, wanted),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        self.operation == wanted
            || self.operation == All
            || (is_implied && self.permission == Permission::Allow)
    }
}

/// `10.0.0.0/8` or `2001:db8::/32`.
pub struct Subnet {
    address: IpAddr,
    prefix_bits: u32,
}

impl Subnet {
    pub fn parse(text: &str) -> Option<Subnet> {
        let (address, prefix_bits) = text.split_once('/')?;
        let (address, prefix_bits): (IpAddr, u32) =
            (address.parse().ok()?, prefix_bits.parse().ok()?);
        let bits = if address.is_ipv4() { 32 } else { 128 };
        (prefix_bits <= bits && address == address.to_canonical()).then_some(Subnet {
            address,
            prefix_bits,
        })
    }

    fn contains(&self, address: IpAddr) -> bool {
        let common_bits = match (self.address, address) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        common_bits >= self.prefix_bits
    }
}

/// How a filter's name selects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PatternFilter {
    /// ACLs with that name, of either type.
    #[default]
    Any,
    /// ACLs that apply to a resource of that name.
    Match,
    Only(PatternType),
}

/// `None` selects all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AclFilter {
    pub resource_type: Option<ResourceType>,
    pub pattern: PatternFilter,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

impl AclFilter {
    pub fn selects(&self, acl: &Acl) -> bool {
        let selects_name = |name: &str| match self.pattern {
            PatternFilter::Match => acl.covers_name(name),
            _ => acl.name == name,
        };
        self.resource_type.is_none_or(|it| it == acl.resource_type)
            && !matches!(self.pattern, PatternFilter::Only(it) if it != acl.pattern_type)
            && self.name.as_deref().is_none_or(selects_name)
            && (self.principal.as_deref()).is_none_or(|it| it == acl.principal.as_str())
            && self.host.as_deref().is_none_or(|it| it == acl.host)
            && self.operation.is_none_or(|it| it == acl.operation)
            && self.permission.is_none_or(|it| it == acl.permission)
    }
}
