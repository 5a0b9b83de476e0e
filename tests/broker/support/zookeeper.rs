//! A standalone Apache ZooKeeper on loopback, which keeps its port and data across restarts.

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::{fs, thread};

use futures::executor::block_on;
use tempfile::TempDir;
use zookeeper_client::{Acls, Client, Connector, CreateMode, Error, SaslOptions};

use super::port::Port;
use super::process::{Process, installed, jvm};
use super::{files, wait_for, wait_until};

/// Only processes are killed here, so the page cache is as good as the disk.
const SETTINGS: &str = "tickTime=250
maxSessionTimeout=600000
maxClientCnxns=0
forceSync=no
preAllocSize=1024
admin.enableServer=false
clientPortAddress=127.0.0.1";

pub struct ZooKeeper {
    process: Option<Process>,
    /// More lines for its configuration, and options for its JVM.
    extras: (String, String),
    port: Port,
    home: TempDir,
}

impl ZooKeeper {
    pub fn started() -> ZooKeeper {
        ZooKeeper::started_with("", "")
    }

    pub fn started_with(settings: &str, java_options: &str) -> ZooKeeper {
        let mut zookeeper = ZooKeeper {
            process: None,
            extras: (settings.to_owned(), java_options.to_owned()),
            port: Port::reserve(),
            home: files::scratch(),
        };
        zookeeper.start();
        zookeeper
    }

    pub fn start(&mut self) {
        assert!(self.process.is_none());
        let (file, address) = (self.home.path().join("zoo.cfg"), self.address());
        let (port, data) = (address.port(), self.data());
        let text = format!(
            "{SETTINGS}\nclientPort={port}\ndataDir={}\n{}\n",
            data.display(),
            self.extras.0
        );
        fs::write(&file, text).unwrap();
        let jars = fs::read_to_string(installed().join("zookeeper-classpath")).unwrap();
        let mut server = jvm(&jars, "org.apache.zookeeper.server.ZooKeeperServerMain");
        server.env("JDK_JAVA_OPTIONS", &self.extras.1);
        let process = self.process.insert(Process::spawn(server.arg(file)));
        wait_until("ZooKeeper to listen", || {
            process.assert_running();
            TcpStream::connect(address).is_ok()
        });
        self.children("/");
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process().assert_running();
        self.process = None;
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().unwrap()
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The setting that points a broker here. The chroot is empty or starts with a slash.
    pub fn setting(&self, chroot: &str) -> String {
        format!("zookeeper.connect={}{chroot}", self.address())
    }

    pub fn data(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// Sorted.
    pub fn children(&self, path: &str) -> Vec<String> {
        let mut names = self.call(async |client| client.list_children(path).await);
        names.sort();
        names
    }

    /// A node's JSON and the session that owns it, if the node exists.
    pub fn get(&self, path: &str) -> Option<(serde_json::Value, i64)> {
        let (data, stat) = self.call(async |client| match client.get_data(path).await {
            Err(Error::NoNode) => Ok(None),
            found => found.map(Some),
        })?;
        Some((serde_json::from_slice(&data).unwrap(), stat.ephemeral_owner))
    }

    /// Makes a node, and its parents if they are missing.
    pub fn create(&self, path: &str, data: &str) {
        self.call(async |client| {
            let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
            client.mkdir(path, &options).await?;
            client.set_data(path, data.as_bytes(), None).await
        });
    }

    /// In a session of its own, until it succeeds.
    pub fn call<T>(&self, call: impl AsyncFn(&Client) -> Result<T, Error>) -> T {
        self.call_through(Client::connector, call)
    }

    /// With a user and a password.
    pub fn call_as<T>(
        &self,
        (user, password): (&'static str, &'static str),
        call: impl AsyncFn(&Client) -> Result<T, Error>,
    ) -> T {
        let connector = || Client::connector().with_sasl(SaslOptions::digest_md5(user, password));
        self.call_through(connector, call)
    }

    fn call_through<T>(
        &self,
        connector: impl Fn() -> Connector,
        call: impl AsyncFn(&Client) -> Result<T, Error>,
    ) -> T {
        let _scope = spawns_core::enter(&Threads);
        let server = self.address().to_string();
        wait_for("ZooKeeper to answer", || {
            block_on(async { call(&connector().connect(&server).await?).await }).ok()
        })
    }
}

/// Where the client library runs its sessions.
struct Threads;

impl spawns_core::Spawn for Threads {
    fn spawn(&self, task: spawns_core::Task) {
        thread::spawn(|| block_on(Box::into_pin(task.future)));
    }
}
