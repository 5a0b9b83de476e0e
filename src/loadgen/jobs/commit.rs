//! Groups of one member, each committing as soon as its last commit is answered.

use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use serde_json::Value;

use super::Bench;
use crate::client::Committer;
use crate::loadgen::layout::Layout;
use crate::loadgen::{Consuming, members};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub struct Commit {
    pub groups: usize,
    pub partitions: i32,
    pub warmup: Duration,
    pub duration: Duration,
}

impl Commit {
    pub(super) fn run(&self, bench: &mut Bench) -> Result<Value> {
        let layout = Layout::new(bench.create_topics(self.partitions, &[])?.topics);
        bench.progress("joining groups")?;
        let consuming = Consuming {
            groups: self.groups,
            consumers_per_group: 1,
        };
        let mut members = members::join(bench.client, &layout, consuming, bench.timeout)?;
        let committers = members.iter_mut().map(|one| one.member.committer());
        let mut load = Committing::start(committers.collect::<Result<_, _>>()?)?;

        load.keep_up(bench, self.warmup)?;
        let window = bench.start()?;
        let commits = load.keep_up(bench, self.duration)?;
        let rate = commits as f64 / window.start.elapsed().as_secs_f64();
        let mut figures = bench.end(window, "commit")?;

        bench.progress("reading back")?;
        for (mut membership, (mut committer, last)) in members.into_iter().zip(load.groups) {
            committer.receive()?;
            drop(committer);
            let found: Vec<_> = membership.member.committed()?.into_values().collect();
            ensure!(
                found == vec![last; layout.partitions()],
                "a group committed offset {last} of each partition, and read back {found:?}"
            );
            membership.leave()?;
        }
        figures["commits"] = commits.into();
        figures["commits_per_second"] = rate.into();
        figures["checked_offsets"] = (self.groups * layout.partitions()).into();
        Ok(figures)
    }
}

/// Every group always has one commit under way. So its socket can stay blocking: a read after a
/// spurious event only waits for that answer.
struct Committing {
    poll: Poll,
    /// Each with the last offset that it sent.
    groups: Vec<(Committer, i64)>,
}

impl Committing {
    fn start(committers: Vec<Committer>) -> Result<Self> {
        let poll = Poll::new()?;
        let mut groups = Vec::new();
        for mut committer in committers {
            let (socket, token) = (committer.as_raw_fd(), Token(groups.len()));
            poll.registry()
                .register(&mut SourceFd(&socket), token, Interest::READABLE)?;
            committer.send(0)?;
            groups.push((committer, 0));
        }
        Ok(Self { poll, groups })
    }

    /// Returns how many commits were acknowledged.
    fn keep_up(&mut self, bench: &mut Bench, duration: Duration) -> Result<u64> {
        let mut events = Events::with_capacity(self.groups.len());
        let start = Instant::now();
        let (mut commits, mut answered_at, mut reported_at) = (0, start, start);
        while start.elapsed() < duration {
            match self.poll.poll(&mut events, Some(PROGRESS_INTERVAL)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            let now = Instant::now();
            for event in &events {
                let (committer, offset) = &mut self.groups[event.token().0];
                committer.receive()?;
                *offset += 1;
                committer.send(*offset)?;
                commits += 1;
                answered_at = now;
            }
            let timeout = bench.timeout;
            ensure!(
                now - answered_at < timeout,
                "no commit was answered in {timeout:?}"
            );
            if now - reported_at >= PROGRESS_INTERVAL {
                bench.progress("committing")?;
                reported_at = now;
            }
        }
        Ok(commits)
    }
}
