//! Child processes that cannot outlive their test, and the clients and tools they run.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::{PATIENCE, files, wait_for, wait_within};

/// The first run downloads Kafka and compiles a Go program.
const SETUP_PATIENCE: Duration = Duration::from_secs(1200);
const STDERR_LINES_SHOWN: usize = 40;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Where the clients are, installing them and the system tools on first use.
pub fn installed() -> &'static Path {
    static INSTALLED: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut setup = Process::spawn(&mut command(repository().join("tests/clients/setup")));
        let status = wait_within(SETUP_PATIENCE, "tests/clients/setup", || setup.exited());
        assert!(status.success(), "tests/clients/setup failed");
        repository().join("target/clients")
    });
    &INSTALLED
}

/// A command whose process is killed when the thread that starts it ends, however that happens.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "--"]).arg(program);
    command.stdin(Stdio::null());
    command
}

/// A program that `tests/clients/setup` installs if it is missing.
pub fn tool(program: &str) -> Command {
    installed();
    command(program)
}

/// A class from Kafka's jars or the Java driver.
pub fn java(class: &str) -> Command {
    let jars = fs::read_to_string(installed().join("classpath")).unwrap();
    jvm(
        &format!("{jars}:{}", installed().join("java").display()),
        class,
    )
}

/// Tuned to start quickly.
pub fn jvm(classpath: &str, class: &str) -> Command {
    let mut java = command("java");
    java.args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"])
        .args([
            "-XX:-UsePerfData",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        ])
        .arg(format!(
            "-Djava.io.tmpdir={}",
            files::scratch_root().display()
        ))
        .args(["-cp", classpath, class]);
    java
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let mut process = Process::spawn(command);
    process.succeed();
    process.stdout()
}

/// A running program. Dropping it kills it, and shows the end of its stderr if the test is failing.
pub struct Process {
    child: Child,
    name: String,
    output: TempDir,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Process {
        let output = files::scratch();
        command.stdout(File::create(output.path().join("stdout")).unwrap());
        command.stderr(File::create(output.path().join("stderr")).unwrap());
        let words = command.get_args().skip(3).map(OsStr::to_string_lossy);
        let name = words.collect::<Vec<_>>().join(" ");
        let child = command.spawn().expect("setpriv, from util-linux, runs");
        Process {
            child,
            name,
            output,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        self.whole_lines("stdout")
    }

    /// With a last line that has not ended, too.
    pub fn stdout_bytes(&self) -> Vec<u8> {
        fs::read(self.output.path().join("stdout")).unwrap()
    }

    pub fn stderr(&self) -> String {
        self.whole_lines("stderr")
    }

    fn whole_lines(&self, stream: &str) -> String {
        let bytes = fs::read(self.output.path().join(stream)).unwrap();
        let end = bytes.iter().rposition(|&byte| byte == b'\n');
        String::from_utf8_lossy(&bytes[..end.map_or(0, |at| at + 1)]).into_owned()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once reaped, the id may belong to another process.
        if self.exited().is_none() {
            kill(Pid::from_raw(self.id() as i32), signal).unwrap();
        }
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert_eq!(self.exited(), None, "{} has ended", self.name);
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let what = format!("{} to end within {PATIENCE:?}", self.name);
        wait_for(&what, || self.exited())
    }

    #[track_caller]
    pub fn succeed(&mut self) {
        let status = self.wait();
        assert!(
            status.success(),
            "{}: {status}\n{}",
            self.name,
            self.stdout()
        );
    }

    /// Sends SIGTERM and expects exit code 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.assert_running();
        self.signal(Signal::SIGTERM);
        self.succeed();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let ended = self.exited();
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let stderr = self.stderr();
            let lines: Vec<_> = stderr.lines().collect();
            let tail = &lines[lines.len().saturating_sub(STDERR_LINES_SHOWN)..];
            let state = ended.map_or("running".into(), |status| status.to_string());
            eprintln!("--- {} ({state})\n{}", self.name, tail.join("\n"));
        }
    }
}
