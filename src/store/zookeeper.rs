//! The store of a cluster. Its session lives on a thread of its own, so that nothing the broker
//! does can delay a ping.

use std::pin::pin;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use async_io::Timer;
use futures::channel::oneshot;
use futures::executor::{LocalPool, LocalSpawner};
use futures::future::{self, Either, LocalBoxFuture, select};
use futures::task::LocalSpawnExt;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use zookeeper_client::{
    Acls, Client, CreateMode, Error, MultiWriteError, OneshotWatcher, SessionState, StateWatcher,
};

use super::zookeeper_access::{self, Access};
use super::{Children, Node, Op, Reply, SessionId, Store, StoreError, Watch};
use crate::config::ClusterConfig;

/// Half of what a server takes from all its clients before it slows them down.
pub(super) const READS_IN_FLIGHT: usize = 500;
const CONNECT_RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Past this, the session is left to expire.
const CLOSE_WAIT: Duration = Duration::from_secs(1);

type Current = Arc<Mutex<Option<Client>>>;

pub struct ZooKeeperStore {
    current: Current,
    /// Of new nodes.
    acls: Acls<'static>,
    /// The thread ends the session when this is closed, and then drops the other end of `stopped`.
    stop: futures::channel::mpsc::UnboundedSender<()>,
    stopped: future::Shared<oneshot::Receiver<()>>,
}

impl ZooKeeperStore {
    /// Blocks until there is a session. With `may_be_new`, a missing chroot is made. Without, it
    /// reads as an empty store and refuses every write.
    pub fn connect(config: &ClusterConfig, may_be_new: bool) -> Result<Self, StoreError> {
        let (stop, mut stops) = futures::channel::mpsc::unbounded();
        let (alive, stopped) = oneshot::channel();
        let (report, first) = mpsc::channel();
        let sessions = Sessions {
            config: config.clone(),
            access: Access::load(config)?,
            current: Current::default(),
        };
        let current = sessions.current.clone();
        let run = move || {
            let mut pool = LocalPool::new();
            let spawner = Spawner(pool.spawner());
            let _scope = spawns_core::enter(&spawner);
            pool.run_until(async {
                let keep = pin!(sessions.keep(may_be_new, report));
                let reload = pin!(sessions.access.follow_certificates());
                select(select(keep, reload), stops.next()).await;
                sessions.end().await;
            });
            drop(alive);
        };
        let thread = std::thread::Builder::new().name("zookeeper".into());
        thread.spawn(run).map_err(failed)?;
        first.recv().map_err(failed)??;
        Ok(ZooKeeperStore {
            current,
            acls: zookeeper_access::acls(config),
            stop,
            stopped: stopped.shared(),
        })
    }

    /// While it is disconnected, the client would queue the call and send it who knows when.
    fn call<T, F>(&self, path: &str, call: impl FnOnce(Client, String) -> F) -> Reply<T>
    where
        T: 'static,
        F: Future<Output = Result<T, StoreError>> + 'static,
    {
        match lock(&self.current).clone() {
            Some(client) if client.state() == SessionState::SyncConnected => {
                call(client, path.to_owned()).boxed_local()
            }
            _ => future::err(failed("there is no connection")).boxed_local(),
        }
    }
}

impl Store for ZooKeeperStore {
    fn session(&self) -> Option<SessionId> {
        let current = lock(&self.current);
        let client = current.as_ref()?;
        (!client.state().is_terminated()).then(|| SessionId(client.session_id().0))
    }

    fn get(&self, path: &str) -> Reply<Option<Node>> {
        self.call(
            path,
            |client, path| async move { get(&client, &path).await },
        )
    }

    fn watch(&self, path: &str) -> Reply<(Option<Node>, Watch)> {
        self.call(path, |client, path| async move {
            // Only this call can watch a node that does not exist. It is sent ahead of the read.
            let watching = client.check_and_watch_stat(&path);
            let node = get(&client, &path).await?;
            let (_, watcher) = watching.await.map_err(failed)?;
            Ok((node, watch(watcher)))
        })
    }

    fn children(&self, path: &str) -> Reply<Children> {
        self.call(path, |client, path| async move {
            let listed = client.list_children(&path).await;
            match listed {
                Err(Error::NoNode) => Ok(Vec::new()),
                names => get_all(&client, &path, names.map_err(failed)?).await,
            }
        })
    }

    fn watch_children(&self, path: &str) -> Reply<(Children, Watch)> {
        self.call(path, |client, path| async move {
            let listed = client.list_and_watch_children(&path).await;
            let (names, watcher) = listed.map_err(|error| verdict(error, &path))?;
            Ok((get_all(&client, &path, names).await?, watch(watcher)))
        })
    }

    fn multi(&self, ops: Vec<Op>) -> Reply<()> {
        let persistent = CreateMode::Persistent.with_acls(self.acls);
        let ephemeral = CreateMode::Ephemeral.with_acls(self.acls);
        self.call("", |client, _| async move {
            let mut writer = client.new_multi_writer();
            for op in &ops {
                let added = match op {
                    Op::Create { path, data } => writer.add_create(path, data, &persistent),
                    Op::CreateEphemeral { path, data } => writer.add_create(path, data, &ephemeral),
                    Op::Set {
                        path,
                        data,
                        version,
                    } => writer.add_set_data(path, data, Some(*version)),
                    Op::Delete { path, version } => writer.add_delete(path, Some(*version)),
                    Op::Check { path, version } => writer.add_check_version(path, *version),
                };
                added.map_err(failed)?;
            }
            let committed = writer.commit().await;
            committed.map(drop).map_err(|error| match error {
                MultiWriteError::OperationFailed { index, source } if index < ops.len() => {
                    verdict(source, ops[index].path())
                }
                other => failed(other),
            })
        })
    }

    fn make_private(&self, roots: Vec<String>) -> Reply<()> {
        if self.acls == Acls::anyone_all() {
            return future::ok(()).boxed_local();
        }
        self.call("/", |client, top| async move {
            let changed = zookeeper_access::make_private(&client, roots).await;
            if let changed @ 1.. = changed.map_err(|error| verdict(error, &top))? {
                tracing::info!(
                    "{changed} nodes in ZooKeeper were open to others, and are now private"
                );
            }
            Ok(())
        })
    }

    fn close(&self) -> LocalBoxFuture<'static, ()> {
        self.stop.close_channel();
        self.stopped.clone().map(drop).boxed_local()
    }
}

fn lock(current: &Current) -> std::sync::MutexGuard<'_, Option<Client>> {
    current.lock().expect("nothing panics while it is held")
}

pub(super) fn failed(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Failed(format!("ZooKeeper: {cause}"))
}

/// Only these four say that nothing happened. The client has many names for a lost connection.
fn verdict(error: Error, path: &str) -> StoreError {
    match error {
        Error::NoNode => StoreError::NoNode(path.to_owned()),
        Error::NodeExists => StoreError::NodeExists(path.to_owned()),
        Error::BadVersion => StoreError::BadVersion(path.to_owned()),
        Error::NotEmpty => StoreError::NotEmpty(path.to_owned()),
        Error::NoAuth | Error::InvalidAcl => failed(format_args!(
            "{path}: {error}. Every broker has to log in as the same user, or with the same subject"
        )),
        other => failed(format_args!("{path}: {other}")),
    }
}

/// One-shot, since the client does not restore persistent watches when it reconnects.
fn watch(watcher: OneshotWatcher) -> Watch {
    watcher.changed().map(drop).boxed_local()
}

async fn get(client: &Client, path: &str) -> Result<Option<Node>, StoreError> {
    match client.get_data(path).await {
        Ok((data, stat)) => Ok(Some(Node {
            data,
            version: stat.version,
            owner: (stat.ephemeral_owner != 0).then_some(SessionId(stat.ephemeral_owner)),
        })),
        Err(Error::NoNode) => Ok(None),
        Err(error) => Err(verdict(error, path)),
    }
}

/// Leaves out the nodes that have gone since they were listed.
async fn get_all(
    client: &Client,
    parent: &str,
    mut names: Vec<String>,
) -> Result<Children, StoreError> {
    names.sort_unstable();
    let reads = stream::iter(names).map(|name| async move {
        let node = get(client, &format!("{parent}/{name}")).await?;
        Ok(node.map(|node| (name, node)))
    });
    let read = reads.buffered(READS_IN_FLIGHT);
    read.try_filter_map(future::ok).try_collect().await
}

/// Runs the client's own task on the session's thread.
struct Spawner(LocalSpawner);

impl spawns_core::Spawn for Spawner {
    fn spawn(&self, task: spawns_core::Task) {
        let spawned = self.0.spawn_local(Box::into_pin(task.future));
        spawned.expect("the pool outlives its tasks");
    }
}

struct Sessions {
    config: ClusterConfig,
    access: Access,
    current: Current,
}

impl Sessions {
    /// Reports on the first session, and then replaces each that ends, without limit.
    async fn keep(&self, may_be_new: bool, report: mpsc::Sender<Result<(), StoreError>>) {
        let patience = self.config.zookeeper_connection_timeout;
        let deadline = Instant::now() + patience;
        let mut cause = Error::Timeout;
        let first = before(deadline, self.open(may_be_new, &mut cause)).await;
        let Some(mut states) = first else {
            let cause = (self.access.tls_failure()).unwrap_or_else(|| cause.to_string());
            let (servers, ms) = (&self.config.zookeeper_connect, patience.as_millis());
            return drop(report.send(Err(StoreError::Failed(format!(
                "cannot reach ZooKeeper at {servers} within {ms} ms \
                 (zookeeper.connection.timeout.ms): {cause}"
            )))));
        };
        drop(report.send(Ok(())));
        loop {
            let state = ended(&mut states).await;
            tracing::warn!("the ZooKeeper session has ended ({state:?}); opening another");
            states = self.open(false, &mut cause).await;
            tracing::info!("there is a new ZooKeeper session");
        }
    }

    /// Tries until it succeeds, and notes in `cause` why it has not yet.
    async fn open(&self, may_be_new: bool, cause: &mut Error) -> StateWatcher {
        loop {
            match self.try_open(may_be_new).await {
                Ok(client) => return lock(&self.current).insert(client).state_watcher(),
                Err(error) => *cause = error,
            }
            Timer::after(CONNECT_RETRY_PAUSE).await;
        }
    }

    async fn try_open(&self, may_be_new: bool) -> Result<Client, Error> {
        let client = self.access.connect().await?;
        // The server may lag the ensemble, and show less than an earlier session saw.
        client.sync("/").await?;
        let Some(chroot) = self.config.zookeeper_servers_and_chroot().1 else {
            return Ok(client);
        };
        if may_be_new && client.check_stat(chroot).await?.is_none() {
            let options = CreateMode::Persistent.with_acls(zookeeper_access::acls(&self.config));
            client.mkdir(chroot, &options).await?;
        }
        let rooted = client.chroot(chroot);
        rooted.map_err(|_| Error::BadArguments(&"the chroot is not a valid path"))
    }

    /// The client closes its session once its last clone is dropped.
    async fn end(&self) {
        let states = lock(&self.current).take().map(|last| last.state_watcher());
        if let Some(mut states) = states {
            before(Instant::now() + CLOSE_WAIT, ended(&mut states)).await;
        }
    }
}

async fn ended(states: &mut StateWatcher) -> SessionState {
    let mut state = states.state();
    while !state.is_terminated() {
        state = states.changed().await;
    }
    state
}

/// The task's result, or `None` if the deadline came first.
pub(super) async fn before<T>(deadline: Instant, task: impl Future<Output = T>) -> Option<T> {
    match select(pin!(task), Timer::at(deadline)).await {
        Either::Left((value, _)) => Some(value),
        Either::Right(_) => None,
    }
}
