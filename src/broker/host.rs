//! Carries out the controller's decisions on the shards.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use futures::channel::oneshot;
use futures::future::join_all;
use futures::lock::Mutex;

use super::dirs::{Dirs, Health};
use super::placement::Placement;
use super::replicas::{DirName, Plan, Replicas};
use super::shards::Shards;
use super::trash::{self, Fate};
use crate::calls;
use crate::cluster::{Host, Update};
use crate::config::Config;
use crate::coordinator::Coordinator;
use crate::io::{Io, ShardId, Signal};
use crate::log::{Log, partition_dir};
use crate::metadata::{
    BrokerEpoch, BrokerId, LogEnd, Members, PartitionId, StoredSettings, Topic, TopicId,
};
use crate::net::Socket;
use crate::replication;
use crate::shard::{Route, Shard};

#[derive(Clone)]
pub struct ShardHost(Rc<Shared>);

pub struct Shared {
    pub io: Io,
    pub config: Arc<Config>,
    pub shards: Shards,
    /// Those that worked at the start.
    pub dirs: Vec<PathBuf>,
    pub health: Health,
    pub replicas: RefCell<Replicas>,
    /// Held from the making of a plan until the shards have it.
    membership: Mutex<Membership>,
    deletions: Cell<usize>,
    deletion_done: Signal,
}

#[derive(Clone, Default)]
struct Membership {
    members: Arc<Members>,
    own_epoch: Option<BrokerEpoch>,
    settings: Arc<StoredSettings>,
}

/// Gives a shard's removed directories, once nothing more will be written to them.
type Retired = oneshot::Receiver<Vec<(PathBuf, Fate)>>;

impl Deref for ShardHost {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl ShardHost {
    pub fn new(
        io: Io,
        config: Arc<Config>,
        shards: Shards,
        dirs: Dirs,
        health: Health,
    ) -> ShardHost {
        let placement = Placement::new(dirs.of_shards, dirs.shared, dirs.paths.len());
        ShardHost(Rc::new(Shared {
            replicas: RefCell::new(Replicas::new(config.clone(), dirs.paths.clone(), placement)),
            io,
            config,
            shards,
            dirs: dirs.paths,
            health,
            membership: Mutex::default(),
            deletions: Cell::new(0),
            deletion_done: Signal::default(),
        }))
    }

    pub fn holds(&self, id: PartitionId) -> bool {
        self.replicas.borrow().owner(id).is_some()
    }

    /// Comes before recovery, so that no log is ever opened with other settings than the stored.
    pub async fn configure(&self, settings: Arc<StoredSettings>) {
        self.replicas.borrow_mut().reconfigure(&settings);
        self.membership.lock().await.settings = settings;
    }

    /// Shows the recovered topics, with no role in any yet.
    pub async fn open(&self, members: Arc<Members>, routes: Vec<Arc<Route>>) {
        let mut membership = self.membership.lock().await;
        membership.members = members;
        let plan = Plan {
            routes,
            ..Plan::default()
        };
        self.carry_out(plan, &membership).await;
    }

    fn plan(&self, gone: Vec<(TopicId, Fate)>, topics: Vec<Arc<Topic>>) -> Plan {
        let (mut replicas, mut plan) = (self.replicas.borrow_mut(), Plan::default());
        for (id, fate) in gone {
            replicas.remove_topic(id, fate, &mut plan);
        }
        for topic in topics {
            let updated = replicas.update(topic, |_| None, &mut plan);
            updated.expect("the controller checks a topic's settings");
        }
        plan
    }

    /// Waits for no disk. The removed replicas' directories go in the background.
    async fn carry_out(&self, mut plan: Plan, membership: &Membership) {
        // No shard may send a client to a log that its owner does not have yet.
        if !plan.added.is_empty() {
            let added = self.shards.each(|id| {
                let specs = plan.added.remove(&id).unwrap_or_default();
                let needs_files = self.health.needs_empty_logs();
                move |shard| async move {
                    for spec in specs {
                        let (id, log) = (spec.id, Log::empty(&shard.storage, spec));
                        shard.add_partition(id, log.clone());
                        if needs_files {
                            log.make_files();
                        }
                    }
                }
            });
            added.await;
        }
        let retired = self.shards.each(|id| {
            let (gone, routes) = (plan.gone.clone(), plan.routes.clone());
            let removed = plan.removed.remove(&id).unwrap_or_default();
            let Membership {
                members,
                own_epoch,
                settings,
            } = membership.clone();
            move |shard| async move {
                let retired = retire(&shard, removed, &gone);
                for (id, fate) in gone {
                    shard.remove_route(id);
                    if fate == Fate::Deleted {
                        shard.mesh.service::<Coordinator>().on_topic_deleted(id);
                    }
                }
                shard.set_settings(settings);
                shard.set_members(members, own_epoch);
                routes.into_iter().for_each(|route| shard.add_route(route));
                shard.mesh.service::<Coordinator>().on_routes_added();
                retired
            }
        });
        let retired = retired.await.into_iter().flatten().collect();
        if !plan.leaving.is_empty() {
            self.delete_later(retired, plan.leaving);
        }
    }

    fn delete_later(&self, retired: Vec<Retired>, mut names: Vec<DirName>) {
        self.deletions.update(|count| count + 1);
        let host = self.clone();
        self.io.spawn(async move {
            let dirs = join_all(retired).await.into_iter().flatten().flatten();
            // A new log must never start among an old one's files. None starts in a failed directory.
            let dirs = dirs.filter(|(dir, _)| !host.health.has_failed(dir));
            for (dir, error) in trash::clear(&host.io, dirs.collect()).await {
                let data_dir = dir.parent().expect("a partition is in a data directory");
                if !host.probe(data_dir).await {
                    continue;
                }
                tracing::error!(
                    "cannot move {dir:?} away, so its name is out of use until a restart: {error}"
                );
                names.retain(|(topic, index)| {
                    !dir.ends_with(partition_dir(Path::new(""), topic, *index))
                });
            }
            let membership = host.membership.lock().await;
            let waiting = host.replicas.borrow_mut().free(&names);
            if !waiting.is_empty() {
                let plan = host.plan(Vec::new(), waiting);
                host.carry_out(plan, &membership).await;
            }
            host.deletions.update(|count| count - 1);
            host.deletion_done.notify();
        });
    }
}

fn retire(
    shard: &Rc<Shard>,
    ids: Vec<(PartitionId, Fate)>,
    gone: &[(TopicId, Fate)],
) -> Option<Retired> {
    if ids.is_empty() {
        return None;
    }
    let held: BTreeSet<TopicId> = ids.iter().map(|(id, _)| id.topic).collect();
    let deleted = gone
        .iter()
        .filter(|(id, fate)| *fate == Fate::Deleted && held.contains(id));
    let deleted: Vec<TopicId> = deleted.map(|(id, _)| *id).collect();
    let remove = |(id, fate)| Some((shard.remove_partition(id)?.log.clone(), fate));
    let logs: Vec<(Rc<Log>, Fate)> = ids.into_iter().filter_map(remove).collect();
    let (done, retired) = oneshot::channel();
    let storage = shard.storage.clone();
    shard.io.spawn(async move {
        join_all(deleted.into_iter().map(|id| storage.note_deleted(id))).await;
        drop(done.send(join_all(logs.into_iter().map(retire_log)).await));
    });
    Some(retired)
}

async fn retire_log((log, fate): (Rc<Log>, Fate)) -> (PathBuf, Fate) {
    if fate == Fate::SetAside {
        log.close().await;
    }
    (log.retire().await.to_owned(), fate)
}

impl Host for ShardHost {
    async fn apply(&self, update: Update) {
        let mut membership = self.membership.lock().await;
        let deleted = update.deleted.iter().map(|&id| (id, Fate::Deleted));
        let missing = update.missing.iter().map(|&id| (id, Fate::SetAside));
        let gone: Vec<_> = deleted.chain(missing).collect();
        let mut topics = update.topics;
        if !Arc::ptr_eq(&update.settings, &membership.settings) {
            let mut others = self.replicas.borrow_mut().reconfigure(&update.settings);
            let changed = topics.iter().map(|topic| topic.id);
            let planned: BTreeSet<_> = changed.chain(gone.iter().map(|(id, _)| *id)).collect();
            others.retain(|topic| !planned.contains(&topic.id));
            topics.append(&mut others);
        }
        let mut plan = self.plan(gone, topics);
        if update.own_epoch != membership.own_epoch {
            // Every replica's role depends on it.
            plan.routes = self.replicas.borrow().routes();
        }
        *membership = Membership {
            members: update.members,
            own_epoch: update.own_epoch,
            settings: update.settings,
        };
        self.carry_out(plan, &membership).await;
        drop(membership);
        // In a cluster the next update may be a failover, which must not wait for a disk.
        if self.config.cluster.is_none() {
            self.deletions_done().await;
        }
    }

    async fn deletions_done(&self) {
        let is_done = || (self.deletions.get() == 0).then_some(());
        self.deletion_done.until(is_done).await;
    }

    async fn log_ends(&self, partitions: Vec<PartitionId>) -> Vec<Option<LogEnd>> {
        let asked: Arc<[PartitionId]> = partitions.into();
        let by_shard = self.shards.each(|_| {
            let asked = asked.clone();
            |shard| async move {
                let end_of = |(place, &id): (usize, &PartitionId)| {
                    let log = shard.partition(id)?.log.clone();
                    log.check_readable().ok()?;
                    Some((place, log.log_end()))
                };
                let held = asked.iter().enumerate().filter_map(end_of);
                held.collect::<Vec<_>>()
            }
        });
        let mut ends = vec![None; asked.len()];
        for (place, end) in by_shard.await.into_iter().flatten() {
            ends[place] = Some(end);
        }
        ends
    }

    async fn ping(&self) {
        self.shards.each(|_| |_| async {}).await;
    }

    fn serve_follower(&self, socket: Socket, follower: BrokerId, epoch: BrokerEpoch, shard: u16) {
        let shard = ShardId(shard % self.shards.count() as u16);
        drop(self.shards.mailboxes().run(shard, move |mesh| async move {
            replication::serve_follower(mesh.service(), socket, follower, epoch).await;
        }));
    }

    fn serve_calls(&self, socket: Socket, from: BrokerId, epoch: BrokerEpoch, shard: u16) {
        let here = ShardId(shard % self.shards.count() as u16);
        drop(self.shards.mailboxes().run(here, move |mesh| {
            calls::serve(mesh.service(), socket, from, epoch, shard)
        }));
    }
}
