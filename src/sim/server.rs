//! A broker's machine: its disk, which lasts, and the broker's process, which comes and goes.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;

use super::machine::{Disk, Ensemble, Host, Network, Process, STORE_HOST, address_of};
use super::profile::Profile;
use super::world::World;
use crate::broker::{Broker, Dirs, Listener, Parts};
use crate::config::Config;
use crate::io::{Mailboxes, Mesh};
use crate::metadata::{BrokerEpoch, ClusterId, DirectoryId};
use crate::shard::Shard;

pub const CLIENT_PORT: u16 = 9092;
const REPLICATION_PORT: u16 = 9192;
const SHARDS_MAX: usize = 3;

pub struct Server {
    pub host: Host,
    pub volume: Volume,
    pub running: Option<Running>,
    /// While no process runs.
    pub starts_at: Duration,
    /// How long it stays down once it has stopped by itself.
    pub downtime: Duration,
    /// It stopped cleanly, so a power cut can take nothing from it.
    pub is_synced: bool,
    /// It may have lost committed records, and is not back in every ISR yet.
    pub is_damaged: bool,
    config: Config,
}

/// The disk, with what the data directories' stamps would say.
pub struct Volume {
    pub disk: Rc<RefCell<Disk>>,
    ids: Vec<DirectoryId>,
    stamp: Rc<Cell<Option<ClusterId>>>,
}

/// Thread 0 is the control thread, and the shards follow.
pub struct Running {
    pub process: Process,
    meshes: Vec<Mesh>,
    stop: Option<oneshot::Sender<()>>,
    exit: Rc<Cell<Option<anyhow::Result<()>>>>,
}

impl Server {
    pub fn new(world: &World, profile: &Profile, host: Host) -> Server {
        let config = configure(profile, host);
        Server {
            host,
            volume: Volume::blank(world, &config.log_dirs),
            running: None,
            starts_at: Duration::ZERO,
            downtime: Duration::ZERO,
            is_synced: false,
            is_damaged: false,
            config,
        }
    }

    pub fn replace_disk(&mut self, world: &World) {
        self.volume = Volume::blank(world, &self.config.log_dirs);
    }

    /// The number of shards is new at each start.
    pub fn start(
        &mut self,
        (world, network): (&Rc<World>, &Rc<Network>),
        ensemble: &Rc<Ensemble>,
        profile: &Profile,
    ) {
        let shards = world.rng().usize(1..=SHARDS_MAX);
        tracing::info!("broker {} starts with {shards} shards", self.host);
        let mut config = self.config.clone();
        config.shards = vec![config.shards[0].clone(); shards];
        let (volume, host) = (&self.volume, self.host);
        network.power_on(host);
        let process = Process::new((world, network), host, volume.disk.clone(), 1 + shards);
        let mailboxes = Mailboxes::new(shards);
        let meshes = (mailboxes.shards().zip(&process.threads[1..]))
            .map(|(id, thread)| Mesh::join(thread.io().clone(), id, mailboxes.clone()))
            .collect();
        let listen = |port| Listener {
            socket: process.listen(port),
            address: address_of(host, port),
            keys: None,
        };
        let (io, stamp) = (process.threads[0].io(), volume.stamp.clone());
        let parts = Parts {
            io: io.clone(),
            mailboxes,
            stage: Arc::default(),
            store: ensemble.connect(&process),
            dirs: Dirs {
                paths: config.log_dirs.clone(),
                ids: volume.ids.clone(),
                shared: (0..volume.ids.len()).collect(),
                of_shards: vec![None; shards],
                ..Dirs::default()
            },
            stamped: stamp.get(),
            stamp: Box::new(move |id| {
                stamp.set(Some(id));
                Ok(())
            }),
            clients: vec![listen(CLIENT_PORT)],
            replication: config.cluster.as_ref().map(|_| listen(REPLICATION_PORT)),
            open_files_max: profile.open_files_max,
            connections_max: 1000,
            config: Arc::new(config),
        };
        let (stop, must_stop) = oneshot::channel();
        let exit = Rc::new(Cell::new(None));
        let report = exit.clone();
        let serve = async move {
            let broker = Broker::start(parts).await?;
            must_stop.await?;
            broker.stop().await
        };
        io.spawn(async move { report.set(Some(serve.await)) });
        self.is_synced = false;
        self.running = Some(Running {
            process,
            meshes,
            stop: Some(stop),
            exit,
        });
    }

    /// The epoch of the running process, once it knows it.
    pub fn epoch(&self) -> Option<BrokerEpoch> {
        self.running.as_ref()?.shard(0)?.own_epoch()
    }
}

impl Volume {
    fn blank(world: &World, paths: &[PathBuf]) -> Volume {
        let id = |_| DirectoryId::generate(|| world.rng().u128(..));
        Volume {
            disk: Rc::new(RefCell::new(Disk::formatted(paths))),
            ids: paths.iter().map(id).collect(),
            stamp: Rc::default(),
        }
    }
}

impl Running {
    /// `None` early in the start.
    pub fn shard(&self, index: usize) -> Option<Rc<Shard>> {
        self.meshes[index].try_service()
    }

    /// As SIGTERM does.
    pub fn ask_to_stop(&mut self) {
        self.stop.take().map(|stop| stop.send(()));
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_none()
    }

    pub fn take_exit(&self) -> Option<anyhow::Result<()>> {
        self.exit.take()
    }

    /// False if some of its memory could not be freed.
    #[must_use]
    pub fn kill(self) -> bool {
        let meshes = self.meshes;
        self.process.kill_with(|| {
            for mesh in meshes {
                if let Some(shard) = mesh.try_service::<Shard>() {
                    shard.forget_partitions();
                }
                mesh.leave();
            }
        })
    }
}

fn configure(profile: &Profile, host: Host) -> Config {
    let dirs = (0..profile.data_dirs).map(|index| format!("/data{index}"));
    let factor = profile.replication_factor();
    let mut settings = vec![
        format!("node.id={host}"),
        format!("broker.rack=rack{}", host % 3),
        format!("listeners=PLAINTEXT://{}", address_of(host, CLIENT_PORT)),
        format!("log.dirs={}", dirs.collect::<Vec<_>>().join(",")),
        format!("default.replication.factor={factor}"),
        format!("offsets.topic.replication.factor={factor}"),
        format!("min.insync.replicas={}", profile.min_isr),
        "offsets.topic.num.partitions=1".to_owned(),
        format!("transaction.state.log.replication.factor={factor}"),
        format!("transaction.state.log.min.isr={}", profile.min_isr),
        "transaction.state.log.num.partitions=1".to_owned(),
        "shard.journal.bytes=4194304".to_owned(),
    ];
    let timeouts = [
        ("broker.session.timeout.ms", profile.broker_timeout),
        ("replica.lag.time.max.ms", profile.lag_max),
        ("zookeeper.session.timeout.ms", profile.store_timeout),
    ];
    settings.extend(timeouts.map(|(key, time)| format!("{key}={}", time.as_millis())));
    if !profile.is_single_node {
        let address = address_of(STORE_HOST, 2181);
        settings.push(format!("zookeeper.connect={address}"));
    }
    if profile.flushes_every_message {
        settings.push("log.flush.interval.messages=1".to_owned());
    }
    settings.extend_from_slice(&profile.settings);
    Config::load(&[], &settings).unwrap()
}
