//! What a broker wants of its host. docs/tuning.md gives the reason for each.

mod cpus;
mod memory;
mod network;
mod platform;

use serde::Serialize;

use super::topology::Cpus;
use super::{Change, Host, Topology};
use crate::config::Config;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// The host does not show it, as is usual for a virtual machine's CPU governor.
    Absent,
    /// The finding's changes mend it.
    Tune,
    /// Only the operator can mend it.
    Warn,
    /// A broker would not start, or could lose records.
    Fail,
}

pub struct Finding {
    pub area: &'static str,
    pub subject: String,
    pub status: Status,
    pub found: String,
    /// Empty if nothing is to be done.
    pub wanted: String,
    pub changes: Vec<Change>,
}

/// In the order of the report.
pub fn check(host: &Host, topology: &Topology, config: &Config) -> Vec<Finding> {
    let areas: [(&str, Area); 8] = [
        ("cpu", cpus::governor),
        ("interrupts", network::interrupts),
        ("numa", cpus::numa),
        ("write-back", memory::write_back),
        ("sockets", network::sockets),
        ("limits", memory::limits),
        ("file system", platform::file_systems),
        ("io_uring", platform::io_uring),
    ];
    let mut checker = Checker {
        host,
        topology,
        config,
        shard_cpus: config.shards.iter().map(|shard| shard.cpu).collect(),
        area: "",
        findings: Vec::new(),
    };
    for (area, run) in areas {
        checker.area = area;
        run(&mut checker);
    }
    checker.findings
}

type Area = fn(&mut Checker);

struct Checker<'a> {
    host: &'a Host,
    topology: &'a Topology,
    config: &'a Config,
    shard_cpus: Cpus,
    area: &'static str,
    findings: Vec<Finding>,
}

impl Checker<'_> {
    /// `fault` is a status with what is wanted, or `None` if all is well.
    fn report(&mut self, subject: &str, found: impl ToString, fault: Option<(Status, &str)>) {
        let (status, wanted) = fault.unwrap_or((Status::Ok, ""));
        self.findings.push(Finding {
            area: self.area,
            subject: subject.to_owned(),
            status,
            found: found.to_string(),
            wanted: wanted.to_owned(),
            changes: Vec::new(),
        });
    }

    fn absent(&mut self, subject: &str) {
        self.report(subject, "", Some((Status::Absent, "")));
    }

    /// All is well if there are no changes.
    fn tune(&mut self, subject: &str, found: impl ToString, wanted: &str, changes: Vec<Change>) {
        self.report(
            subject,
            found,
            changes.first().map(|_| (Status::Tune, wanted)),
        );
        self.findings.last_mut().expect("reported above").changes = changes;
    }

    /// Checks a sysctl's last number, which in `tcp_rmem` and its like is the maximum. `nearest`
    /// gives the good value that is nearest to it, so a larger buffer is never made smaller.
    fn sysctl(&mut self, key: &str, nearest: impl Fn(u64) -> u64) {
        let path = sysctl_path(key);
        let found = self.host.read(&path).unwrap_or_default();
        let (others, last) = found.split_at(found.rfind(' ').map_or(0, |at| at + 1));
        let Ok(number) = last.parse() else {
            return self.absent(key);
        };
        let wanted = format!("{others}{}", nearest(number));
        let change = (wanted != found).then(|| Change::of(&path, &found, &wanted));
        self.tune(key, &found, &wanted, Vec::from_iter(change));
    }
}

fn sysctl_path(key: &str) -> String {
    format!("/proc/sys/{}", key.replace('.', "/"))
}
