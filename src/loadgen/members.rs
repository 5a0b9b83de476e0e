//! The consumers' membership of their groups. It is kept up on threads of its own, off the data path.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use uuid::Uuid;

use super::layout::Layout;
use super::plan::Consuming;
use super::run::Run;
use crate::client::{Client, ClientError, Member, RETRY_BACKOFF, TopicPartition};

// The Java consumer's defaults.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

/// The partitions that one consumer reads.
pub struct Share {
    pub group: usize,
    pub partitions: BTreeSet<usize>,
}

pub struct Membership {
    pub member: Member,
    pub share: Share,
}

/// Forms new groups, and returns once every member has its partitions.
pub fn join(
    client: &Client,
    layout: &Layout,
    consuming: Consuming,
    timeout: Duration,
) -> Result<Vec<Membership>> {
    let Consuming {
        groups,
        consumers_per_group: size,
    } = consuming;
    let partitions = layout.partitions();
    ensure!(
        size <= partitions,
        "{size} consumers cannot share {partitions} partitions"
    );
    let prefix = &format!("bench-{:08x}", Uuid::new_v4().as_fields().0);
    let join = |group| {
        let mut member = Member::new(
            client.sibling(),
            &format!("{prefix}-{group}"),
            layout.topics(),
        );
        let assigned = await_assignment(&mut member, size, timeout)?;
        let number = |(name, index): &TopicPartition| layout.find(name.as_bytes())?.of(*index);
        let partitions = assigned.iter().map(number).collect::<Result<_>>()?;
        Ok(Membership {
            member,
            share: Share { group, partitions },
        })
    };
    thread::scope(|scope| {
        let spawn = |member| scope.spawn(move || join(member / size));
        let joining: Vec<_> = (0..groups * size).map(spawn).collect();
        joining.into_iter().map(super::finish).collect()
    })
}

fn await_assignment(
    member: &mut Member,
    size: usize,
    timeout: Duration,
) -> Result<BTreeSet<TopicPartition>> {
    let mut assigned = member.join(size)?;
    let deadline = Instant::now() + timeout;
    while assigned.is_empty() {
        ensure!(
            Instant::now() < deadline,
            "a group did not get its {size} members in {timeout:?}"
        );
        thread::sleep(RETRY_BACKOFF);
        match member.heartbeat() {
            Err(error) if error.calls_for_joining() => {
                assigned = member.join(size)?;
            }
            outcome => outcome?,
        }
    }
    Ok(assigned)
}

impl Membership {
    /// Heartbeats and commits until the run stops. Unpark the thread to have it notice at once.
    pub fn keep_up(&mut self, run: &Run) -> Result<()> {
        let mut heartbeat_at = Instant::now() + HEARTBEAT_INTERVAL;
        let mut commit_at = Instant::now() + COMMIT_INTERVAL;
        while !run.stopped.load(SeqCst) {
            let now = Instant::now();
            if now >= heartbeat_at {
                self.as_member(run, Member::heartbeat)?;
                heartbeat_at = now + HEARTBEAT_INTERVAL;
            } else if now >= commit_at {
                self.commit(run)?;
                commit_at = now + COMMIT_INTERVAL;
            } else {
                thread::park_timeout(heartbeat_at.min(commit_at) - now);
            }
        }
        Ok(())
    }

    /// Commits the final positions and reads them back.
    pub fn verify_commit(&mut self, run: &Run) -> Result<()> {
        let offsets = self.commit(run)?;
        let committed = self.member.committed()?;
        for (key @ (topic, index), offset) in &offsets {
            let found = committed.get(key).copied().unwrap_or(-1);
            ensure!(
                found == *offset,
                "a group committed offset {offset} of {}-{index}, and read back {found}",
                topic.0
            );
        }
        Ok(())
    }

    pub fn leave(self) -> Result<()> {
        Ok(self.member.leave()?)
    }

    fn commit(&mut self, run: &Run) -> Result<BTreeMap<TopicPartition, i64>> {
        let positions = &run.groups[self.share.group].positions;
        let position = |partition: &usize| {
            let (topic, index) = run.logs.layout.locate(*partition);
            (
                (topic.name.clone(), index),
                positions[*partition].load(Relaxed),
            )
        };
        let offsets = self.share.partitions.iter().map(position).collect();
        self.as_member(run, |member| member.commit(&offsets))?;
        Ok(offsets)
    }

    /// With retries, joins again if a new coordinator asks for that. The run's consumers have only
    /// each other to share with, so each keeps its partitions whatever it is then assigned.
    fn as_member(
        &mut self,
        run: &Run,
        act: impl Fn(&mut Member) -> Result<(), ClientError>,
    ) -> Result<()> {
        let deadline = Instant::now() + run.load.timeout;
        loop {
            match act(&mut self.member) {
                Err(error)
                    if run.load.retry && error.calls_for_joining() && Instant::now() < deadline =>
                {
                    self.member.join(1)?;
                }
                outcome => return Ok(outcome?),
            }
        }
    }
}
