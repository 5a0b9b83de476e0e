//! Puts the broker together, starts it and stops it. This runs on the main thread and the control
//! thread, which may block.

mod host;
mod listener;
mod placement;
mod recover;
mod trash;

use std::sync::Arc;

use anyhow::{Context, ensure};
use futures::executor::block_on;
use futures::future::join_all;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::api::Node;
use crate::cluster::{Cluster, ClusterHandle};
use crate::config::Config;
use crate::datadir::DataDirs;
use crate::io::{Mailboxes, ShardId};
use crate::log::{Storage, StorageConfig};
use crate::runtime;
use crate::shard::Shard;
use host::ShardHost;
use listener::Listener;

/// Shares of the process's file descriptors. The rest is for files that are open briefly.
const FILES_PERCENT: usize = 58;
const CONNECTIONS_PERCENT: usize = 35;

pub struct Broker {
    shards: Shards,
    cluster: ClusterHandle,
    _locks: DataDirs,
}

impl Broker {
    pub fn start(config: Config) -> anyhow::Result<Broker> {
        let config = Arc::new(config);
        let descriptors =
            raise_descriptor_limit().context("cannot raise the limit on open files")?;
        // Whatever else can refuse the start comes before the data is touched.
        let listener = Listener::bind(&config)?;
        let shards = Shards::start(&config, descriptors * FILES_PERCENT / 100)?;
        let dirs = DataDirs::open(&config.data_dirs(), config.node_id)?;
        let cluster = Cluster::open(config.clone(), &dirs)?;

        let mut host = ShardHost::new(config.clone(), shards.clone(), &dirs)?;
        host.recover(cluster.topics(), &cluster.deleted_topics())?;
        let cluster = cluster.start(host);

        let (address, cluster_id) = (listener.address(), dirs.cluster_id());
        shards.each(|_| {
            let (cluster, endpoint) = (cluster.clone(), config.advertised_endpoint(address.port()));
            move |shard| async move {
                Shard::start_timers(&shard);
                Node::install(shard, cluster, cluster_id, endpoint);
            }
        });
        let connections_max = config
            .max_connections
            .min(descriptors * CONNECTIONS_PERCENT / 100);
        listener.start(&shards.0, connections_max);
        tracing::info!(
            "node {} of cluster {cluster_id} has {} shards, and room for {connections_max} connections",
            config.node_id,
            config.shards.len()
        );
        tracing::info!("listening on {address}");
        Ok(Broker {
            shards,
            cluster,
            _locks: dirs,
        })
    }

    /// Leaves the segments whole without the journals. The shards run on until the process ends.
    pub fn stop(self) -> anyhow::Result<()> {
        block_on(self.cluster.stop());
        let unclosed: usize = self
            .shards
            .each(|_| |shard| async move { shard.close_logs().await })
            .into_iter()
            .sum();
        ensure!(
            unclosed == 0,
            "{unclosed} partitions could not be closed; the next start recovers them from the journals"
        );
        let stopped = self
            .shards
            .each(|_| |shard| async move { shard.storage.stop_journal().await });
        stopped
            .into_iter()
            .collect::<Result<(), _>>()
            .context("cannot empty a journal")?;
        tracing::info!("stopped");
        Ok(())
    }
}

fn raise_descriptor_limit() -> nix::Result<usize> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    Ok(hard.min(u32::MAX.into()) as usize)
}

/// The shards, as a thread that is not one of them reaches them.
#[derive(Clone)]
struct Shards(Mailboxes);

impl Shards {
    fn start(config: &Arc<Config>, open_files_max: usize) -> anyhow::Result<Shards> {
        let mailboxes = runtime::start(&config.shards)?;
        let shard_count = config.shards.len();
        for id in mailboxes.shards() {
            let config = config.clone();
            block_on(mailboxes.run(id, move |mesh| async move {
                let storage = StorageConfig {
                    open_files_max: open_files_max / shard_count,
                    disk_reserve_bytes: config.disk_reserve_bytes,
                    shard_count,
                };
                Shard::install(&mesh, config, Storage::new(mesh.io().clone(), storage));
            }));
        }
        Ok(Shards(mailboxes))
    }

    fn count(&self) -> usize {
        self.0.shards().count()
    }

    /// Runs on every shard, all at once, the task that `make` gives for it. Waits for the results.
    fn each<F, T>(&self, mut make: impl FnMut(ShardId) -> F) -> Vec<T::Output>
    where
        F: FnOnce(std::rc::Rc<Shard>) -> T + Send + 'static,
        T: Future<Output: Send> + 'static,
    {
        block_on(join_all(self.0.shards().map(|id| {
            let task = make(id);
            self.0.run(id, move |mesh| task(mesh.service()))
        })))
    }
}
