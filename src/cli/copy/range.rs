//! Turns the options that choose a range into offsets, once, when a copy begins.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use kafka_protocol::messages::TopicName;

use super::state::Span;
use crate::cli::output::warn;
use crate::cli::{group, values};
use crate::client::{Client, Edge, Isolation, Position, Topic};

#[derive(clap::Args)]
pub struct Range {
    /// Where the range starts in each partition [default: start]
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true, value_parser = typed)]
    from: Option<(String, Position)>,
    /// Where it ends. The record there is left out [default: end]
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true, value_parser = typed)]
    to: Option<(String, Position)>,
    /// Start at what this group has yet to read.
    #[arg(short, long, value_name = "GROUP", conflicts_with = "from")]
    pub group: Option<String>,
}

/// An age means another time at each run, so runs are compared by the text.
fn typed(text: &str) -> Result<(String, Position), &'static str> {
    Ok((text.trim().to_owned(), values::position(text)?))
}

impl Range {
    pub fn options(&self) -> String {
        let options = [
            self.group.as_ref().map(|name| format!("--group {name}")),
            self.from.as_ref().map(|(text, _)| format!("--from {text}")),
            self.to.as_ref().map(|(text, _)| format!("--to {text}")),
        ];
        Vec::from_iter(options.into_iter().flatten()).join(" ")
    }

    pub fn resolve(&self, client: &mut Client, source: &Topic) -> Result<Vec<Span>> {
        let name: &TopicName = &source.name;
        let mut wanted = None;
        if let Some(group) = &self.group {
            let committed = group::find(client, group)?.committed;
            ensure!(
                committed.keys().any(|(topic, _)| topic == name),
                "group {group:?} has no offsets in topic {}",
                name.0
            );
            wanted = Some(committed);
        }
        let partitions = BTreeSet::from_iter(source.partitions());
        let mut resolve = |position| client.resolve(&partitions, position, Isolation::Committed);
        let from = self.from.as_ref().map_or(Position::Start, |it| it.1);
        let starts = resolve(from)?;
        let ends = resolve(self.to.as_ref().map_or(Position::End, |it| it.1))?;
        // The records of an open transaction may yet be aborted.
        let stable = resolve(Position::End)?;
        // Asked last, so that no record of the range has a later epoch.
        let (metadata, log_ends) = client.list_offsets(std::slice::from_ref(name), Edge::Latest)?;
        let logs = metadata.topics[0].leaders.iter().zip(&log_ends[0]);
        let (mut spans, mut gone) = (Vec::new(), 0);
        for (key, (leader, log_end)) in partitions.iter().zip(logs) {
            let mut start = starts[key];
            if let Some(committed) = wanted.as_ref().and_then(|it| it.get(key)) {
                ensure!(
                    committed <= log_end,
                    "{}-{} was truncated or created again: it ends at {log_end}, and the group is at {committed}",
                    name.0,
                    key.1
                );
                gone += (start - committed).max(0);
                start = start.max(*committed);
            } else if let Position::Offset(offset) = from {
                gone += (start - offset).max(0);
            }
            spans.push(Span {
                start,
                from: start,
                to: start,
                end: ends[key].min(stable[key]).max(start),
                epoch: leader.epoch,
            });
        }
        ensure!(
            spans.iter().any(|it| it.start < it.end),
            "that range of topic {} is empty",
            name.0
        );
        if gone > 0 {
            warn(&format!(
                "the first {gone} offsets of the range are deleted already"
            ));
        }
        Ok(spans)
    }
}
