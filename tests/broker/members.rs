//! Many group members of one client library, in one process, and what they have reported.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, PipeWriter, Write};

use crate::clients::Library;
use crate::support::process::Process;

#[derive(Debug, Default)]
pub struct Member {
    /// Each is `TOPIC[PARTITION]`.
    pub owned: BTreeSet<String>,
    /// How often it was given or lost a partition.
    pub changes: usize,
}

#[derive(Debug, Default)]
pub struct Group {
    /// From their joining until their client is closed.
    pub members: BTreeMap<char, Member>,
    /// By `TOPIC[PARTITION]`, the offsets that any member has read, in order.
    pub read: BTreeMap<String, Vec<i64>>,
}

pub struct Members {
    process: Process,
    input: PipeWriter,
    /// How much of the output is in `groups`.
    seen: usize,
    pub groups: BTreeMap<String, Group>,
}

impl Members {
    pub fn start(library: Library, bootstrap: &str) -> Members {
        let (stdin, input) = io::pipe().unwrap();
        Members {
            process: Process::spawn(library.at(bootstrap).arg("members").stdin(stdin)),
            input,
            seen: 0,
            groups: BTreeMap::new(),
        }
    }

    /// `how` is the topic, the protocol and any instance id.
    pub fn join(&mut self, group: &str, member: char, how: &str) {
        writeln!(self.input, "join {group}/{member} {group} {how}").unwrap();
        let members = &mut self.groups.entry(group.to_owned()).or_default().members;
        assert!(members.insert(member, Member::default()).is_none());
    }

    pub fn leave(&mut self, group: &str, member: char) {
        writeln!(self.input, "leave {group}/{member}").unwrap();
    }

    /// Takes in what was printed since the last call. No partition may ever have two owners in a group.
    #[track_caller]
    pub fn catch_up(&mut self) {
        self.process.assert_running();
        let output = self.process.stdout();
        for line in output[self.seen..].lines() {
            let words: Vec<_> = line.split(' ').collect();
            let (group, name) = words[0].split_once('/').unwrap();
            let (group, name) = (self.groups.get_mut(group).unwrap(), name.parse().unwrap());
            match words[1..] {
                ["record", topic, offset, partition, ..] => {
                    let read = group.read.entry(format!("{topic}[{partition}]"));
                    read.or_default().push(offset.parse().unwrap());
                }
                ["assigned", ref owned @ ..] => {
                    let owned: BTreeSet<_> = owned.iter().map(|&one| one.to_owned()).collect();
                    for (other, member) in &group.members {
                        let is_exclusive = *other == name || member.owned.is_disjoint(&owned);
                        assert!(is_exclusive, "{line}, while {other} has {member:?}");
                    }
                    let member = group.members.get_mut(&name).unwrap();
                    member.changes += member.owned.symmetric_difference(&owned).count();
                    member.owned = owned;
                }
                ["left"] => drop(group.members.remove(&name)),
                _ => panic!("{line}"),
            }
        }
        self.seen = output.len();
    }
}
