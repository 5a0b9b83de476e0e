//! Measurements of a broker's work other than moving records. Each makes its own topics.

mod commit;
mod compact;
mod create;
mod join;
mod transactions;

use std::slice;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use nix::time::ClockId;
use serde_json::{Value, json};

pub use commit::Commit;
pub use compact::Compact;
pub use join::{Join, Protocol};
pub use transactions::Transactions;

use super::{Boundary, Observer, Target, Totals};
use crate::client::{Client, Metadata, NewTopic};
use crate::records::BatchBuilder;

pub enum Job {
    Commit(Commit),
    Join(Join),
    Create { partitions: i32 },
    Compact(Compact),
    Transactions(Transactions),
}

impl Job {
    /// Returns the figures as a JSON object. docs/bench.md defines each.
    pub fn run(
        &self,
        target: &Target,
        timeout: Duration,
        observer: &mut dyn Observer,
    ) -> Result<Value> {
        observer.progress("connecting", &Totals::default())?;
        target.with_client(timeout, timeout, |client| {
            for name in &target.topics {
                match client.partial_metadata(slice::from_ref(name)) {
                    Ok(_) => bail!("topic {} exists already", name.0),
                    Err(error) if error.code() == Some(ResponseError::UnknownTopicOrPartition) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            let bench = &mut Bench {
                client,
                target,
                timeout,
                observer,
            };
            match self {
                Self::Commit(commit) => commit.run(bench),
                Self::Join(join) => join.run(bench),
                Self::Create { partitions } => create::run(bench, *partitions),
                Self::Compact(compact) => compact.run(bench),
                Self::Transactions(transactions) => transactions.run(bench),
            }
        })
    }
}

/// What every job works with.
struct Bench<'a> {
    client: &'a mut Client,
    target: &'a Target,
    timeout: Duration,
    observer: &'a mut dyn Observer,
}

/// When the measured window began, by the wall clock and by this process's CPU time.
struct Window {
    start: Instant,
    cpu: Duration,
}

impl Bench<'_> {
    /// Fails if the run was interrupted.
    fn progress(&mut self, phase: &'static str) -> Result<()> {
        self.observer.progress(phase, &Totals::default())
    }

    fn create_topics(&mut self, partitions: i32, configs: &[(&str, String)]) -> Result<Metadata> {
        self.progress("creating topics")?;
        let owned = |(key, value): &(&str, String)| ((*key).to_owned(), value.clone());
        let new = NewTopic {
            partitions,
            replication_factor: None,
            configs: configs.iter().map(owned).collect(),
        };
        let names = &self.target.topics;
        self.client.create_topics(names, &new)?;
        Ok(self.client.retry(|client| client.metadata(names))?)
    }

    fn start(&mut self) -> Result<Window> {
        self.observer.window(Boundary::Start, &Totals::default())?;
        Ok(Window {
            start: Instant::now(),
            cpu: cpu()?,
        })
    }

    /// Returns the figures that every job has.
    fn end(&mut self, window: Window, mode: &str) -> Result<Value> {
        let figures = json!({
            "mode": mode,
            "seconds": window.start.elapsed().as_secs_f64(),
            "generator_cpu_seconds": (cpu()? - window.cpu).as_secs_f64(),
        });
        self.observer.window(Boundary::End, &Totals::default())?;
        Ok(figures)
    }
}

fn cpu() -> Result<Duration> {
    Ok(ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?.into())
}

/// Ends the builder's batch, and returns it as a Produce request holds it.
fn encoded(builder: &mut BatchBuilder) -> Bytes {
    let (header, body) = builder.finish().into_parts();
    [&header.as_bytes()[..], &body].concat().into()
}
