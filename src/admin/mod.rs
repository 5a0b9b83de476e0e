//! The HTTP side of a broker: `/ready`, `/metrics` and the console.
//!
//! It has a thread of its own, which asks the shards for copies of what they know, a little in each
//! turn, and does all the adding up and formatting itself.

mod console;
mod exposition;
mod extents;
mod failure;
mod lag;
mod lane;
mod login;
mod routes;
mod scrape;
mod server;
mod site;
mod view;
mod vitals;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use anyhow::Context;

use crate::api::{Node, Relayed};
use crate::calls;
use crate::config::{Config, Endpoint};
use crate::io::{Mailboxes, ShardId};
use crate::shard::Shard;
use crate::tls::Keys;

/// How the broker tells the thread where it stands.
#[derive(Default)]
pub struct Stage {
    shards: OnceLock<Mailboxes>,
    is_stopping: AtomicBool,
}

impl Stage {
    pub fn on_started(&self, shards: Mailboxes) {
        self.shards.get_or_init(|| shards);
    }

    pub fn on_stopping(&self) {
        self.is_stopping.store(true, SeqCst);
    }
}

/// Lets a shard answer the questions of this broker's thread, and of other brokers'.
pub fn install(shard: &Rc<Shard>) {
    shard.mesh.provide(Rc::new(extents::Timestamps::default()));
    calls::register::<extents::Inspect>(shard);
    calls::register::<vitals::AskVitals>(shard);
    calls::register::<Relayed>(shard);
}

/// Serves `admin.listener` until the process ends. `keys` are those of each Kafka listener.
pub fn start(config: &Arc<Config>, keys: &[Option<Arc<Keys>>]) -> anyhow::Result<Arc<Stage>> {
    let stage = Arc::new(Stage::default());
    let Some(endpoint) = &config.admin.listener else {
        return Ok(stage);
    };
    let (listener, address) = bind(endpoint, config.admin.is_default)
        .with_context(|| format!("cannot listen on {endpoint} (admin.listener)"))?;
    let https = login::tls_listener(config).and_then(|place| {
        let (keys, tls) = (keys[place].clone()?, config.listeners[place].tls.as_ref()?);
        let name_rules = tls.name_rules.clone();
        Some(Arc::new(server::Https { keys, name_rules }))
    });
    let scheme = if https.is_some() { "https" } else { "http" };
    server::start(listener, config.clone(), https, stage.clone())
        .context("cannot start the thread for admin.listener")?;
    tracing::info!("the console and /metrics are at {scheme}://{address}");
    Ok(stage)
}

fn bind(endpoint: &Endpoint, is_default: bool) -> io::Result<(TcpListener, SocketAddr)> {
    let listener = match TcpListener::bind((endpoint.host.as_str(), endpoint.port)) {
        // Not the next port, which may be one that another broker has been told to use.
        Err(error) if is_default && error.kind() == io::ErrorKind::AddrInUse => {
            tracing::warn!("{endpoint} is taken; set admin.listener to get a port that stays");
            TcpListener::bind((endpoint.host.as_str(), 0))?
        }
        bound => bound?,
    };
    let address = listener.local_addr()?;
    Ok((listener, address))
}

/// The shards of a broker that has started.
#[derive(Clone)]
struct Shards(Mailboxes);

impl Shards {
    /// For what any shard can answer.
    async fn on_any<F, T>(&self, task: F) -> T::Output
    where
        F: FnOnce(Rc<Node>) -> T + Send + 'static,
        T: Future<Output: Send> + 'static,
    {
        self.0.run(ShardId(0), |mesh| task(mesh.service())).await
    }

    async fn on_each<F, T>(&self, task: F) -> Vec<T::Output>
    where
        F: FnOnce(Rc<Node>) -> T + Copy + Send + 'static,
        T: Future<Output: Send> + 'static,
    {
        let run = |id| self.0.run(id, move |mesh| task(mesh.service()));
        futures::future::join_all(self.0.shards().map(run)).await
    }
}
