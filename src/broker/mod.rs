//! Puts the broker together, starts it and stops it, on the control thread. Only `process` calls
//! the operating system itself; the rest goes through `Io`.

mod admission;
mod dirs;
mod handshakes;
mod host;
mod listener;
mod marker;
mod placement;
mod process;
mod recover;
mod replicas;
mod shards;
mod trash;

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, ensure};

use crate::admin;
use crate::api::{Logins, Node};
use crate::cluster::{Cluster, ClusterHandle, Host, Identity, Running};
use crate::config::Config;
use crate::io::{Io, Mailboxes};
use crate::metadata::{BrokerEpoch, ClusterId};
use crate::replication;
use crate::shard::Shard;
use crate::store::Store;
pub use dirs::Dirs;
use dirs::Health;
use host::ShardHost;
pub use listener::Listener;
pub use marker::FILE as CLEAN_SHUTDOWN_FILE;
use marker::Marker;
pub use process::serve;
use shards::Shards;

/// What a broker is made from.
pub struct Parts {
    /// Of the control thread.
    pub io: Io,
    /// Of shards that have joined the mesh, and have nothing else yet.
    pub mailboxes: Mailboxes,
    /// Told when the broker serves.
    pub stage: Arc<admin::Stage>,
    pub config: Arc<Config>,
    pub store: Rc<dyn Store>,
    pub dirs: Dirs,
    /// The cluster that the directories belong to, unless they are all blank.
    pub stamped: Option<ClusterId>,
    /// Binds them to the cluster. Called once it has accepted them, before any data is touched.
    pub stamp: Box<dyn FnOnce(ClusterId) -> anyhow::Result<()>>,
    /// One for each of `config.listeners`.
    pub clients: Vec<Listener>,
    /// `None` on a single node.
    pub replication: Option<Listener>,
    /// Over all shards.
    pub open_files_max: usize,
    pub connections_max: usize,
}

pub struct Broker {
    host: ShardHost,
    running: Running,
    /// Of the stop before this start.
    clean_epoch: Option<BrokerEpoch>,
}

impl Broker {
    /// A member of a cluster serves from here on, but leads nothing until the controller has
    /// registered it.
    pub async fn start(parts: Parts) -> anyhow::Result<Broker> {
        let (io, config) = (parts.io, parts.config);
        let keys = parts.replication.as_ref().and_then(|it| it.keys.clone());
        let protection = if keys.is_some() { "with" } else { "without" };
        let cluster =
            Cluster::open(io.clone(), config.clone(), parts.store, parts.stamped, keys).await?;
        let (cluster_id, handle) = (cluster.cluster_id(), cluster.handle());
        let replication = config.cluster.as_ref().zip(parts.replication.as_ref());
        let clients = config.listeners.iter().zip(&parts.clients);
        let advertised = clients.map(|(settings, bound)| {
            (
                settings.name.to_string(),
                settings.advertised_endpoint(bound.address.port()),
            )
        });
        let mut identity = Identity {
            listeners: advertised.collect(),
            replication: replication
                .map(|(settings, bound)| settings.advertised_endpoint(bound.address.port())),
            directories: parts.dirs.ids.clone(),
            clean_epoch: None,
        };
        let logins = Logins::open(&io, &config, cluster.secret()).await?;
        cluster.check_id_is_free(&identity).await?;
        (parts.stamp)(cluster_id)?;

        let health = Health::of(&parts.dirs);
        let shards = Shards::install(parts.mailboxes, &config, &health, parts.open_files_max).await;
        let marker = Marker::take(&io, &parts.dirs.paths).await?;
        let host = ShardHost::new(io, config.clone(), shards.clone(), parts.dirs, health);
        host.configure(cluster.settings()).await;
        let routes = (host.recover(cluster.topics(), cluster.deleted_topics())).await?;
        if let Some(marker) = marker {
            let is_held = |id| host.holds(id);
            identity.clean_epoch = marker.check(shards.log_ends().await, is_held);
        }

        let installed = shards.each(|_| {
            let (handle, credentials) = (handle.clone(), cluster.credentials());
            let (endpoints, dirs) = (identity.listeners.clone(), host.health.paths());
            let logins = logins.clone();
            move |shard| async move {
                Shard::start_timers(&shard);
                logins.install(&shard, &handle);
                if let Some(credentials) = credentials {
                    crate::calls::install(&shard, credentials.clone());
                    replication::install(&shard, credentials);
                }
                (shard.io).spawn(pass_on_proposals(shard.clone(), handle.clone()));
                admin::install(&shard);
                Node::install(shard, handle, cluster_id, endpoints, dirs);
            }
        });
        installed.await;
        host.watch_dirs();
        host.open(cluster.members(), routes).await;

        let clean_epoch = identity.clean_epoch;
        if let Some(endpoint) = &identity.replication {
            tracing::info!("other brokers reach this one at {endpoint}, {protection} TLS");
        }
        let peers = parts.replication.map(|listener| listener.socket);
        let running = cluster.start(host.clone(), identity, peers).await?;
        parts.stage.on_started(shards.mailboxes().clone());
        let addresses = (config.listeners.iter().zip(&parts.clients))
            .map(|(settings, bound)| format!("{} ({})", bound.address, settings.name));
        let addresses = addresses.collect::<Vec<_>>().join(", ");
        let connections_max = parts.connections_max;
        listener::start(
            shards.mailboxes(),
            config.clone(),
            parts.clients,
            connections_max,
        );
        tracing::info!(
            "node {} of cluster {cluster_id} has {} shards, and room for {connections_max} connections",
            config.node_id,
            config.shards.len()
        );
        tracing::info!("listening on {addresses}");
        Ok(Broker {
            host,
            running,
            clean_epoch,
        })
    }

    /// Hands its partitions over, and leaves the segments whole without the journals. The shards
    /// run on until the process ends.
    pub async fn stop(self) -> anyhow::Result<()> {
        // A run that the controller never registered has changed no log.
        let epoch = self.running.stop().await.or(self.clean_epoch);
        self.host.deletions_done().await;
        let shards = &self.host.shards;
        let closing = shards.each(|_| |shard| async move { shard.close_logs().await });
        let unclosed: usize = closing.await.into_iter().sum();
        ensure!(
            unclosed == 0,
            "{unclosed} partitions could not be closed; the next start recovers them from the journals"
        );
        let stopping = shards.each(|_| |shard| async move { shard.storage.stop_journals().await });
        let stopped: Result<(), _> = stopping.await.into_iter().collect();
        stopped.context("cannot empty a journal")?;
        let offline = shards.each(|_| |shard| async move { shard.offline_count() });
        let offline: usize = offline.await.into_iter().sum();
        let mut working = (self.host.dirs.iter()).filter(|dir| !self.host.health.has_failed(dir));
        if offline > 0 {
            tracing::warn!(
                "{offline} partitions are offline, so this stop does not count as clean"
            );
        } else if let Some((epoch, dir)) = epoch.zip(working.next()) {
            let marker = Marker::new(epoch, shards.log_ends().await);
            if let Err(error) = marker.write(&self.host.io, dir).await {
                tracing::warn!("cannot record that this stop was clean: {error}");
            }
        }
        tracing::info!("stopped");
        Ok(())
    }
}

async fn pass_on_proposals(shard: Rc<Shard>, cluster: ClusterHandle) {
    loop {
        cluster.propose_isr(shard.next_isr_proposals().await);
    }
}
