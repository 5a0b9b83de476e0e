//! `--group`: sharing the partitions with other members, and committing what has been printed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Span;
use crate::cli::output::warn;
use crate::client::{Client, Fetcher, Member, Offsets, TopicPartition};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A rebalance may have to wait out the session of a member that was killed.
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Membership {
    member: Member,
    /// How far the output has got, where the group does not know that yet.
    printed: Offsets,
    heartbeat_at: Instant,
    /// How many the topics had at the last rebalance.
    partitions: usize,
}

impl Membership {
    pub fn join(client: &Client, group: &str, fetcher: &mut Fetcher, span: &Span) -> Result<Self> {
        let client = client.with_request_timeout(REBALANCE_TIMEOUT);
        let mut membership = Self {
            member: Member::new(client, group, &fetcher.metadata().topics),
            printed: Offsets::new(),
            heartbeat_at: Instant::now(),
            partitions: 0,
        };
        membership.rebalance(fetcher, span)?;
        Ok(membership)
    }

    pub fn note_printed(&mut self, partition: TopicPartition, next_offset: i64) {
        self.printed.insert(partition, next_offset);
    }

    /// The output must have been flushed.
    pub fn keep_up(&mut self, fetcher: &mut Fetcher, span: &Span) -> Result<()> {
        if Instant::now() < self.heartbeat_at {
            return Ok(());
        }
        self.heartbeat_at = Instant::now() + HEARTBEAT_INTERVAL;
        let kept_up = self.member.commit(&self.printed).and_then(|()| {
            self.printed.clear();
            self.member.heartbeat()
        });
        match kept_up {
            Ok(()) if self.partitions == fetcher.metadata().partitions().count() => Ok(()),
            Err(error) if !error.calls_for_joining() => Err(error.into()),
            _ => self.rebalance(fetcher, span),
        }
    }

    fn rebalance(&mut self, fetcher: &mut Fetcher, span: &Span) -> Result<()> {
        if !std::mem::take(&mut self.printed).is_empty() {
            warn("the group went on without this member, so some records will come again");
        }
        self.member.update(&fetcher.metadata().topics);
        self.partitions = fetcher.metadata().partitions().count();
        let assigned = self.member.join(1)?;
        let committed = self.member.committed()?;
        fetcher.clear();
        for partition in assigned {
            let committed = committed.get(&partition).filter(|offset| **offset >= 0);
            let range = span.of(&partition);
            if committed.is_none() && span.starts.contains_key(&partition) {
                // The next member must not look for "the end" again, and skip what came between.
                self.printed.insert(partition.clone(), range.start);
            }
            fetcher.add(partition, *committed.unwrap_or(&range.start), range.end);
        }
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        let committed = self.member.commit(&self.printed);
        committed.context("the last records were printed but not committed")
    }

    /// Spares the others the wait for a session to end. If it fails, they only wait.
    pub fn leave(self) {
        drop(self.member.leave());
    }
}
