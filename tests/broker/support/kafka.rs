//! Apache Kafka itself: a one-node KRaft broker, and the tool that checks segment files.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use super::client::Client;
use super::process::{Process, java, run};
use super::{files, requests, wait_until};

const SETTINGS: &str = "process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.abort.timed.out.transaction.cleanup.interval.ms=100
log.cleaner.enable=false
log.initial.task.delay.ms=100
num.io.threads=2
num.network.threads=2";

/// Writes a configuration for two free ports, and has Kafka format `data` if it is new.
pub fn format(data: &Path, settings: &[String]) -> (PathBuf, SocketAddr) {
    let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [broker, controller] = ports.each_ref().map(|port| port.local_addr().unwrap());
    let file = data.with_extension("properties");
    let text = format!(
        "{SETTINGS}\nlog.dirs={}\nlisteners=PLAINTEXT://{broker},CONTROLLER://{controller}\n\
         controller.quorum.voters=1@{controller}\n{}\n",
        data.display(),
        settings.join("\n"),
    );
    fs::write(&file, text).unwrap();
    if !data.join("meta.properties").exists() {
        let arguments = [
            "format",
            "--cluster-id",
            "dGFpbHJhY2UtdGVzdHMtMQ",
            "--config",
        ];
        run(java("kafka.tools.StorageTool").args(arguments).arg(&file));
    }
    (file, broker)
}

pub fn start(data: &Path, settings: &[String]) -> (Process, SocketAddr) {
    let (file, address) = format(data, settings);
    let mut process = Process::spawn(java("kafka.Kafka").arg(file));
    wait_until("Kafka to serve", || {
        process.assert_running();
        let answer = Client::try_connect(address)
            .and_then(|mut client| client.try_call(&requests::metadata(&[])));
        answer.is_ok_and(|metadata| !metadata.brokers.is_empty())
    });
    (process, address)
}

/// Has DumpLogSegments check every segment and index below `dirs`, and returns how many records it counted.
pub fn dump_log_segments(dirs: &[PathBuf]) -> usize {
    let mut paths = Vec::new();
    for log in dirs
        .iter()
        .flat_map(|dir| files::with_extension(dir, "log"))
    {
        for extension in ["log", "index", "timeindex"] {
            let path = log.with_extension(extension);
            assert!(path.exists(), "{} is missing", path.display());
            paths.push(path.display().to_string());
        }
    }
    // The list is too long for a command line, so Java reads it from a file.
    let home = files::scratch();
    let arguments = home.path().join("arguments");
    let text = format!(
        "org.apache.kafka.tools.DumpLogSegments --deep-iteration --files {:?}",
        paths.join(",")
    );
    fs::write(&arguments, text).unwrap();
    let mut dump = Process::spawn(&mut java(&format!("@{}", arguments.display())));
    dump.succeed();
    // The tool exits with 0 whatever it finds. Mismatches go to stderr, damage to stdout.
    let (stdout, stderr) = (dump.stdout(), dump.stderr());
    // It reads each file alone and expects offset 0 first, so it notes the start of every later segment.
    let has_gaps = dirs.iter().any(|dir| dir.join("compacted").exists());
    let is_expected = |line: &str| {
        line.starts_with("Non-consecutive offsets in ")
            || line.starts_with("  -1 is followed by ")
            || (has_gaps && line.contains(" is followed by "))
    };
    assert_eq!(stderr.lines().find(|line| !is_expected(line)), None);
    for line in stdout.lines() {
        assert!(
            !line.contains("isvalid: false") && !line.contains("invalid bytes"),
            "{line}"
        );
    }
    let count = |start| {
        stdout
            .lines()
            .filter(|line| line.starts_with(start))
            .count()
    };
    assert_eq!(count("Dumping "), paths.len());
    count("| offset: ")
}
