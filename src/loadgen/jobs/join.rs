//! Members that join one group all at once, until each has its even share of the partitions.

use std::collections::BTreeSet;
use std::sync::RwLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{slice, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::prctl;
use serde_json::Value;
use uuid::Uuid;

use super::Bench;
use crate::client::{Client, ConsumerMember, Member, Topic};
use crate::loadgen::finish;

/// A classic member learns of a rebalance from a heartbeat. The Java client's 3 s would hide the
/// broker's part of the time.
const CLASSIC_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Protocol {
    Classic,
    Consumer,
}

pub struct Join {
    pub members: usize,
    pub partitions: i32,
    pub protocol: Protocol,
}

/// A member's number and all that it now owns, or why it stopped.
type News = Result<(usize, BTreeSet<i32>)>;

/// What the members' threads share.
struct Group {
    id: String,
    topic: Topic,
    /// Locked for writing until the window starts.
    gate: RwLock<()>,
    is_over: AtomicBool,
    news: Sender<News>,
}

impl Join {
    pub(super) fn run(&self, bench: &mut Bench) -> Result<Value> {
        // Clearing huge pages for each member's thread would take longer than the group does.
        prctl::set_thp_disable(true)?;
        let (sender, news) = mpsc::channel();
        let group = &Group {
            id: format!("bench-{:08x}", Uuid::new_v4().as_fields().0),
            topic: bench.create_topics(self.partitions, &[])?.topics.remove(0),
            gate: RwLock::new(()),
            is_over: AtomicBool::new(false),
            news: sender,
        };
        thread::scope(|scope| {
            let closed = group.gate.write();
            let spawn = |number| {
                let client = bench.client.sibling();
                scope.spawn(move || {
                    let outcome = match self.protocol {
                        Protocol::Classic => group.classic_member(client, number),
                        Protocol::Consumer => group.consumer_member(client, number),
                    };
                    outcome.or_else(|error| group.tell(Err(error)))
                })
            };
            let threads: Vec<_> = (0..self.members).map(spawn).collect();
            let figures = self.watch(bench, &news, closed);
            group.is_over.store(true, SeqCst);
            threads.iter().for_each(|one| one.thread().unpark());
            threads.into_iter().try_for_each(finish)?;
            figures
        })
    }

    /// Drops `gate` once every member is connected.
    fn watch<G>(&self, bench: &mut Bench, news: &Receiver<News>, gate: G) -> Result<Value> {
        for _ in 0..self.members {
            news.recv()??;
        }
        let window = bench.start()?;
        drop(gate);
        let mut owners = Owners::new(self.members, self.partitions as usize);
        let mut changed_at = Instant::now();
        while !owners.is_settled() {
            bench.progress("joining")?;
            match news.recv_timeout(PROGRESS_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => ensure!(
                    changed_at.elapsed() < bench.timeout,
                    "the group has not settled, and nothing moved for {:?}",
                    bench.timeout
                ),
                received => {
                    let (member, share) = received??;
                    owners.replace(member, share)?;
                    changed_at = Instant::now();
                }
            }
        }
        let mut figures = bench.end(window, "join")?;
        figures["members"] = self.members.into();
        figures["partitions"] = self.partitions.into();
        Ok(figures)
    }
}

impl Group {
    fn tell(&self, news: News) -> Result<()> {
        self.news
            .send(news)
            .ok()
            .context("nobody watches the group")
    }

    fn await_start(&self, number: usize) -> Result<()> {
        self.tell(Ok((number, BTreeSet::new())))?;
        drop(self.gate.read());
        Ok(())
    }

    /// Returns whether the run goes on.
    fn pause(&self, duration: Duration) -> bool {
        let until = Instant::now() + duration;
        while !self.is_over.load(SeqCst) {
            match until.checked_duration_since(Instant::now()) {
                Some(left) => thread::park_timeout(left),
                None => return true,
            }
        }
        false
    }

    fn classic_member(&self, client: Client, number: usize) -> Result<()> {
        let mut member = Member::new(client, &self.id, slice::from_ref(&self.topic));
        // This finds the coordinator, and waits until it answers.
        member.committed()?;
        self.await_start(number)?;
        while !self.is_over.load(SeqCst) {
            let share = member.join(1)?.into_iter().map(|(_, index)| index);
            self.tell(Ok((number, share.collect())))?;
            while self.pause(CLASSIC_HEARTBEAT_INTERVAL) {
                match member.heartbeat() {
                    Err(error) if error.calls_for_joining() => break,
                    outcome => outcome?,
                }
            }
            self.tell(Ok((number, BTreeSet::new())))?;
        }
        Ok(member.leave()?)
    }

    fn consumer_member(&self, client: Client, number: usize) -> Result<()> {
        let mut member = ConsumerMember::new(client, &self.id, &self.topic);
        member.connect()?;
        self.await_start(number)?;
        let mut wait = Duration::ZERO;
        while self.pause(wait) {
            let before = member.owned().clone();
            wait = member.heartbeat()?;
            if *member.owned() != before {
                self.tell(Ok((number, member.owned().clone())))?;
            }
        }
        Ok(member.leave()?)
    }
}

/// Who owns what. A member reports giving a partition up before it tells the broker.
struct Owners {
    shares: Vec<BTreeSet<i32>>,
    unowned: BTreeSet<i32>,
    partitions: usize,
}

impl Owners {
    fn new(members: usize, partitions: usize) -> Self {
        Self {
            shares: vec![BTreeSet::new(); members],
            unowned: (0..partitions as i32).collect(),
            partitions,
        }
    }

    fn replace(&mut self, member: usize, share: BTreeSet<i32>) -> Result<()> {
        self.unowned.extend(&self.shares[member]);
        for index in &share {
            ensure!(
                self.unowned.remove(index),
                "a member was given partition {index}, which is not free"
            );
        }
        self.shares[member] = share;
        Ok(())
    }

    fn is_settled(&self) -> bool {
        let members = self.shares.len();
        let even = self.partitions / members..=self.partitions.div_ceil(members);
        self.unowned.is_empty() && self.shares.iter().all(|one| even.contains(&one.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_settles_with_even_shares_and_never_has_two_owners() {
        let mut owners = Owners::new(2, 3);
        for (member, share, is_settled) in [
            (0, &[0, 1, 2][..], false),
            (0, &[0], false),
            (1, &[1], false),
            (1, &[1, 2], true),
        ] {
            let share = share.iter().copied().collect();
            owners.replace(member, share).unwrap();
            assert_eq!(owners.is_settled(), is_settled);
        }
        assert!(owners.replace(0, [0, 1].into()).is_err());
    }
}
