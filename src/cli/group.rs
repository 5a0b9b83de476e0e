//! `tailrace group`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::TopicName;
use serde_json::json;

use super::confirm::Consent;
use super::output::{Format, Report, Table, warn};
use super::remote::{Remote, choose_partitions, find_topics, topic_names};
use super::text::counted;
use super::values::{self, POSITIONS};
use crate::client::{
    Client, Edge, Group, Isolation, Member, Metadata, Offsets, Position, TopicPartition,
};

const EXAMPLES: &str = "\
Examples:
  tailrace group describe billing
  tailrace group reset billing --to earliest --dry-run
  tailrace group reset billing --topic orders:0,1 --to 2026-03-01T09:30:00Z
  tailrace group delete billing";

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
    /// Lists the groups.
    List,
    /// Shows a group's members, offsets and lag.
    Describe {
        /// The group's name.
        group: String,
    },
    /// Moves the offsets of a group that has no members. It shows the change and asks first.
    #[command(alias = "reset-offsets", after_help = POSITIONS)]
    Reset(Reset),
    /// Deletes groups that have no members, and their offsets.
    Delete {
        /// The groups' names.
        #[arg(required = true, value_name = "GROUP")]
        groups: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
struct Reset {
    /// The group's name.
    group: String,
    /// Where the group goes on from. A place outside a log becomes its nearer end.
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true)]
    #[arg(value_parser = values::position)]
    to: Position,
    /// A topic, or some of its partitions. May be repeated [default: where the group has offsets]
    #[arg(short, long, value_name = "TOPIC[:N,N]", value_parser = scope)]
    topic: Vec<(String, Vec<i32>)>,
    /// Show the new offsets, and change nothing.
    #[arg(long)]
    dry_run: bool,
    /// Create the group if it does not exist.
    #[arg(long, requires = "topic")]
    create: bool,
    #[command(flatten)]
    consent: Consent,
}

fn scope(text: &str) -> Result<(String, Vec<i32>), &'static str> {
    let Some((topic, indexes)) = text.split_once(':') else {
        return Ok((text.to_owned(), Vec::new()));
    };
    let indexes: Result<_, _> = indexes.split(',').map(|it| it.trim().parse()).collect();
    let indexes =
        indexes.map_err(|_| "expected a topic, or partitions of one such as orders:0,1")?;
    Ok((topic.to_owned(), indexes))
}

pub fn run(args: Args) -> Result<()> {
    let (client, format) = (&mut args.remote.connect()?, args.remote.format);
    match args.command {
        Command::List => list(client, format),
        Command::Describe { group } => describe(client, &group, format),
        Command::Reset(reset) => reset.run(client, format),
        Command::Delete { groups, consent } => delete(client, groups, consent, format),
    }
}

pub fn find(client: &mut Client, name: &str) -> Result<Group> {
    let group = client.describe_group(name)?;
    group.with_context(|| format!("group {name:?} does not exist; see `tailrace group list`"))
}

pub fn require_idle(name: &str, group: &Group) -> Result<()> {
    let members = counted(group.members.len(), "member");
    ensure!(
        group.members.is_empty(),
        "group {name:?} has {members}; stop its consumers first"
    );
    Ok(())
}

/// Of those of the partitions' topics that still exist.
fn metadata_of<'a>(
    client: &mut Client,
    partitions: impl Iterator<Item = &'a TopicPartition>,
) -> Result<Metadata> {
    let names: BTreeSet<TopicName> = partitions.map(|(name, _)| name.clone()).collect();
    let names = Vec::from_iter(names);
    let response = client.retry(|client| client.overview(Some(&names)))?;
    Ok(Metadata::of(&response))
}

fn list(client: &mut Client, format: Format) -> Result<()> {
    let mut table = Table::new(&["name", "state", "protocol", "coordinator"]);
    for (coordinator, group) in client.list_groups()? {
        let (state, protocol) = (group.group_state.as_str(), group.group_type.to_lowercase());
        table.row(json!([
            group.group_id.as_str(),
            state,
            protocol,
            coordinator
        ]));
    }
    Ok(table.print(format)?)
}

fn describe(client: &mut Client, name: &str, format: Format) -> Result<()> {
    let group = find(client, name)?;
    let mut owners = BTreeMap::from_iter(group.committed.keys().map(|key| (key, None)));
    let mut members = Table::new(&["member", "instance", "client", "host", "partitions"]);
    for member in &group.members {
        owners.extend(
            member
                .partitions
                .iter()
                .map(|key| (key, Some(member.id.as_str()))),
        );
        members.row(json!([
            member.id.as_str(),
            member.instance_id.as_deref(),
            member.client_id.as_str(),
            member.host.as_str(),
            member.partitions.len(),
        ]));
    }
    let metadata = metadata_of(client, owners.keys().copied())?;
    let ends = client.impatient().known_offsets(&metadata, Edge::Latest);
    let mut offsets = Table::new(&[
        "topic",
        "partition",
        "committed",
        "end_offset",
        "lag",
        "member",
    ]);
    let mut total = Some(0);
    for (key, owner) in owners {
        let (committed, end) = (group.committed.get(key), ends.get(key));
        let lag = committed.zip(end).map(|(at, end)| (end - at).max(0));
        // A sum that left out a partition with no leader would look better than the truth.
        if committed.is_some() {
            total = total.zip(lag).map(|(total, lag)| total + lag);
        }
        offsets.row(json!([key.0.as_str(), key.1, committed, end, lag, owner]));
    }
    let report = Report::default()
        .field("name", json!(name))
        .field("state", json!(group.state.as_str()))
        .field("protocol", json!(group.protocol))
        .field("assignor", json!(group.assignor.as_str()))
        .field("coordinator", json!(group.coordinator))
        .field(
            "total_lag",
            json!(total.filter(|_| !group.committed.is_empty())),
        )
        .table("members", members)
        .table("offsets", offsets);
    Ok(report.print(format)?)
}

impl Reset {
    fn run(self, client: &mut Client, format: Format) -> Result<()> {
        let name = &self.group;
        let group = match self.create {
            true => client.describe_group(name)?,
            false => Some(find(client, name)?),
        };
        if let Some(group) = group.as_ref().filter(|_| !self.dry_run) {
            require_idle(name, group)?;
        }
        let old = group.map(|group| group.committed).unwrap_or_default();
        let (metadata, partitions) = self.partitions(client, &old)?;
        // Past an open transaction, `latest` would skip records that have yet to be committed.
        let new = client.resolve(&partitions, self.to, Isolation::Committed)?;
        let mut table = Table::new(&["topic", "partition", "old_offset", "new_offset"]);
        for (key @ (topic, index), offset) in &new {
            table.row(json!([topic.as_str(), index, old.get(key), offset]));
        }
        if let Position::Offset(wanted) = self.to
            && new.values().any(|offset| *offset != wanted)
        {
            warn(&format!(
                "where offset {wanted} is outside a log, its nearer end is taken"
            ));
        }
        if self.dry_run {
            return Ok(table.print(format)?);
        }
        let action = format!("move {} of group {name:?}", counted(new.len(), "offset"));
        self.consent.ask_about(&table, &action)?;
        Member::new(client.sibling(), name, &metadata.topics).commit(&new)?;
        Ok(self.consent.report(&table, "Moved.", format)?)
    }

    fn partitions(
        &self,
        client: &mut Client,
        old: &Offsets,
    ) -> Result<(Metadata, BTreeSet<TopicPartition>)> {
        if self.topic.is_empty() {
            let metadata = metadata_of(client, old.keys())?;
            let partitions =
                BTreeSet::from_iter(metadata.partitions().filter(|it| old.contains_key(it)));
            ensure!(
                !partitions.is_empty(),
                "group {:?} has no offsets; name a --topic",
                self.group
            );
            return Ok((metadata, partitions));
        }
        let names = topic_names(self.topic.iter().map(|(name, _)| name));
        let metadata = Metadata::of(&find_topics(client, &names)?);
        let mut partitions = BTreeSet::new();
        for topic in &metadata.topics {
            for (_, wanted) in self.topic.iter().filter(|it| it.0 == topic.name.as_str()) {
                partitions.extend(choose_partitions(topic, wanted)?);
            }
        }
        Ok((metadata, partitions))
    }
}

fn delete(
    client: &mut Client,
    mut names: Vec<String>,
    consent: Consent,
    format: Format,
) -> Result<()> {
    names.sort();
    names.dedup();
    for name in &names {
        require_idle(name, &find(client, name)?)?;
    }
    let (count, listed) = (counted(names.len(), "group"), names.join(", "));
    consent.ask(&format!(
        "delete {count} ({listed}) and every offset committed there"
    ))?;
    for name in &names {
        client.delete_group(name)?;
    }
    Ok(format.done(&format!("Deleted {listed}."), json!({"deleted": names}))?)
}
