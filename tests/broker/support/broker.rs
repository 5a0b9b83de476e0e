//! A broker under test: its settings, data directory and process, across restarts.
//!
//! With `TEST_BROKER=kafka` in the environment the same tests run against Apache Kafka, which shows whether
//! what a test expects is what Kafka does. Tests of Tailrace's own settings and files then fail, of course.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tempfile::TempDir;

use super::client::Client;
use super::process::{Process, command, tool};
use super::{KIB, files, kafka, wait_for, wait_until};

pub const TAILRACE: &str = env!("CARGO_BIN_EXE_tailrace");

/// The CPUs that this process may use.
pub fn cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    (0..CpuSet::count())
        .filter(|&cpu| allowed.is_set(cpu).unwrap())
        .collect()
}

pub struct Broker {
    // Declared first, so that the process ends before its directory is removed.
    running: Option<(Process, SocketAddr)>,
    is_kafka: bool,
    settings: Vec<String>,
    /// A program, with its options, that becomes the broker once it has set something up.
    launcher: Vec<String>,
    data: PathBuf,
    home: TempDir,
}

impl Broker {
    /// A broker that is not started yet, with a small journal and groups that form at once.
    pub fn new(shards: usize) -> Broker {
        let home = files::scratch();
        let mut broker = Broker {
            running: None,
            is_kafka: env::var("TEST_BROKER").is_ok_and(|name| name == "kafka"),
            settings: Vec::new(),
            launcher: Vec::new(),
            data: home.path().join("data"),
            home,
        };
        broker.set_shards(shards);
        broker.with(&[
            "shard.journal.bytes=16777216",
            "group.initial.rebalance.delay.ms=0",
            "offsets.topic.num.partitions=3",
            "transaction.state.log.num.partitions=3",
        ])
    }

    pub fn kafka() -> Broker {
        Broker {
            is_kafka: true,
            ..Broker::new(1)
        }
    }

    /// Drops the harness's settings, all but the port and the data directory.
    pub fn with_defaults(mut self) -> Broker {
        self.settings.clear();
        self
    }

    pub fn with(mut self, settings: &[&str]) -> Broker {
        settings.iter().for_each(|setting| self.set(setting));
        self
    }

    pub fn with_data(mut self, data: &Path) -> Broker {
        self.data = data.to_owned();
        self
    }

    pub fn started(mut self) -> Broker {
        self.start();
        self
    }

    /// Takes effect at the next start, over any earlier value.
    pub fn set(&mut self, setting: &str) {
        self.settings.push(setting.to_owned());
    }

    pub fn set_shards(&mut self, shards: usize) {
        let cpus = cpus();
        let list: Vec<_> = cpus
            .iter()
            .cycle()
            .take(shards)
            .map(usize::to_string)
            .collect();
        self.set(&format!("shard.cpus={}", list.join(",")));
    }

    /// Runs later starts under strace with these options.
    pub fn set_strace(&mut self, options: &[&str]) {
        // With -D the broker stays our own child, so signals and its exit code need no relay.
        self.launcher = ["strace", "-D", "-f"]
            .iter()
            .chain(options)
            .map(|&word| word.to_owned())
            .collect();
    }

    /// Runs later starts with a resource limit, given as an option of prlimit.
    pub fn set_limit(&mut self, option: &str) {
        self.launcher = vec!["prlimit".into(), option.into()];
    }

    pub fn command(&self) -> Command {
        let mut serve = command(TAILRACE);
        if let Some((program, options)) = self.launcher.split_first() {
            serve = tool(program);
            serve.args(options).arg(TAILRACE);
        }
        serve.current_dir(self.home());
        serve.args([
            "serve",
            "--set",
            "listeners=PLAINTEXT://127.0.0.1:0",
            "--set",
        ]);
        serve.arg(format!("log.dirs={}", self.data.display()));
        for setting in &self.settings {
            serve.args(["--set", setting]);
        }
        serve
    }

    pub fn start(&mut self) {
        if self.is_kafka {
            self.running = Some(kafka::start(&self.data, &self.settings));
        } else {
            self.start_with(self.command());
        }
    }

    pub fn start_with(&mut self, mut serve: Command) {
        assert!(self.running.is_none());
        let mut process = Process::spawn(&mut serve);
        let address = wait_for("the broker to listen", || {
            process.assert_running();
            let log = process.stderr();
            let address = log
                .split_once("listening on ")?
                .1
                .split([' ', ',', ';', '\n'])
                .next()?;
            Some(address.parse().unwrap())
        });
        self.running = Some((process, address));
    }

    /// Attempts a start that must fail without a panic, and returns what the broker said.
    #[track_caller]
    pub fn refusal(&self) -> String {
        let mut process = Process::spawn(&mut self.command());
        let status = wait_for("the start to be refused", || {
            assert!(
                !process.stderr().contains("listening on "),
                "the broker started"
            );
            process.exited()
        });
        assert!(matches!(status.code(), Some(1 | 2)), "{status}");
        process.stderr()
    }

    /// `kill -9` once a start has made this many partition directories, or failing that once it serves.
    pub fn kill_while_starting(&mut self, dirs: usize) {
        let mut process = Process::spawn(&mut self.command());
        wait_until("the start to get under way", || {
            process.assert_running();
            files::count(&self.data) >= dirs || process.stderr().contains("listening on ")
        });
    }

    /// Suspends the process until [`Broker::thaw`].
    pub fn freeze(&mut self) {
        self.process().signal(Signal::SIGSTOP);
        wait_until("the broker to freeze", || !self.is_awake());
    }

    /// Whether it was started, and has not been stopped, killed or frozen since.
    pub fn is_awake(&self) -> bool {
        let state = || proc_status(&self.proc_dir(), "State").expect("the broker is running");
        self.running.is_some() && !state().starts_with('T')
    }

    pub fn thaw(&mut self) {
        self.process().signal(Signal::SIGCONT);
    }

    /// Stops cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        let (mut process, _) = self.running.take().unwrap();
        if self.is_kafka {
            process.signal(Signal::SIGTERM);
            process.wait();
        } else {
            process.stop();
        }
    }

    /// `kill -9`. The broker must not have died by itself before.
    #[track_caller]
    pub fn kill(&mut self) {
        self.process().assert_running();
        self.abandon();
    }

    /// `kill -9`, for a broker that may have had reason to end already.
    pub fn abandon(&mut self) {
        self.process().signal(Signal::SIGKILL);
        self.process().wait();
        self.running = None;
    }

    /// Waits for a line of its log that has all of `parts`.
    #[track_caller]
    pub fn await_log(&mut self, parts: &[&str]) {
        wait_until(&format!("a line with {parts:?}"), || {
            let log = self.process().stderr();
            (log.lines()).any(|line| parts.iter().all(|part| line.contains(part)))
        });
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.running.as_mut().unwrap().0
    }

    pub fn address(&self) -> SocketAddr {
        self.running.as_ref().unwrap().1
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address())
    }

    /// The working directory, which holds the data directory.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn data(&self) -> &Path {
        &self.data
    }

    pub fn partition_dir(&self, topic: &str, partition: i32) -> PathBuf {
        self.data.join(format!("{topic}-{partition}"))
    }

    pub fn segments(&self, topic: &str, partition: i32) -> Vec<PathBuf> {
        files::with_extension(&self.partition_dir(topic, partition), "log")
    }

    pub fn proc_dir(&self) -> PathBuf {
        format!("/proc/{}", self.running.as_ref().unwrap().0.id()).into()
    }

    /// The highest resident memory so far, in bytes.
    pub fn peak_rss(&self) -> usize {
        let peak = proc_status(&self.proc_dir(), "VmHWM").expect("the broker is running");
        peak.trim_end_matches(" kB").parse::<usize>().unwrap() * KIB
    }
}

/// One field from the `status` file of a process or thread.
pub fn proc_status(dir: &Path, field: &str) -> Option<String> {
    let status = fs::read_to_string(dir.join("status")).ok()?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}
