//! The load generator behind `tailrace bench`. It knows a broker only through the Kafka protocol,
//! and a run either passes every check or gives no figures.

mod accumulator;
mod batches;
mod checker;
mod conductor;
mod consumer;
mod crew;
pub mod jobs;
mod latency;
mod layout;
mod ledger;
mod lines;
mod link;
mod members;
mod pacer;
mod payload;
mod plan;
mod producer;
mod report;
mod request;
mod routes;
mod run;
mod session;
mod streams;
mod wire;
mod worker;

use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;

pub use latency::Percentiles;
pub use payload::Payload;
pub use plan::{Acks, Consuming, Load, Plan, Producing, STREAMS_MAX, Shape, Target};
pub use report::{Boundary, Observer, Report, Totals};

use crate::client::{Client, Edge, RETRY_BACKOFF};
use crew::Crew;
use layout::Layout;
use members::{Membership, Share};
use routes::Table;
use run::Logs;

const CLEANUP_TIMEOUT: Duration = Duration::from_secs(2);

pub fn run(plan: &Plan, observer: &mut dyn Observer) -> Result<Report> {
    observer.progress("connecting", &Totals::default())?;
    let load = &plan.load;
    plan.target
        .with_client(load.timeout, load.request_timeout(), |client| {
            measure(client, plan, observer)
        })
}

impl Target {
    /// Connects for `work`, and afterwards deletes the topics if they are temporary.
    fn with_client<T>(
        &self,
        timeout: Duration,
        request_timeout: Duration,
        work: impl FnOnce(&mut Client) -> Result<T>,
    ) -> Result<T> {
        let mut client = Client::connect(
            self.connector.clone(),
            &self.bootstrap,
            timeout,
            request_timeout,
        )
        .context("cannot connect")?;
        let outcome = work(&mut client);
        if !self.delete_topics {
            return outcome;
        }
        // After a failure the broker may be gone, so do not wait long for it.
        if outcome.is_err() {
            client = client.with_timeout(CLEANUP_TIMEOUT);
        }
        let deleted = client.delete_topics(&self.topics);
        outcome.and_then(|value| Ok(deleted.map(|()| value)?))
    }
}

fn measure(client: &mut Client, plan: &Plan, observer: &mut dyn Observer) -> Result<Report> {
    let load = &plan.load;
    let logs = if let Some(producing) = &load.producing {
        observer.progress("creating topics", &Totals::default())?;
        client.create_topics(&plan.target.topics, &producing.new_topic)?;
        let mut logs = find_logs(client, plan, Edge::Latest)?;
        logs.ends.fill(i64::MAX);
        logs
    } else {
        // A topic that is missing now will not appear, so this is not retried.
        client.metadata(&plan.target.topics)?;
        let logs = find_logs(client, plan, Edge::Earliest)?;
        ensure!(logs.starts != logs.ends, "there are no records to read");
        logs
    };
    let (clients, partitions) = (
        load.producers().max(load.groups()),
        logs.layout.partitions(),
    );
    ensure!(
        clients * partitions <= STREAMS_MAX,
        "{clients} producers or groups times {partitions} partitions is more than {STREAMS_MAX}"
    );

    let mut crew = Crew::new(client, load, &logs)?;
    let mut members = Vec::new();
    if let Some(consuming) = load.consuming {
        observer.progress("joining groups", &Totals::default())?;
        members = members::join(client, &logs.layout, consuming, load.timeout)?;
        members
            .iter()
            .try_for_each(|member| crew.add_consumer(&member.share))?;
    }
    let (mut report, sent) = crew.run(&mut members, observer)?;
    members.into_iter().try_for_each(Membership::leave)?;
    if load.producing.is_some() {
        check_growth(client, plan, &logs, &sent)?;
    }
    if load.consuming.is_none() {
        report.checked_records = read_back(client, plan, &logs, observer)?;
    }
    Ok(report)
}

/// The run's logs, from `edge` to their present ends.
fn find_logs(client: &mut Client, plan: &Plan, edge: Edge) -> Result<Logs> {
    let (metadata, starts) = client.list_offsets(&plan.target.topics, edge)?;
    let (_, ends) = client.list_offsets(&plan.target.topics, Edge::Latest)?;
    let (starts, ends) = (starts.concat(), ends.concat());
    ensure!(
        starts.len() == ends.len() && starts.iter().zip(&ends).all(|(s, e)| (0..=*e).contains(s)),
        "the broker lists offsets that contradict each other"
    );
    Ok(Logs {
        table: Table::new(&metadata),
        layout: Layout::new(metadata.topics),
        starts,
        ends,
    })
}

/// Checks that each log grew by exactly what was sent to it. Unless acks=all, that can take a while.
fn check_growth(client: &mut Client, plan: &Plan, logs: &Logs, sent: &[u64]) -> Result<()> {
    let deadline = Instant::now() + plan.load.timeout;
    loop {
        let ends = client
            .list_offsets(&plan.target.topics, Edge::Latest)?
            .1
            .concat();
        let grown = ends
            .iter()
            .zip(&logs.starts)
            .map(|(end, start)| end - start);
        let mut pairs = grown.zip(sent.iter().map(|sent| *sent as i64)).enumerate();
        let Some((partition, (grown, sent))) = pairs.find(|(_, (grown, sent))| grown != sent)
        else {
            return Ok(());
        };
        ensure!(
            grown < sent && Instant::now() < deadline,
            "{} was sent {sent} records and grew by {grown}",
            logs.layout.describe(partition)
        );
        thread::sleep(RETRY_BACKOFF);
    }
}

/// Reads and checks what the broker retains of a run's records. Returns their number.
fn read_back(
    client: &mut Client,
    plan: &Plan,
    written: &Logs,
    observer: &mut dyn Observer,
) -> Result<u64> {
    let load = Load {
        producing: None,
        consuming: Some(Consuming {
            groups: 1,
            consumers_per_group: 1,
        }),
        rate: None,
        warmup: Duration::ZERO,
        duration: None,
        records: None,
        threads: 1,
        timeout: plan.load.timeout,
        retry: plan.load.retry,
    };
    let mut overtaken = None;
    loop {
        let mut logs = find_logs(client, plan, Edge::Earliest)?;
        for ((start, first), end) in logs.starts.iter_mut().zip(&written.starts).zip(&logs.ends) {
            *start = (*start).max(*first).min(*end);
        }
        // Only retention excuses a missing offset, and that moves a log's start.
        if let Some((error, starts)) = overtaken.take()
            && starts == logs.starts
        {
            return Err(error);
        }
        let mut crew = Crew::new(client, &load, &logs)?;
        crew.add_consumer(&Share {
            group: 0,
            partitions: (0..logs.starts.len()).collect(),
        })?;
        match crew.run(&mut [], &mut ReadingBack(observer)) {
            Err(error) if error.downcast_ref() == Some(&ResponseError::OffsetOutOfRange) => {
                overtaken = Some((error, logs.starts));
            }
            outcome => return Ok(outcome?.0.checked_records),
        }
    }
}

/// Passes on progress, and hides that reading back has a window of its own.
struct ReadingBack<'a>(&'a mut dyn Observer);

impl Observer for ReadingBack<'_> {
    fn progress(&mut self, _: &'static str, totals: &Totals) -> Result<()> {
        self.0.progress("reading back", totals)
    }

    fn window(&mut self, _: Boundary, _: &Totals) -> Result<()> {
        Ok(())
    }

    fn wants_end(&self) -> bool {
        false
    }
}

/// Waits for a thread, and passes on its panic.
fn finish<T>(thread: ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
