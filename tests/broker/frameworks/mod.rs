//! Transactions as applications use them: three client libraries, Kafka Streams, Kafka Connect, MirrorMaker 2 and
//! the examples of docs/delivery.md, with processes killed under them.

mod connect;
mod delivery;
mod mirror;
mod observe;
mod streams;
mod transform;

use std::io::{self, PipeWriter, Write};
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::cluster::Cluster;
use crate::support::process::{Process, command, installed, repository};
use crate::support::wait_until;

/// A script in `tests/clients/python`, which may import the examples.
pub fn python(script: &str) -> Command {
    let mut python = command(installed().join("python/bin/python"));
    python.env("PYTHONPATH", repository().join("examples/delivery"));
    python.arg(repository().join("tests/clients/python").join(script));
    python
}

/// A process that takes its cues from standard input, and prints a word for each thing that it does.
struct Application {
    process: Process,
    cues: PipeWriter,
}

impl Application {
    fn start(command: &mut Command) -> Application {
        let (stdin, cues) = io::pipe().unwrap();
        Application {
            process: Process::spawn(command.stdin(stdin)),
            cues,
        }
    }

    fn cue(&mut self) {
        writeln!(self.cues).unwrap();
    }

    fn times(&self, word: &str) -> usize {
        let printed = self.process.stdout();
        printed.lines().filter(|line| *line == word).count()
    }

    #[track_caller]
    fn await_word(&mut self, word: &str, times: usize) {
        wait_until(&format!("the application to say {word}"), || {
            self.process.assert_running();
            self.times(word) >= times
        });
    }
}

/// `kill -9`, of a process that must still run.
#[track_caller]
fn kill(process: &mut Process) {
    process.assert_running();
    process.signal(Signal::SIGKILL);
    process.wait();
}

/// Kills a broker while `topics[0]` has an open transaction, has `await_progress` see the application carry on
/// without it, and brings it back.
fn crash_broker(
    cluster: &mut Cluster,
    id: i32,
    topics: &[&str],
    await_progress: impl FnOnce(&Cluster),
) {
    observe::await_open_transaction(&mut cluster.client(), topics[0]);
    cluster[id].kill();
    await_progress(cluster);
    cluster.start(id);
    for topic in topics
        .iter()
        .chain(&["__transaction_state", "__consumer_offsets"])
    {
        cluster.await_in_sync(topic);
    }
}
