//! Runs the commands of docs/security.md, with free ports in place of the page's.

use std::net::TcpStream;
use std::path::Path;
use std::{env, fs};

use crate::support::broker::{TAILRACE, cpus};
use crate::support::port::Port;
use crate::support::process::{Process, command, installed, jvm, repository, run, tool};
use crate::support::{files, wait_for, wait_until};

const PORTS: [u16; 10] = [2281, 9093, 9094, 9095, 9193, 9194, 9195, 9643, 9644, 9645];
const ZOOKEEPER: &str = "zkServer.sh start-foreground ./zoo.cfg";

/// Starts a command that the page leaves in the background, and waits until it serves.
fn start(line: &str, home: &Path, zookeeper: &Port) -> Process {
    if line == ZOOKEEPER {
        let jars = fs::read_to_string(installed().join("zookeeper-classpath")).unwrap();
        let mut java = jvm(&jars, "org.apache.zookeeper.server.quorum.QuorumPeerMain");
        let mut process = Process::spawn(java.arg("./zoo.cfg").current_dir(home));
        wait_until("ZooKeeper to listen", || {
            process.assert_running();
            TcpStream::connect(zookeeper.address()).is_ok()
        });
        return process;
    }
    let small = format!(
        "--set shard.journal.bytes=16777216 --set shard.cpus={}",
        cpus()[0]
    );
    let words = line.strip_prefix("tailrace ").unwrap().split_whitespace();
    let mut serve = command(TAILRACE);
    let mut process = Process::spawn(serve.args(words).args(small.split(' ')).current_dir(home));
    wait_for("the broker to listen", || {
        process.assert_running();
        process.stderr().contains("listening on ").then_some(())
    });
    process
}

#[test]
fn the_page_leads_from_nothing_to_a_locked_down_cluster() {
    let (home, ports) = (files::scratch(), PORTS.map(|_| Port::reserve()));
    let numbers = regex_lite::Regex::new(r"\b\d{4}\b").unwrap();
    let page = fs::read_to_string(repository().join("docs/security.md")).unwrap();
    let page = numbers.replace_all(&page, |found: &regex_lite::Captures| {
        let place = PORTS.iter().position(|port| port.to_string() == found[0]);
        place.map_or(found[0].to_owned(), |place| {
            ports[place].address().port().to_string()
        })
    });
    let programs = Path::new(TAILRACE).parent().unwrap().display();
    let path = format!("{programs}:{}", env::var("PATH").unwrap());
    let shell = |script: &str| {
        let mut bash = tool("bash");
        run(bash
            .args(["-euc", script])
            .env("PATH", &path)
            .current_dir(home.path()))
    };
    let (mut servers, mut printed) = (Vec::new(), String::new());
    let blocks = page
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0);
    for block in blocks.map(|block| block.replace("\\\n", " ")) {
        let (background, script): (Vec<&str>, Vec<&str>) =
            block.lines().partition(|line| line.ends_with(" &"));
        printed += &shell(&script.join("\n"));
        for line in background {
            servers.push(start(line.trim_end_matches(" &"), home.path(), &ports[0]));
        }
    }
    assert!(
        printed.contains("first-order") && !printed.contains("forged-order"),
        "{printed}"
    );

    let mut logs = String::from_iter(servers[1..].iter().map(Process::stderr));
    servers[1..].iter_mut().for_each(Process::stop);
    let audit = shell("cat audit-*.log");
    for (event, user, action) in [
        ("login", "billing", "SCRAM-SHA-512"),
        ("change", "admin", "AlterUserScramCredentials"),
        ("change", "admin", "CreateAcls"),
        ("refusal", "billing", ""),
    ] {
        let who = format!(r#""event":"{event}","principal":"User:{user}""#);
        let what = format!(r#""listener":"SASL_SSL","action":"{action}"#);
        assert!(
            audit
                .lines()
                .any(|it| it.contains(&who) && it.contains(&what)),
            "no {who} in {audit}"
        );
    }
    logs += &audit;
    for password in shell("cat *.password").lines() {
        assert!(!logs.contains(password) && !printed.contains(password));
    }
}
