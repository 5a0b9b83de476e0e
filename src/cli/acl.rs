//! `tailrace acl`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::json;

use super::confirm::Consent;
use super::output::{Format, Table};
use super::remote::Remote;
use super::text::counted;
use crate::client::Client;
use crate::metadata::{
    Acl, CLUSTER_NAME, Operation, PatternType, Permission, Principal, ResourceType, WILDCARD,
};

const EXAMPLES: &str = "\
The options that take a value may be repeated.

Examples:
  tailrace acl create --principal orders-service --producer --topic orders
  tailrace acl create --principal billing --consumer --topic orders --group billing
  tailrace acl create --principal '*' --deny --operation delete --topic audit. --prefixed
  tailrace acl list --topic orders --applying
  tailrace acl delete --principal billing";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Creates an ACL for each combination of principal, host, resource and operation.
    Create(Create),
    /// Lists the ACLs. Each kind of option narrows the list.
    List(Filter),
    /// Deletes the ACLs that `list` shows with the same options. It shows them and asks first.
    Delete {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args, Default, PartialEq)]
struct Fields {
    /// A user's name, or TYPE:NAME. '*' is every user.
    #[arg(long, value_name = "NAME", value_parser = principal)]
    principal: Vec<Principal>,
    /// The client's address. A new ACL is for every host by default.
    #[arg(long, value_name = "ADDRESS")]
    host: Vec<String>,
    /// Such as read, write, create, delete, alter, describe, describe-configs, alter-configs or all.
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = operation)]
    operation: Vec<Operation>,
    /// A topic's name. '*' is every topic.
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// A group's name. '*' is every group.
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// A transactional id. '*' is every one.
    #[arg(long, value_name = "NAME")]
    transactional_id: Vec<String>,
    /// The cluster as a whole.
    #[arg(long)]
    cluster: bool,
    /// The names are prefixes.
    #[arg(long)]
    prefixed: bool,
    /// ACLs that deny.
    #[arg(long)]
    deny: bool,
}

#[derive(clap::Args)]
struct Create {
    #[command(flatten)]
    fields: Fields,
    /// Write and describe, on the topics and transactional ids.
    #[arg(long, requires = "topic", conflicts_with_all = ["operation", "cluster"])]
    producer: bool,
    /// Read and describe, on the topics and groups.
    #[arg(long, requires = "topic", conflicts_with_all = ["operation", "cluster"])]
    consumer: bool,
}

#[derive(clap::Args, Default, PartialEq)]
struct Filter {
    #[command(flatten)]
    fields: Fields,
    /// ACLs that allow.
    #[arg(long, conflicts_with = "deny")]
    allow: bool,
    /// Also the wildcards and prefixes that cover the names.
    #[arg(long)]
    applying: bool,
}

fn principal(text: &str) -> Result<Principal, &'static str> {
    let bare = (!text.is_empty() && !text.contains(':')).then(|| Principal::user(text));
    (bare.or_else(|| Principal::parse(text))).ok_or("expected a name, or one such as User:admin")
}

fn operation(text: &str) -> Result<Operation, String> {
    let plain = |name: &str| name.trim().replace(['-', '_'], "").to_lowercase();
    let mut all = Operation::EACH.iter().copied();
    all.find(|it| plain(it.as_str()) == plain(text))
        .ok_or_else(|| {
            let names = Operation::EACH
                .iter()
                .map(|it| it.as_str().replace('_', "-"));
            format!(
                "expected one of {}",
                Vec::from_iter(names).join(", ").to_lowercase()
            )
        })
}

pub fn run(args: Args) -> Result<()> {
    let format = args.remote.format;
    match args.command {
        Command::Create(create) => {
            let acls = create.acls()?;
            args.remote.connect()?.create_acls(&acls)?;
            Ok(table(&acls).print(format)?)
        }
        Command::List(filter) => {
            Ok(table(&filter.find(&mut args.remote.connect()?)?).print(format)?)
        }
        Command::Delete { filter, consent } => {
            let narrowing = Filter {
                applying: filter.applying,
                ..Filter::default()
            };
            ensure!(
                filter != narrowing,
                "say which ACLs to delete, such as with --principal or --topic"
            );
            delete(&mut args.remote.connect()?, &filter, consent, format)
        }
    }
}

fn table(acls: &[Acl]) -> Table {
    let mut table = Table::new(&[
        "principal",
        "host",
        "permission",
        "operation",
        "resource",
        "pattern",
        "name",
    ]);
    for acl in acls {
        table.row(json!([
            acl.principal.as_str(),
            acl.host,
            acl.permission.as_str(),
            acl.operation.as_str(),
            acl.resource_type.as_str(),
            acl.pattern_type.as_str(),
            acl.name,
        ]));
    }
    table
}

impl Fields {
    fn resources(&self) -> Vec<(ResourceType, &str)> {
        let named = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::TransactionalId, &self.transactional_id),
        ];
        let named = named
            .into_iter()
            .flat_map(|(kind, names)| names.iter().map(move |it| (kind, it.as_str())));
        named
            .chain(
                self.cluster
                    .then_some((ResourceType::Cluster, CLUSTER_NAME)),
            )
            .collect()
    }
}

impl Create {
    fn operations(&self, kind: ResourceType) -> Vec<Operation> {
        let mut operations = self.fields.operation.clone();
        if self.producer && kind != ResourceType::Group {
            operations.extend([Operation::Write, Operation::Describe]);
        }
        if self.consumer && kind != ResourceType::TransactionalId {
            operations.extend([Operation::Read, Operation::Describe]);
        }
        operations
    }

    fn acls(&self) -> Result<Vec<Acl>> {
        let (fields, every_host) = (&self.fields, [WILDCARD.to_owned()]);
        let hosts = if fields.host.is_empty() {
            &every_host[..]
        } else {
            &fields.host
        };
        ensure!(
            !fields.principal.is_empty(),
            "say whom the ACL is for, with --principal"
        );
        let mut acls = BTreeSet::new();
        for (resource_type, name) in fields.resources() {
            let operations = self.operations(resource_type);
            ensure!(
                !operations.is_empty(),
                "no operation is given for {resource_type} {name:?}; use --operation, --producer or --consumer"
            );
            let is_prefix = fields.prefixed && resource_type != ResourceType::Cluster;
            for (principal, host) in
                (fields.principal.iter()).flat_map(|it| hosts.iter().map(move |host| (it, host)))
            {
                acls.extend(operations.iter().map(|&operation| Acl {
                    resource_type,
                    pattern_type: if is_prefix {
                        PatternType::Prefixed
                    } else {
                        PatternType::Literal
                    },
                    name: name.to_owned(),
                    principal: principal.clone(),
                    host: host.clone(),
                    operation,
                    permission: if fields.deny {
                        Permission::Deny
                    } else {
                        Permission::Allow
                    },
                }));
            }
        }
        ensure!(
            !acls.is_empty(),
            "say what the ACL is about, with --topic, --group, --transactional-id or --cluster"
        );
        Ok(acls.into_iter().collect())
    }
}

impl Filter {
    fn find(&self, client: &mut Client) -> Result<Vec<Acl>> {
        fn is_among<T: PartialEq>(wanted: &[T], value: &T) -> bool {
            wanted.is_empty() || wanted.contains(value)
        }
        let (fields, resources) = (&self.fields, self.fields.resources());
        let mut acls = client.acls()?;
        acls.retain(|acl| {
            let is_named = |name| acl.name == name || (self.applying && acl.covers_name(name));
            let is_about = |&(kind, name)| acl.resource_type == kind && is_named(name);
            (resources.is_empty() || resources.iter().any(is_about))
                && is_among(&fields.principal, &acl.principal)
                && is_among(&fields.host, &acl.host)
                && is_among(&fields.operation, &acl.operation)
                && (!fields.prefixed || acl.pattern_type == PatternType::Prefixed)
                && (!fields.deny || acl.permission == Permission::Deny)
                && (!self.allow || acl.permission == Permission::Allow)
        });
        Ok(acls)
    }
}

fn delete(client: &mut Client, filter: &Filter, consent: Consent, format: Format) -> Result<()> {
    let acls = filter.find(client)?;
    ensure!(!acls.is_empty(), "no ACL matches; see `tailrace acl list`");
    let table = table(&acls);
    consent.ask_about(&table, &format!("delete {}", counted(acls.len(), "ACL")))?;
    client.delete_acls(&acls)?;
    Ok(consent.report(&table, "Deleted.", format)?)
}
