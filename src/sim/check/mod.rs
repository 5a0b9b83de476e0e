//! The invariants. The checker looks into the store and into each shard after every step, and does
//! work only for what has changed.

mod history;
mod keys;
mod replica;
mod transactions;

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::FutureExt;

use super::clients::Clients;
use super::machine::{Ensemble, Host};
use super::server::{Running, Server};
use super::world::World;
use crate::cluster::ledger;
use crate::controller::Image;
use crate::metadata::{BrokerId, PartitionId, PartitionState};
pub use history::History;
pub use keys::Removed;
use replica::Replica;
pub use transactions::Transaction;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    /// Below its high watermark, every replica has the same batches at the same offsets.
    ReplicasAgree,
    /// Every member of a stored ISR or ELR holds all that is committed.
    HoldersHaveAll,
    /// An acknowledged batch is committed, at the offset in the acknowledgement, and is hidden from
    /// `read_committed` consumers only if it was aborted.
    NoLostWrite,
    /// A committed batch was sent to that partition, is there once, and is in its producer's order.
    OnceAndInOrder,
    /// A consumer gets only committed batches, and skips none.
    ReadsAreCommitted,
    /// No replica gives a `read_committed` consumer a record that is aborted or undecided.
    NoAbortedRead,
    /// Its producer, its partitions and its group agree on what became of a transaction, and it is
    /// committed only if its producer asked for that.
    NoTornTransaction,
    /// At rest, every batch has its marker and every last stable offset is the high watermark.
    NoHangingTransaction,
    /// The end that a leader reports never falls, and a group's committed offset stays.
    OffsetsStand,
    /// Compaction leaves each key's latest value, at its offset.
    LatestStays,
    /// No replica has a value without the tombstone that followed it, and none that could lead has
    /// records whose deletion was acknowledged.
    DeletedStaysDeleted,
    /// Epochs only rise, each has one leader, and a topic goes only when that was asked for.
    Metadata,
    /// A passing fault gets no error that a client would take as final.
    ErrorsAreRetriable,
    /// Whatever a fault left on the disk, the broker starts, and it stops when asked.
    StartsAndStops,
    /// A killed broker leaves no memory behind, so that a long search does not run out.
    Freed,
    Progress,
    NoPanic,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{invariant:?} is violated: {detail}")]
pub struct Violation {
    pub invariant: Invariant,
    pub detail: String,
}

pub struct Checker {
    world: Rc<World>,
    ensemble: Rc<Ensemble>,
    stored: Image,
    store_writes: u64,
    /// Of the partitions that are in the store.
    histories: BTreeMap<PartitionId, Rc<History>>,
    replicas: BTreeMap<(Host, PartitionId), Replica>,
    appends: u64,
    has_news: bool,
}

fn broker(host: Host) -> BrokerId {
    BrokerId(host as i32)
}

impl Checker {
    pub fn new(world: Rc<World>, ensemble: Rc<Ensemble>) -> Checker {
        Checker {
            world,
            ensemble,
            stored: Image::default(),
            store_writes: 0,
            histories: BTreeMap::new(),
            replicas: BTreeMap::new(),
            appends: 0,
            has_news: false,
        }
    }

    pub fn stored(&self) -> &Image {
        &self.stored
    }

    pub fn history(&self, id: PartitionId) -> Rc<History> {
        self.histories[&id].clone()
    }

    /// Rises whenever a replica's log grows.
    pub fn appends(&self) -> u64 {
        self.appends
    }

    pub fn committed_batches(&self) -> usize {
        self.histories.values().map(|it| it.batch_count()).sum()
    }

    /// Gives the histories of the partitions that are new.
    pub fn follow_store(&mut self, clients: &Clients) -> Vec<Rc<History>> {
        let (mut fresh, writes) = (Vec::new(), self.ensemble.writes());
        if std::mem::replace(&mut self.store_writes, writes) == writes {
            return fresh;
        }
        let store = self.ensemble.observer();
        let image = match ledger::read_image(&*store).now_or_never().unwrap() {
            Ok(image) => image,
            Err(error) => {
                self.world.fail(Invariant::Metadata, error.to_string());
                return fresh;
            }
        };
        for (id, state) in image.partitions() {
            let history = self.histories.entry(id).or_insert_with(|| {
                let history = History::new(&self.world, image.topic(id.topic).unwrap(), id);
                fresh.push(history.clone());
                history
            });
            check_change(history, self.stored.partition(id), state);
        }
        for (id, history) in (self.histories).extract_if(.., |id, _| image.partition(*id).is_none())
        {
            if !clients.has_asked_to_delete(id.topic) {
                history.fail(Invariant::Metadata, "is gone from the store".to_owned());
            }
            history.end();
        }
        for (id, info) in image.brokers() {
            if self.stored.brokers().get(id) != Some(info) {
                tracing::info!(
                    "stored: broker {id} is {:?} in {:?}",
                    info.status,
                    info.epoch
                );
            }
        }
        self.replicas
            .retain(|_, replica| !replica.history.is_over());
        (self.stored, self.has_news) = (image, true);
        fresh
    }

    /// After a turn of that shard.
    pub fn inspect(&mut self, host: Host, running: &Running, index: usize) {
        let Some(shard) = running.shard(index) else {
            return;
        };
        // A replica may have committed something in the turn that removed it.
        self.replicas.retain(|(holder, id), replica| {
            let is_gone = (*holder, replica.shard) == (host, index)
                && !(shard.partition(*id)).is_some_and(|now| replica.is_of(&now));
            if is_gone {
                replica.take_last_look();
                self.has_news = true;
            }
            !is_gone
        });
        for (id, history) in &self.histories {
            let Some(partition) = shard.partition(*id) else {
                continue;
            };
            let replica = (self.replicas.entry((host, *id)))
                .or_insert_with(|| Replica::new(host, index, partition, history.clone()));
            let end = replica.end();
            self.has_news |= replica.look(&running.process.threads[1 + index]);
            self.appends += u64::from(replica.end() > end);
        }
    }

    /// Its process has ended.
    pub fn forget(&mut self, host: Host) {
        self.replicas.retain(|(holder, _), _| *holder != host);
    }

    /// What was read once is trusted from then on, so a run ends by reading everything anew.
    pub fn read_all_again(&mut self, servers: &[Server]) {
        self.replicas.clear();
        for server in servers {
            let running = server.running.as_ref().unwrap();
            for shard in 0..running.process.threads.len() - 1 {
                self.inspect(server.host, running, shard);
            }
        }
    }

    /// Until then, what the store says of the broker is about an earlier process.
    fn is_registered(&self, server: &Server) -> bool {
        let stored = self.stored.brokers().get(&broker(server.host));
        stored.is_some_and(|stored| Some(stored.epoch) == server.epoch())
    }

    pub fn check_holders(&mut self, servers: &mut [Server]) {
        if !std::mem::take(&mut self.has_news) {
            return;
        }
        for server in servers {
            if !self.is_registered(server) {
                continue;
            }
            let (id, mut is_whole) = (broker(server.host), true);
            for (partition, state) in self.stored.partitions() {
                is_whole &= state.isr.contains(&id) || !state.replicas.contains(&id);
                if !(state.isr.contains(&id) || state.elr.contains(&id)) {
                    continue;
                }
                let history = &self.histories[&partition];
                let replica = self.replicas.get_mut(&(server.host, partition));
                if let Some(start) = replica.as_ref().map(|it| it.marks().start)
                    && start < history.deleted_below()
                {
                    let detail = format!("starts at {start} on broker {id}, in {state:?}");
                    history.fail(Invariant::DeletedStaysDeleted, detail);
                }
                let (held, end) = (replica.map_or(Some(0), Replica::held), history.end_offset());
                if let Some(held) = held.filter(|held| *held < end) {
                    let detail = format!(
                        "is committed up to {end}, but broker {id} has it only up to {held}, \
                         in {state:?}"
                    );
                    history.fail(Invariant::HoldersHaveAll, detail);
                }
            }
            server.is_damaged &= !is_whole;
        }
    }

    /// A transaction that holds back some last stable offset, if one does.
    pub fn hanging(&self) -> Option<String> {
        let of_history = self.histories.values().find_map(|history| {
            let offset = history.outcomes().first_open()?;
            Some(format!("{history} has no marker for the batch at {offset}"))
        });
        of_history.or_else(|| {
            let mut replicas = self.replicas.iter();
            let ((host, _), replica) =
                replicas.find(|(_, replica)| !replica.marks().is_stable())?;
            Some(format!(
                "{} is {:?} on broker {host}",
                replica.history,
                replica.marks()
            ))
        })
    }

    /// What keeps the brokers from being at rest, if anything does.
    pub fn unsettled(&self, servers: &[Server]) -> Option<String> {
        for server in servers {
            let is_stopping = server.running.as_ref().is_some_and(Running::is_stopping);
            if is_stopping || !self.is_registered(server) {
                return Some(format!("broker {} has not joined", server.host));
            }
        }
        for (id, state) in self.stored.partitions() {
            let history = &self.histories[&id];
            let is_moving = state.is_reassigning() || state.successor.is_some();
            if is_moving || state.leader.is_none() || state.isr.len() < state.replicas.len() {
                return Some(format!("{history} stays {state:?}"));
            }
            for server in servers {
                let replica = self.replicas.get(&(server.host, id));
                let is_assigned = state.replicas.contains(&broker(server.host));
                if replica.map(Replica::is_complete) != is_assigned.then_some(true) {
                    let (host, end) = (server.host, history.end_offset());
                    let has = replica.map(Replica::marks);
                    return Some(format!(
                        "{history} ends at {end} in {state:?}, but broker {host} has {has:?}"
                    ));
                }
            }
        }
        None
    }
}

fn check_change(history: &History, old: Option<&PartitionState>, new: &PartitionState) {
    if old == Some(new) {
        return;
    }
    let ids = |list: &[BrokerId]| list.iter().map(|id| id.0).collect::<Vec<_>>();
    tracing::info!(
        "stored: {history} leader {:?} in epoch {}.{}, replicas {:?}, ISR {:?}, ELR {:?}, last \
         known {:?}, adding {:?}, removing {:?}, successor {:?}",
        ids(new.leader.as_slice()),
        new.leader_epoch.0,
        new.partition_epoch,
        ids(&new.replicas),
        ids(&new.isr),
        ids(&new.elr),
        ids(&new.last_known_elr),
        ids(&new.adding),
        ids(&new.removing),
        ids(new.successor.as_slice()),
    );
    let rises = |old: &PartitionState| {
        new.partition_epoch > old.partition_epoch && new.leader_epoch >= old.leader_epoch
    };
    let is_led_from_isr = new.leader.is_none_or(|leader| new.isr.contains(&leader));
    if !(old.is_none_or(rises) && is_led_from_isr) {
        history.fail(Invariant::Metadata, format!("went from {old:?} to {new:?}"));
    }
    if let Some(leader) = new.leader {
        history.on_led(new.leader_epoch.0, leader.0 as Host);
    }
}
