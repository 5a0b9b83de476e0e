//! A broker as a process: its ports, threads, locks, store and signals.

use std::cell::RefCell;
use std::io;
use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::channel::oneshot;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use socket2::{Domain, Socket, Type};

use super::{Broker, Dirs, Listener, Parts};
use crate::access::audit;
use crate::cluster::OpenError;
use crate::config::{Config, Endpoint, TlsConfig};
use crate::datadir::{DataDirs, Home, STAMP_FILE};
use crate::metadata::ClusterId;
use crate::store::{MirroredStore, Store, ZooKeeperStore};
use crate::tls::Keys;
use crate::{admin, logging, runtime};

/// Shares of the process's file descriptors. The rest is for other brokers, and for files that
/// are open briefly.
const FILES_PERCENT: usize = 58;
const CONNECTIONS_PERCENT: usize = 35;

const PORT_PATIENCE: Duration = Duration::from_secs(2);

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

/// Runs a broker until SIGTERM or SIGINT. No other thread may have started yet.
pub fn serve(config: Config) -> anyhow::Result<()> {
    let config = Arc::new(config);
    let uses_data = Arc::new(AtomicBool::new(false));
    let stop_signal = catch_stop_signal(uses_data.clone()).context("cannot wait for signals")?;
    let descriptors = raise_descriptor_limit().context("cannot raise the limit on open files")?;
    // Whatever else can refuse the start comes before the data is touched.
    let _audit = audit::Writer::start(config.access.audit_file.as_deref())
        .context("cannot open audit.log.file")?;
    let buffers = [
        config.socket_send_buffer_bytes,
        config.socket_receive_buffer_bytes,
    ];
    let clients = config.listeners.iter().map(|listener| {
        let keys = watch(
            listener.tls.as_ref(),
            &format!("listener {}", listener.name),
        )?;
        bind(&listener.bind, buffers, keys)
            .with_context(|| format!("cannot listen on {}", listener.bind))
    });
    let clients = clients.collect::<anyhow::Result<Vec<_>>>()?;
    let replication = config.cluster.as_ref().map(|cluster| {
        let endpoint = &cluster.replication_listener;
        let keys = watch(cluster.tls.as_ref(), "the replication listener")?;
        bind(endpoint, [None; 2], keys)
            .with_context(|| format!("cannot listen on {endpoint} (replication.listener)"))
    });
    let replication = replication.transpose()?;
    let keys: Vec<_> = clients.iter().map(|it| it.keys.clone()).collect();
    let stage = admin::start(&config, &keys)?;
    let mailboxes = runtime::start(&config.shards)?;
    let (locks, store) = open_store(&config)?;
    let (dirs, stamped) = (describe(&config, &locks), locks.cluster_id());
    let refusal = refusal_of_store(&config, &locks);

    let locks = Rc::new(RefCell::new(locks));
    let to_stamp = locks.clone();
    let stamp = Box::new(move |cluster_id: ClusterId| {
        uses_data.store(true, SeqCst);
        anyhow::Ok(to_stamp.borrow_mut().stamp(cluster_id)?)
    });
    runtime::run_control(async move |io| {
        let parts = Parts {
            io,
            mailboxes,
            stage: stage.clone(),
            store: store.clone(),
            dirs,
            stamped,
            stamp,
            clients,
            replication,
            open_files_max: descriptors * FILES_PERCENT / 100,
            connections_max: (config.admission.connections_max)
                .min(descriptors * CONNECTIONS_PERCENT / 100),
            config,
        };
        let served = async {
            let broker =
                Broker::start(parts)
                    .await
                    .map_err(|error| match error.downcast_ref() {
                        None | Some(OpenError::Duplicate { .. }) => error,
                        Some(_) => error.context(refusal),
                    })?;
            let signal = stop_signal.await?;
            tracing::info!("stopping on {signal}");
            stage.on_stopping();
            broker.stop().await
        };
        let served = served.await;
        // After a refused start too, so that ZooKeeper does not hold the session until it expires.
        store.close().await;
        served
    })?
}

/// Until `uses_data` is set there is nothing to finish, and a start may wait long for ZooKeeper.
fn catch_stop_signal(uses_data: Arc<AtomicBool>) -> io::Result<oneshot::Receiver<Signal>> {
    // Later threads inherit the mask, so only the one below is told.
    let signals: SigSet = [Signal::SIGTERM, Signal::SIGINT].into_iter().collect();
    signals.thread_block()?;
    let (caught, receiver) = oneshot::channel();
    let wait = move || {
        let signal = signals.wait().expect("both are valid signals");
        if !uses_data.load(SeqCst) {
            tracing::info!("stopped on {signal}");
            logging::flush();
            std::process::exit(0);
        }
        // The receiver is gone if the start has failed.
        let _ = caught.send(signal);
    };
    let thread = std::thread::Builder::new().name("signals".into());
    thread.spawn(wait)?;
    Ok(receiver)
}

fn raise_descriptor_limit() -> nix::Result<usize> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    Ok(hard.min(u32::MAX.into()) as usize)
}

fn watch(tls: Option<&TlsConfig>, owner: &str) -> anyhow::Result<Option<Arc<Keys>>> {
    let keys = tls.map(|tls| Keys::watch(tls, owner)).transpose();
    keys.with_context(|| format!("cannot set up TLS for {owner}"))
}

/// Claims the port. Those who connect now wait until the broker has started.
fn bind(
    endpoint: &Endpoint,
    [send, receive]: [Option<usize>; 2],
    keys: Option<Arc<Keys>>,
) -> io::Result<Listener> {
    let address = (endpoint.host.as_str(), endpoint.port)
        .to_socket_addrs()?
        .next()
        .ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit these.
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)?;
    if let Some(bytes) = send {
        socket.set_send_buffer_size(bytes)?;
    }
    if let Some(bytes) = receive {
        socket.set_recv_buffer_size(bytes)?;
    }
    // The kernel takes a killed process's ring down a little later, and the ring holds its port.
    let deadline = Instant::now() + PORT_PATIENCE;
    while let Err(error) = socket.bind(&address.into()) {
        if error.kind() != io::ErrorKind::AddrInUse || Instant::now() >= deadline {
            return Err(error);
        }
        std::thread::sleep(PORT_PATIENCE / 100);
    }
    socket.listen(BACKLOG)?;
    let address = socket.local_addr()?.as_socket();
    Ok(Listener {
        address: address.expect("it is an IP socket"),
        socket: runtime::adopt(socket.into()),
        keys,
    })
}

fn open_store(config: &Config) -> anyhow::Result<(DataDirs, Rc<dyn Store>)> {
    let lock = |home| DataDirs::lock(&config.data_dirs(), config.node_id, home, &config.lost_dirs);
    if let Some(cluster) = &config.cluster {
        let dirs = lock(Home::ZooKeeper)?;
        let store = ZooKeeperStore::connect(cluster, dirs.cluster_id().is_none())?;
        return Ok((dirs, Rc::new(store)));
    }
    // The store is in the directories, which only a stamp makes ours.
    let mut dirs = lock(Home::Embedded)?;
    dirs.stamp(dirs.cluster_id().unwrap_or_else(ClusterId::random))?;
    let store = MirroredStore::open(&dirs.metadata_copies());
    let store = store.context(refusal_of_store(config, &dirs))?;
    Ok((dirs, Rc::new(store)))
}

fn refusal_of_store(config: &Config, dirs: &DataDirs) -> String {
    if let Some(cluster) = &config.cluster {
        return format!("cannot use ZooKeeper at {}", cluster.zookeeper_connect);
    }
    let copies = dirs.metadata_copies().into_iter();
    let copies: Vec<_> = copies.map(|(_, path)| path.display().to_string()).collect();
    format!("cannot use the metadata store {}", copies.join(", "))
}

fn describe(config: &Config, dirs: &DataDirs) -> Dirs {
    let index_of = |path: &PathBuf| dirs.index_of(path);
    let of_shards = config.shards.iter();
    let of_shards = of_shards.map(|shard| shard.log_dir.as_ref().and_then(index_of));
    Dirs {
        paths: dirs.paths().to_vec(),
        ids: dirs.ids().to_vec(),
        shared: config.log_dirs.iter().filter_map(index_of).collect(),
        of_shards: of_shards.collect(),
        offline: dirs.offline_paths(),
        has_lost_any: dirs.has_lost_any(),
        probe_file: Some(STAMP_FILE),
    }
}
