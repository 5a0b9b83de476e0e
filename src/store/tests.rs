use std::fs;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use async_io::Timer;
use futures::executor::block_on;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::contract::{self, create};
use super::zookeeper::before;
use super::*;
use crate::config::Config;

fn embedded() -> (TempDir, EmbeddedStore) {
    let dir = tempfile::tempdir().unwrap();
    let store = EmbeddedStore::open(&dir.path().join("store")).unwrap();
    (dir, store)
}

fn run(test: impl Future<Output = ()>) {
    let deadline = Instant::now() + Duration::from_secs(180);
    block_on(before(deadline, test)).expect("the test hangs");
}

struct Server {
    process: Child,
    port: u16,
    _dir: TempDir,
}

impl Server {
    fn start() -> Server {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/perf/zookeeper/classpath");
        let classpath = Command::new(script).output().unwrap();
        assert!(classpath.status.success(), "{classpath:?}");
        let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
        let settings = dir.path().join("zoo.cfg");
        let text = format!(
            "clientPortAddress=127.0.0.1\nclientPort={port}\ndataDir={}\ntickTime=500\n\
             admin.enableServer=false\nforceSync=no\npreAllocSize=1024\n",
            dir.path().display()
        );
        fs::write(&settings, text).unwrap();
        let process = Command::new("java")
            .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error")
            .args(["-Xmx128m", "-XX:TieredStopAtLevel=1", "-cp"])
            .arg(str::from_utf8(&classpath.stdout).unwrap().trim())
            .arg("org.apache.zookeeper.server.ZooKeeperServerMain")
            .arg(settings)
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        Server {
            process,
            port,
            _dir: dir,
        }
    }

    fn connect(&self, chroot: &str, may_be_new: bool) -> ZooKeeperStore {
        connect(self.port, chroot, 120_000, may_be_new).unwrap()
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id() as i32), signal).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

fn connect(
    port: u16,
    chroot: &str,
    patience_ms: u32,
    may_be_new: bool,
) -> Result<ZooKeeperStore, StoreError> {
    let config = Config::with(&[
        &format!("zookeeper.connect=127.0.0.1:{port}{chroot}"),
        &format!("zookeeper.connection.timeout.ms={patience_ms}"),
    ]);
    ZooKeeperStore::connect(config.cluster.as_ref().unwrap(), may_be_new)
}

#[test]
fn the_embedded_store_keeps_the_contract() {
    let (dir, store) = embedded();
    run(contract::check(1, &store));
    let reopen = || EmbeddedStore::open(&dir.path().join("store")).unwrap();
    run(contract::check_session_end(&store, reopen));
}

#[test]
fn zookeeper_keeps_the_contract_under_a_chroot_that_only_a_new_cluster_makes() {
    let server = Server::start();
    let lost = server.connect("/two/levels", false);
    assert_eq!(block_on(lost.get("/a")), Ok(None));
    let refused = block_on(lost.multi(vec![create("/a", b"")]));
    assert_eq!(refused, Err(StoreError::NoNode("/a".into())));

    let store = server.connect("/two/levels", true);
    run(contract::check(1, &store));
    run(contract::check_session_end(&store, || lost));
    let root = server.connect("", false);
    assert!(block_on(root.get("/two/levels/w")).unwrap().is_some());
}

#[test]
fn an_outage_of_zookeeper_fails_calls_and_is_followed_by_a_new_session() {
    let server = Server::start();
    let store = server.connect("", true);
    run(async {
        let first = store.session();
        let (path, data) = ("/owned".to_owned(), Vec::new());
        let created = store.multi(vec![Op::CreateEphemeral { path, data }]);
        created.await.unwrap();
        let (_, watch) = store.watch("/owned").await.unwrap();

        server.signal(Signal::SIGSTOP);
        watch.await;
        let unknown = store.multi(vec![create("/a", b"")]).await;
        assert!(matches!(unknown, Err(StoreError::Failed(_))), "{unknown:?}");
        server.signal(Signal::SIGCONT);

        while store.get("/owned").await != Ok(None) {
            Timer::after(Duration::from_millis(50)).await;
        }
        assert!(store.session().is_some() && store.session() != first);
        store.multi(vec![create("/a", b"")]).await.unwrap();
    });
}

#[test]
fn a_zookeeper_that_does_not_answer_is_named() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    let error = connect(port, "", 300, true).err().unwrap().to_string();
    let expected = format!("cannot reach ZooKeeper at 127.0.0.1:{port} within 300 ms");
    assert!(error.contains(&expected), "{error}");
}

#[test]
fn a_file_left_by_a_crash_during_creation_is_replaced() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("store.new"), "half").unwrap();
    let store = EmbeddedStore::open(&dir.path().join("store")).unwrap();
    assert_eq!(block_on(store.get("/a")), Ok(None));
}

#[test]
fn a_damaged_file_is_never_read_as_other_data() {
    let (dir, store) = embedded();
    block_on(store.multi(vec![create("/a", b"precious")])).unwrap();
    drop(store);
    let path = dir.path().join("store");
    let intact = fs::read(&path).unwrap();
    let mut flipped = intact.clone();
    for at in (0..intact.len()).filter(|&at| intact[at..].starts_with(b"precious")) {
        flipped[at] ^= 1;
    }
    for damaged in [
        &flipped[..],
        &intact[..intact.len() / 2],
        &intact[..100],
        b"text",
        b"",
    ] {
        fs::write(&path, damaged).unwrap();
        let read = EmbeddedStore::open(&path).and_then(|store| block_on(store.get("/a")));
        assert!(read.is_err(), "{} bytes read as {read:?}", damaged.len());
    }
}
