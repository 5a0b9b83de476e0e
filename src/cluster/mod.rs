//! The control thread. It takes commands from the shards, has the controller decide them, stores
//! the records, tells the shards what changed, and only then replies.

mod backlog;
mod handle;
mod host;
mod ledger;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use crossbeam::channel::{self, Receiver};
use futures::channel::oneshot;

use crate::config::Config;
use crate::controller::{Controller, Record};
use crate::datadir::DataDirs;
use crate::metadata::{ClusterId, Topic, TopicChange, TopicId};
use crate::store::{EmbeddedStore, Store};
pub use backlog::BACKLOG_BYTES_MAX;
use handle::Command;
pub use handle::{COMMANDS_QUEUED_MAX, ClusterError, ClusterHandle};
use ledger::Ledger;
pub use host::{Host, Identity, Update};
pub use ledger::LedgerError;

/// The broker, as the control thread sees it.
pub trait Host: Send + 'static {
    /// Returns once every shard has applied `changes`, and deleted logs are gone from their
    /// directories. Deletions come first, since a creation may reuse a name.
    fn apply(&mut self, changes: Vec<TopicChange>);
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use the metadata store {}: {error}", path.display())]
pub struct OpenError {
    pub path: PathBuf,
    pub error: LedgerError,
}

pub struct Cluster {
    controller: Controller,
    ledger: Ledger,
    /// The topics that the host has been given.
    published: BTreeMap<TopicId, Arc<Topic>>,
    /// Set from a failed commit until the image is read back: meanwhile it may hold records that
    /// the store does not.
    stale: bool,
    /// Whether the last commit failed, so that an outage is logged once.
    failing: bool,
}

impl Cluster {
    pub fn open(config: Arc<Config>, dirs: &DataDirs) -> Result<Cluster, OpenError> {
        let path = dirs.metadata_path();
        EmbeddedStore::open(path)
            .map_err(LedgerError::from)
            .and_then(|store| Self::over(Box::new(store), config, dirs.cluster_id()))
            .map_err(|error| OpenError {
                path: path.to_owned(),
                error,
            })
    }

    fn over(
        store: Box<dyn Store>,
        config: Arc<Config>,
        id: ClusterId,
    ) -> Result<Cluster, LedgerError> {
        let node_id = config.node_id;
        let mut cluster = Cluster {
            controller: Controller::new(config, vec![node_id]),
            ledger: Ledger::new(store, id),
            published: BTreeMap::new(),
            stale: false,
            failing: false,
        };
        cluster.controller.image = cluster.ledger.load()?;
        let records = cluster.controller.on_broker_restart(node_id);
        cluster.apply(&records);
        // A node with a full disk must start, or retention could never free it. It then leads in
        // the stored epochs, in which no one else has led.
        if cluster.commit(&records).is_err() {
            cluster.reload()?;
        }
        let topics = cluster.controller.image.topics();
        cluster.published = topics.map(|topic| (topic.id, topic.clone())).collect();
        Ok(cluster)
    }

    pub fn topics(&self) -> Vec<Arc<Topic>> {
        self.published.values().cloned().collect()
    }

    /// Deleted topics whose data may still be on disk.
    pub fn deleted_topics(&self) -> Vec<TopicId> {
        self.controller.image.deleted().collect()
    }

    /// The host must already serve `topics()`, and have removed the data of `deleted_topics()`.
    pub fn start(self, host: impl Host) -> ClusterHandle {
        let (commands, command_queue) = channel::bounded(COMMANDS_QUEUED_MAX);
        let (stops, stop_queue) = channel::unbounded();
        let default_partitions = self.controller.config.num_partitions;
        thread::Builder::new()
            .name("control".into())
            .spawn(move || drop(self.run(host, command_queue, &stop_queue)))
            .expect("cannot start the control thread");
        ClusterHandle {
            commands,
            stops,
            backlog: Default::default(),
            default_partitions,
        }
    }

    /// Returns the request to stop, which is answered by dropping it after everything else.
    fn run(
        mut self,
        mut host: impl Host,
        commands: Receiver<Command>,
        stops: &Receiver<oneshot::Sender<()>>,
    ) -> Option<oneshot::Sender<()>> {
        loop {
            self.forget_deleted();
            channel::select_biased! {
                recv(stops) -> stop => return stop.ok(),
                recv(commands) -> first => {
                    let mut batch = vec![first.ok()?];
                    batch.extend(commands.try_iter().take(COMMANDS_QUEUED_MAX));
                    self.run_batch(batch, &mut host);
                }
            }
        }
    }

    /// Commands that queued up during one commit share the next.
    fn run_batch(&mut self, batch: Vec<Command>, host: &mut impl Host) {
        let recovered = self.recover(host);
        let mut records = Vec::new();
        let mut answers = Vec::new();
        for command in batch {
            let (decided, answer) = command(&self.controller);
            // Applied ahead of the commit, so that the next command sees them.
            self.apply(&decided);
            records.extend(decided);
            answers.push(answer);
        }
        let stored = recovered.and_then(|()| self.commit(&records));
        if stored.is_ok() {
            self.publish(records.iter().filter_map(topic_of).collect(), host);
        } else {
            // Part of the batch may be stored. If this fails too, the next batch tries again.
            let _ = self.recover(host);
        }
        for answer in answers {
            answer(stored.clone());
        }
    }

    /// Unless the image is stale, the host has carried out every deletion in it.
    fn forget_deleted(&mut self) {
        let records = self.controller.forget_deleted();
        if !self.stale && !records.is_empty() {
            self.apply(&records);
            // On failure the marks stay in the store, and come back with the image.
            let _ = self.commit(&records);
        }
    }

    fn apply(&mut self, records: &[Record]) {
        for record in records {
            self.controller.image.apply(record);
        }
    }

    fn commit(&mut self, records: &[Record]) -> Result<(), ClusterError> {
        let result = self.ledger.commit(records);
        self.stale = result.is_err();
        match &result {
            Err(error) if !self.failing => {
                tracing::error!(
                    "cannot write to the metadata store; topic changes and new producers fail until it can: {error}"
                );
                self.failing = true;
            }
            Ok(()) if self.failing && !records.is_empty() => {
                tracing::info!("the metadata store can be written again");
                self.failing = false;
            }
            _ => {}
        }
        result.map_err(|error| ClusterError::Store(error.to_string()))
    }

    fn reload(&mut self) -> Result<(), LedgerError> {
        self.controller.image = self.ledger.load()?;
        self.stale = false;
        Ok(())
    }

    /// After a failed commit only the store knows what took effect. Brings the image and the host
    /// into line with it.
    fn recover(&mut self, host: &mut impl Host) -> Result<(), ClusterError> {
        if self.stale {
            self.reload()
                .map_err(|error| ClusterError::Store(error.to_string()))?;
            let stored = self.controller.image.topics().map(|topic| topic.id);
            self.publish(stored.chain(self.published.keys().copied()).collect(), host);
        }
        Ok(())
    }

    /// Tells the host of each of these topics that has come or gone.
    fn publish(&mut self, ids: BTreeSet<TopicId>, host: &mut impl Host) {
        let mut changes = Vec::new();
        let mut created = Vec::new();
        for id in ids {
            match self.controller.image.topic(id) {
                None => changes.extend(self.published.remove(&id).map(TopicChange::Deleted)),
                Some(topic) if !self.published.contains_key(&id) => {
                    self.published.insert(id, topic.clone());
                    created.push(TopicChange::Created(topic.clone()));
                }
                Some(_) => {}
            }
        }
        changes.append(&mut created);
        if !changes.is_empty() {
            host.apply(changes);
        }
    }
}

fn topic_of(record: &Record) -> Option<TopicId> {
    match record {
        Record::Topic(topic) => Some(topic.id),
        Record::TopicDeleted(id) => Some(*id),
        Record::TopicForgotten(_) | Record::ProducerIds { .. } => None,
    }
}
