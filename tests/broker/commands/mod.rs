//! The commands of `tailrace` that operators type, against Tailrace and against Apache Kafka.

mod cluster;
mod copy;
mod groups;
mod logs;
mod records;
mod security;
mod topics;
mod transactions;

use std::fs::{self, File};
use std::io::{self, PipeWriter, Write};
use std::net::TcpListener;
use std::process::{Command, ExitStatus};

use serde_json::Value;

use crate::support::broker::{Broker, TAILRACE};
use crate::support::port::Port;
use crate::support::process::{Process, command, run};
use crate::support::{files, wait_until};

/// Gives its arguments a terminal, and exits as they do.
const ON_A_TERMINAL: &str =
    "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";

/// Runs lines of words, with the same last words after each.
struct Cli(Vec<String>);

struct Outcome {
    status: ExitStatus,
    stdout: Vec<u8>,
    stderr: String,
}

impl Cli {
    fn of(broker: &Broker) -> Cli {
        Cli::at(&broker.address().to_string())
    }

    fn at(bootstrap: &str) -> Cli {
        Cli(vec!["--bootstrap".to_owned(), bootstrap.to_owned()])
    }

    fn offline() -> Cli {
        Cli(Vec::new())
    }

    fn command(&self, line: &str) -> Command {
        let mut tailrace = command(TAILRACE);
        tailrace.args(line.split_whitespace()).args(&self.0);
        tailrace
    }

    fn run(&self, line: &str, input: &[u8]) -> Outcome {
        let home = files::scratch();
        let path = home.path().join("input");
        fs::write(&path, input).unwrap();
        let mut process = Process::spawn(self.command(line).stdin(File::open(path).unwrap()));
        Outcome::of(&mut process)
    }

    /// Starts it, with a pipe to its standard input.
    fn start(&self, line: &str) -> (Process, PipeWriter) {
        piped(self.command(line))
    }

    /// Waits for each prompt and types its answer. All that it shows comes as stdout.
    fn on_a_terminal(&self, line: &str, dialogue: &[(&str, &str)]) -> Outcome {
        let mut python = command("python3");
        python.env("TERM", "xterm");
        python.args(["-c", ON_A_TERMINAL, TAILRACE]);
        python.args(line.split_whitespace()).args(&self.0);
        let (mut process, mut keyboard) = piped(python);
        for (prompt, answer) in dialogue {
            wait_until(prompt, || {
                process.assert_running();
                String::from_utf8_lossy(&process.stdout_bytes()).contains(prompt)
            });
            // What is typed before the echo is turned off is thrown away.
            std::thread::sleep(std::time::Duration::from_millis(300));
            writeln!(keyboard, "{answer}").unwrap();
        }
        Outcome::of(&mut process)
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        self.run(line, b"").success()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    fn json_lines(&self, line: &str) -> Vec<Value> {
        let lines = self.ok(&format!("{line} --json"));
        lines
            .lines()
            .map(|it| serde_json::from_str(it).unwrap())
            .collect()
    }

    #[track_caller]
    fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> String {
        self.run(line, input.as_ref()).success()
    }

    #[track_caller]
    fn fails(&self, line: &str, cause: &str) {
        self.run(line, b"").failure(cause);
    }
}

fn piped(mut command: Command) -> (Process, PipeWriter) {
    let (reader, writer) = io::pipe().unwrap();
    (Process::spawn(command.stdin(reader)), writer)
}

impl Outcome {
    #[track_caller]
    fn of(process: &mut Process) -> Outcome {
        Outcome {
            status: process.wait(),
            stdout: process.stdout_bytes(),
            stderr: process.stderr(),
        }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    #[track_caller]
    fn success(self) -> String {
        assert!(
            self.status.success(),
            "{}{:.2000}",
            self.stderr,
            self.text()
        );
        self.text()
    }

    /// It must have said one line, which has `cause` in it.
    #[track_caller]
    fn failure(self, cause: &str) -> String {
        let said = &self.stderr;
        assert!(
            matches!(self.status.code(), Some(1 | 2)),
            "{}: {said}",
            self.status
        );
        let is_clear = said.starts_with("error: ") && said.contains(cause);
        assert!(
            is_clear && said.lines().count() == 1,
            "{cause:?} in {said:?}"
        );
        self.text()
    }
}

/// One field of each object in an array.
fn column(rows: &Value, key: &str) -> Value {
    let rows = rows.as_array().unwrap();
    rows.iter().map(|row| row[key].clone()).collect()
}

/// The numbers, a line each.
fn lines(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

#[track_caller]
fn assert_same_lines(found: &str, expected: &str) {
    let [mut found, mut expected] = [found, expected].map(|text| Vec::from_iter(text.lines()));
    found.sort_unstable();
    expected.sort_unstable();
    assert!(
        found == expected,
        "{} lines for {}",
        found.len(),
        expected.len()
    );
}

#[test]
fn the_commands_work_on_kafka() {
    let broker = Broker::kafka().with(&security::AUTHORIZER).started();
    topics::manage(&broker);
    records::round_trips(&broker);
    records::positions(&broker);
    groups::lag_and_resets(&broker);
    security::acls(&broker);
    security::users(&broker);
    transactions::only_committed_records(&broker);
    cluster::one_broker(&broker);
}

#[test]
fn a_broker_that_is_not_there_gives_one_line() {
    let closed = Port::reserve();
    let cli = Cli::at(&closed.address().to_string());
    for line in [
        "topic list",
        "group list",
        "cluster status",
        "cluster health",
        "user list",
        "acl list",
        "produce orders",
        "consume orders",
    ] {
        cli.fails(
            line,
            &format!("cannot connect to a broker: {}", closed.address()),
        );
    }
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let cli = Cli::at(&silent.local_addr().unwrap().to_string());
    cli.fails("topic list --timeout 1", "no answer in time");
}

#[test]
fn a_wrong_flag_gives_one_line() {
    let closed = Port::reserve();
    let cli = Cli::at(&closed.address().to_string());
    for (line, cause) in [
        ("topic lst", "'list'"),
        ("topic create", "<TOPIC>"),
        ("topic create a --partition 3", "'--partitions'"),
        ("topic create a --partitions 0", "--partitions"),
        ("topic list --bootstrap nowhere", "expected HOST:PORT"),
        (
            "topic list --command-config /missing.properties",
            "missing.properties",
        ),
        ("group reset g --to yesterday", "expected start, end"),
        ("produce a --compression brotli", "zstd"),
        ("produce a /missing.txt", "missing.txt"),
        ("produce a /", "it is a directory"),
        ("consume a --format %q", "%k"),
        ("consume a --json --format %v", "--json"),
        ("user create a --password secret", "'--password-file'"),
        (
            "acl create --principal a --topic t --operation reed",
            "read",
        ),
        ("acl create --principal a --topic t", "--operation"),
        ("acl delete --yes", "say which ACLs"),
    ] {
        cli.fails(line, cause);
    }
}

#[test]
fn help_has_examples_and_a_shell_accepts_the_completions() {
    let cli = Cli::offline();
    for name in [
        "topic", "group", "cluster", "user", "acl", "produce", "consume", "log",
    ] {
        let help = cli.ok(&format!("{name} --help"));
        assert!(help.contains(&format!("  tailrace {name} ")), "{help}");
    }
    let home = files::scratch();
    let script = home.path().join("completions");
    fs::write(&script, cli.ok("completions bash")).unwrap();
    let complete = "source \"$0\"; COMP_WORDS=(tailrace topic add); COMP_CWORD=2; \
                    _tailrace tailrace add topic; echo \"${COMPREPLY[@]}\"";
    let offered = run(command("bash").args(["-c", complete]).arg(script));
    assert_eq!(offered, "add-partitions\n");
    for shell in ["zsh", "fish"] {
        assert!(
            cli.ok(&format!("completions {shell}"))
                .contains("add-partitions")
        );
    }
}
