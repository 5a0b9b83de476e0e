//! The broker's own log.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use nix::fcntl::{FcntlArg, fcntl};
use serde_json::Value;

use super::http::{Web, total};
use super::watched;
use crate::support::client::Client;
use crate::support::port::Port;
use crate::support::process::Process;
use crate::support::{wait_for, wait_until};

#[test]
fn json_lines_have_a_time_a_level_and_a_message_to_the_end() {
    let broker = watched(1).with(&["logging.format=json"]);
    let mut process = Process::spawn(&mut broker.command());
    wait_until("the start", || process.stderr().contains("listening on"));
    let refused = Process::spawn(&mut broker.command());
    wait_until("the refusal", || refused.stderr().contains("ERROR"));
    process.stop();
    for (log, level) in [(process.stderr(), "INFO"), (refused.stderr(), "ERROR")] {
        let parse = |line| serde_json::from_str::<Value>(line).unwrap();
        let lines: Vec<_> = log.lines().map(parse).collect();
        let is_whole = |line: &Value| line["timestamp"].is_string() && line["message"].is_string();
        assert!(lines.iter().all(is_whole), "{log}");
        assert_eq!(lines.last().unwrap()["level"], level);
    }
    assert!(process.stderr().contains(r#""message":"stopped""#));
}

#[test]
fn a_higher_level_leaves_the_rest_out() {
    let port = Port::reserve();
    let listener = format!("listeners=PLAINTEXT://{}", port.address());
    let broker = watched(1).with(&["logging.level=warn", &listener]);
    let mut process = Process::spawn(&mut broker.command());
    let mut client = wait_for("the port", || Client::try_connect(port.address()).ok());
    std::io::Write::write_all(&mut client.socket, &[0xff; 16]).unwrap();
    wait_until("a warning", || process.stderr().contains("WARN"));
    process.stop();
    assert!(!process.stderr().contains("INFO"), "{}", process.stderr());
}

#[test]
fn a_standard_error_that_nobody_reads_holds_up_nothing() {
    let broker = watched(1);
    let mut process = broker.command().stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = BufReader::new(process.stderr.take().unwrap());
    let mut log = String::new();
    while !log.contains("listening on ") {
        assert!(pipe.read_line(&mut log).unwrap() > 0, "{log}");
    }
    let room = fcntl(pipe.get_ref(), FcntlArg::F_SETPIPE_SZ(4096)).unwrap() as usize;
    let mut filler = std::fs::File::create(format!("/proc/{}/fd/2", process.id())).unwrap();
    std::io::Write::write_all(&mut filler, &vec![b'\n'; room]).unwrap();

    let address = log.split_once("listening on ").unwrap().1;
    let address = address
        .split([' ', ',', '\n'])
        .next()
        .unwrap()
        .parse()
        .unwrap();
    // The shard logs this one.
    let mut bad = Client::connect(address);
    std::io::Write::write_all(&mut bad.socket, &[0xff; 16]).unwrap();
    bad.assert_closed("a frame of negative size");
    Client::connect(address).create_topic("orders", 1, &[]);
    let series = Web::in_log(&log).unwrap().series();
    assert_eq!(total(&series, "tailrace_shard_leaders"), 1.0);

    while !log.contains("closing the connection") {
        assert!(pipe.read_line(&mut log).unwrap() > 0, "{log}");
    }
    process.kill().unwrap();
    process.wait().unwrap();
}
