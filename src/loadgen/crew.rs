//! Connects a run's producers and consumers, deals them out to threads and runs those.

use std::thread;

use anyhow::{Context, Result};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};

use super::batches::Batches;
use super::checker::Identity;
use super::conductor::Conductor;
use super::consumer::Consumer;
use super::latency::Latencies;
use super::lines::Lines;
use super::members::{Membership, Share};
use super::pacer::Pacer;
use super::plan::{Acks, Load, Producing};
use super::producer::Producer;
use super::report::{Observer, Report};
use super::routes::scout;
use super::run::{Logs, Run};
use super::streams::Streams;
use super::worker::Worker;
use crate::client::Client;

pub struct Crew<'a> {
    load: &'a Load,
    logs: &'a Logs,
    workers: Vec<Worker<'a>>,
    /// Producers and consumers go to the workers in turn, each with all its connections.
    clients: usize,
    /// With retries, it looks for new leaders.
    scout: Option<Client>,
    identities: Vec<Identity>,
}

impl<'a> Crew<'a> {
    /// Connects the producers, if the load has any.
    pub fn new(client: &mut Client, load: &'a Load, logs: &'a Logs) -> Result<Self> {
        let workers = (0..load.threads)
            .map(|_| Worker::new(client.connector(), &logs.table))
            .collect::<Result<_>>()?;
        let mut crew = Self {
            load,
            logs,
            workers,
            clients: 0,
            scout: load.retry.then(|| client.sibling()),
            identities: Vec::new(),
        };
        if let Some(producing) = &load.producing {
            crew.add_producers(client, producing)?;
        }
        Ok(crew)
    }

    fn add_producers(&mut self, client: &mut Client, producing: &'a Producing) -> Result<()> {
        let (load, logs) = (self.load, self.logs);
        let batches = Batches::new(producing.shape, &logs.layout);
        for number in 0..producing.producers {
            // With no producer id a broker ignores the epoch, which can then name the sender.
            let identity = match producing.acks {
                Acks::All => client.init_producer()?,
                Acks::None | Acks::Leader => (-1, number as i16),
            };
            self.identities.push(identity);
            let worker = self.next_worker();
            let network = &worker.network;
            let lines = Lines::open::<ProduceRequest>(
                worker.clients(),
                network,
                0..logs.layout.partitions(),
                load.timeout,
            )?;
            let streams = Streams::new(logs.layout.partitions(), load.retry);
            let mut producer = Producer::new(
                producing,
                number,
                identity,
                lines,
                streams,
                batches.full_records,
            );
            producer.reroute(network);
            worker.producers.push(producer);
        }
        let all = self.clients as u64;
        for (first, worker) in (0..all).zip(&mut self.workers) {
            let mine = (first..all).step_by(load.threads).collect();
            worker.pacer = load.rate.map(|rate| Pacer::new(rate, mine, all));
            worker.batches = Some(batches.sibling());
        }
        Ok(())
    }

    pub fn add_consumer(&mut self, share: &Share) -> Result<()> {
        let timeout = self.load.timeout;
        let worker = self.next_worker();
        let (network, partitions) = (&worker.network, share.partitions.iter().copied());
        let lines = Lines::open::<FetchRequest>(worker.clients(), network, partitions, timeout)?;
        let mut consumer = Consumer::new(share, lines);
        consumer.reroute(network);
        worker.consumers.push(consumer);
        Ok(())
    }

    fn next_worker(&mut self) -> &mut Worker<'a> {
        self.clients += 1;
        &mut self.workers[(self.clients - 1) % self.load.threads]
    }

    /// Runs the load. Also returns the number of records sent to each partition.
    pub fn run(
        mut self,
        members: &mut [Membership],
        observer: &mut dyn Observer,
    ) -> Result<(Report, Vec<u64>)> {
        let run = &Run::new(self.load, self.logs, &self.identities, self.workers.len());
        let conductor = Conductor::new(run, observer)?;
        let window = thread::scope(|scope| {
            let stop = |_: &anyhow::Error| run.stop();
            let mut threads = Vec::new();
            for worker in &mut self.workers {
                threads.push(scope.spawn(move || worker.work(run).inspect_err(stop)));
            }
            for member in members.iter_mut() {
                threads.push(scope.spawn(move || member.keep_up(run).inspect_err(stop)));
            }
            if let Some(client) = &self.scout {
                threads.push(scope.spawn(move || {
                    scout(run, client);
                    Ok(())
                }));
            }
            let window = conductor.conduct();
            run.stop();
            threads.iter().for_each(|handle| handle.thread().unpark());
            // A thread's error is the cause of the conductor's.
            threads.into_iter().try_for_each(super::finish).and(window)
        })?;
        for member in members {
            member
                .verify_commit(run)
                .context("committing the final offsets")?;
        }

        let mut latencies = Latencies::default();
        let mut sent = vec![0; self.logs.layout.partitions()];
        for worker in &self.workers {
            latencies.merge(&worker.latencies);
            for (partition, records) in worker
                .producers
                .iter()
                .flat_map(|p| p.records_sent().enumerate())
            {
                sent[partition] += records;
            }
        }
        Ok((Report::new(run, window, &latencies), sent))
    }
}
