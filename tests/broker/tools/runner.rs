//! Kafka's command-line tools, all in one JVM.

use std::fs;
use std::io::{self, PipeWriter, Write};
use std::net::SocketAddr;

use tempfile::TempDir;

use crate::support::process::{Process, java};
use crate::support::{files, wait_for};

/// By the name of the script, without `kafka-` and `.sh`.
const CLASSES: &[(&str, &str)] = &[
    ("acls", "AclCommand"),
    ("cluster", "ClusterTool"),
    ("configs", "ConfigCommand"),
    ("console-consumer", "consumer.ConsoleConsumer"),
    ("console-producer", "ConsoleProducer"),
    ("consumer-groups", "consumer.group.ConsumerGroupCommand"),
    ("delete-records", "DeleteRecordsCommand"),
    ("get-offsets", "GetOffsetShell"),
    ("groups", "GroupsCommand"),
    ("leader-election", "LeaderElectionCommand"),
    ("log-dirs", "LogDirsCommand"),
    ("reassign-partitions", "reassign.ReassignPartitionsCommand"),
    ("topics", "TopicCommand"),
    ("transactions", "TransactionsCommand"),
];

pub struct Tools {
    process: Process,
    input: PipeWriter,
    /// How much of the output belongs to earlier commands.
    seen: usize,
    home: TempDir,
}

impl Tools {
    pub fn start() -> Tools {
        let (home, (stdin, input)) = (files::scratch(), io::pipe().unwrap());
        Tools {
            process: Process::spawn(java("Tools").current_dir(home.path()).stdin(stdin)),
            input,
            seen: 0,
            home,
        }
    }

    /// In the tools' working directory.
    pub fn write_file(&self, name: &str, text: &str) {
        fs::write(self.home.path().join(name), text).unwrap();
    }

    /// Runs `TOOL ARGUMENT... [< FILE]`, and returns its exit status and all that it printed.
    #[track_caller]
    pub fn try_run(&mut self, broker: SocketAddr, line: &str) -> (i32, String) {
        let (name, rest) = line.split_once(' ').unwrap();
        let class = CLASSES.iter().find(|tool| tool.0 == name).unwrap().1;
        let (arguments, input) = rest.split_at(rest.find(" < ").unwrap_or(rest.len()));
        let bootstrap = format!("--bootstrap-server {broker}");
        // One tool wants it before its subcommand, and the others after.
        let words = match name {
            "transactions" => [&bootstrap, arguments],
            _ => [arguments, &bootstrap],
        };
        writeln!(self.input, "{class} {}{input}", words.join(" ")).unwrap();
        wait_for(line, || {
            self.process.assert_running();
            let output = self.process.stdout();
            let (printed, status) = output[self.seen..].split_once("\n== exit ")?;
            self.seen = output.len();
            Some((status.trim().parse().unwrap(), printed.to_owned()))
        })
    }

    #[track_caller]
    pub fn run(&mut self, broker: SocketAddr, line: &str) -> String {
        let (status, printed) = self.try_run(broker, line);
        assert_eq!(status, 0, "{line}: {printed}");
        printed
    }
}
