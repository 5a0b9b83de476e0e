//! Plays a script of commands against a broker, and keeps what they print.
//!
//! | A line that starts with | Means |
//! |---|---|
//! | `$ COMMAND` | Run it once. After it, `\| sort` sorts the lines, `\| grep REGEX` picks some, and `\| drop REGEX` cuts text out |
//! | `? COMMAND` | Run it until it prints what it should, since a change takes a while to show in Kafka |
//! | two spaces | The command above prints this. It exits with 0, unless this says `exit 1` |
//! | `> FILE TEXT` | Write a file, where `\n` ends a line |
//! | `+ GROUP TOPIC PROTOCOL [INSTANCE]`, `- GROUP` | A consumer joins, or is closed |
//! | `~ ID TOPIC ENDING` | A transaction writes two records to partition 0. Its ending is `commit`, `abort` or `open` |

use std::iter;
use std::net::SocketAddr;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::runner::Tools;
use crate::clients::Library;
use crate::frameworks::python;
use crate::members::Members;
use crate::support::process::run;
use crate::support::{wait_to_see, wait_until};

/// What differs between two runs against Kafka itself.
const MASKS: [(&str, &str); 9] = [
    (r"(?m)^\s+(at |\.\.\. \d+ more).*$", ""),
    (r"127\.0\.0\.1:\d+", "<address>"),
    (r#"/[^ "]*/data\b"#, "<directory>"),
    (r"TopicId: [\w-]{22}", "TopicId: <id>"),
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "<uuid>"),
    (r" [\w+/-]{22} +/127", " <member> /127"),
    (r"adminclient-\d+", "<client>"),
    (r"\b1\d{12}\b", "<time>"),
    (r"[ \t]+", " "),
];

fn mask(printed: &str) -> String {
    static PATTERNS: LazyLock<[Regex; MASKS.len()]> =
        LazyLock::new(|| MASKS.map(|mask| Regex::new(mask.0).unwrap()));
    // A broker's error is known by its class. Its message is for people, and ours are in our own words.
    static ERROR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"org\.apache\.kafka\.common\.(?:errors\.)?\w+Exception: (.+)").unwrap()
    });
    let mut text = printed.to_owned();
    for error in ERROR.captures_iter(printed) {
        text = text.replace(&error[1], "<message>");
    }
    for (pattern, (_, mask)) in PATTERNS.iter().zip(MASKS) {
        text = pattern.replace_all(&text, mask).into_owned();
    }
    text
}

/// The masked and filtered output of one command, and its exit status.
fn output(tools: &mut Tools, broker: SocketAddr, command: &str) -> String {
    let mut stages = command.split(" | ");
    let (status, printed) = tools.try_run(broker, stages.next().unwrap());
    let printed = mask(&printed);
    let mut lines: Vec<_> = printed.lines().map(|line| line.trim().to_owned()).collect();
    lines.retain(|line| !line.is_empty());
    for stage in stages {
        let (filter, pattern) = stage.split_once(' ').unwrap_or((stage, ""));
        let pattern = Regex::new(pattern).unwrap();
        match filter {
            "sort" => lines.sort(),
            "grep" => lines.retain(|line| pattern.is_match(line)),
            "drop" => lines
                .iter_mut()
                .for_each(|line| *line = pattern.replace_all(line, "").into_owned()),
            _ => panic!("{command}"),
        }
    }
    format!("{}\nexit {status}", lines.join("\n"))
}

/// Returns each command with its output.
pub fn play<'a>(script: &'a str, tools: &mut Tools, broker: SocketAddr) -> Vec<(&'a str, String)> {
    let mut members = Members::start(Library::ConfluentKafka, &broker.to_string());
    let mut transcript = Vec::new();
    let mut lines = script.lines().filter(|line| !line.is_empty()).peekable();
    while let Some(line) = lines.next() {
        let (sign, rest) = line.split_once(' ').unwrap();
        let (first, others) = rest.split_once(' ').unwrap_or((rest, ""));
        match sign {
            "#" => {}
            ">" => tools.write_file(first, &(others.replace("\\n", "\n") + "\n")),
            "+" => members.join(first, 'a', others),
            "~" => drop(run(python("transact.py")
                .arg(broker.to_string())
                .args(rest.split(' ')))),
            "-" => {
                members.leave(first, 'a');
                wait_until("the consumer to close", || {
                    members.catch_up();
                    members.groups[first].members.is_empty()
                });
            }
            "$" | "?" => {
                let indented = iter::from_fn(|| lines.next_if(|line| line.starts_with(' ')));
                let mut expected: Vec<_> = indented.map(str::trim).collect();
                if !expected.contains(&"exit 1") {
                    expected.push("exit 0");
                }
                let holds = |found: &String| expected.iter().all(|part| found.contains(part));
                let mut found = output(tools, broker, rest);
                if sign == "?" && !holds(&found) {
                    found = wait_to_see(line, || output(tools, broker, rest), holds);
                }
                assert!(
                    holds(&found),
                    "{line}\nprinted\n{found}\nand not {expected:#?}"
                );
                transcript.push((rest, found));
            }
            _ => panic!("{line}"),
        }
    }
    transcript
}
