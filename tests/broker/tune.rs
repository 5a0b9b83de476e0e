//! `tailrace tune`, on a made-up host. Nothing here changes the real one.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Output;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::broker::TAILRACE;
use crate::support::files;
use crate::support::process::{command, repository};

const SHARDS: &str = "shard.cpus=1-3,9-11,5-7,13-15";
const JOURNAL: &str = "run/tailrace-tune.json";

/// As a distribution leaves a server: two sockets of four cores of two threads, 64 GiB, one network
/// card on node 1, and a disk on each node.
struct FakeHost(TempDir);

impl FakeHost {
    fn new() -> FakeHost {
        let host = FakeHost(files::scratch());
        host.set("sys/devices/system/cpu/online", "0-15");
        for cpu in 0..16 {
            let dir = format!("sys/devices/system/cpu/cpu{cpu}");
            let threads = format!("{},{}", cpu % 8, cpu % 8 + 8);
            host.set(&format!("{dir}/topology/thread_siblings_list"), &threads);
            host.set(&format!("{dir}/cpufreq/scaling_governor"), "powersave");
            host.set(
                &format!("{dir}/cpufreq/scaling_available_governors"),
                "performance powersave",
            );
        }
        for (interrupt, cpus) in [(40, "0-15"), (41, "4"), (42, "4"), (43, "4")] {
            host.set(
                &format!("sys/devices/pci1/card/msi_irqs/{interrupt}"),
                "msix",
            );
            host.set(&format!("proc/irq/{interrupt}/smp_affinity_list"), cpus);
        }
        let mounts = "20 1 8:1 / / rw,relatime - ext4 /dev/sda1 rw\n\
            21 20 259:0 / /srv/disk\\040a rw,noatime shared:5 - xfs /dev/nvme0n1 rw\n\
            22 20 259:1 / /srv/b rw,noatime - xfs /dev/nvme1n1 rw\n\
            23 20 0:30 / /tmp rw - tmpfs tmpfs rw\n\
            24 20 8:2 / /fast rw,noatime - ext4 /dev/sda2 rw,nobarrier\n\
            25 20 0:31 / /pool rw,relatime - btrfs /dev/sdb rw";
        for (path, value) in [
            ("sys/devices/system/node/node0/cpulist", "0-3,8-11"),
            ("sys/devices/system/node/node1/cpulist", "4-7,12-15"),
            ("sys/devices/pci0/numa_node", "0"),
            ("sys/devices/pci1/numa_node", "1"),
            ("sys/class/net/eth0/operstate", "up"),
            ("sys/class/net/lo/operstate", "unknown"),
            ("proc/self/mountinfo", mounts),
            ("proc/sys/kernel/osrelease", "6.12.9-amd64"),
            ("proc/sys/kernel/io_uring_disabled", "0"),
            ("proc/sys/kernel/numa_balancing", "1"),
            ("proc/sys/vm/zone_reclaim_mode", "0"),
            ("proc/sys/vm/dirty_background_bytes", "0"),
            ("proc/sys/vm/dirty_background_ratio", "10"),
            ("proc/sys/vm/dirty_bytes", "0"),
            ("proc/sys/vm/dirty_ratio", "20"),
            ("proc/sys/vm/swappiness", "60"),
            ("proc/sys/net/core/somaxconn", "65535"),
            ("proc/sys/net/core/netdev_max_backlog", "1000"),
            ("proc/sys/net/core/rmem_max", "212992"),
            ("proc/sys/net/ipv4/tcp_max_syn_backlog", "4096"),
            ("proc/sys/net/ipv4/tcp_rmem", "4096\t131072\t6291456"),
            ("proc/sys/net/ipv4/tcp_wmem", "4096\t16384\t33554432"),
            ("proc/sys/net/ipv4/tcp_slow_start_after_idle", "1"),
        ] {
            host.set(path, value);
        }
        for (link, device) in [
            ("sys/class/net/eth0/device", "pci1/card"),
            ("sys/dev/block/259:0", "pci1/disk"),
            ("sys/dev/block/259:1", "pci0/disk"),
        ] {
            let (link, device) = (host.path(link), host.path("sys/devices").join(device));
            for dir in [link.parent().unwrap(), &device] {
                fs::create_dir_all(dir).unwrap();
            }
            symlink(device, link).unwrap();
        }
        fs::create_dir(host.path("run")).unwrap();
        host.copy("proc/meminfo", &[("MemTotal:", "67108864 kB")]);
        host.set_limits(524_288, 8 << 20);
        host
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn set(&self, path: &str, value: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), format!("{value}\n")).unwrap();
    }

    fn get(&self, path: &str) -> String {
        let text = fs::read_to_string(self.path(path)).unwrap();
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// The kernel's own file, with other values in some lines.
    fn copy(&self, path: &str, values: &[(&str, &str)]) {
        let real = fs::read_to_string(Path::new("/").join(path)).unwrap();
        let lines = real.lines().map(|line| {
            let given = values.iter().find(|(name, _)| line.starts_with(name));
            given.map_or(line.to_owned(), |(name, value)| format!("{name} {value}"))
        });
        self.set(path, &lines.collect::<Vec<_>>().join("\n"));
    }

    fn set_limits(&self, files: u64, locked: u64) {
        let (files, locked) = (
            format!("1024 {files} files"),
            format!("{locked} {locked} bytes"),
        );
        self.copy(
            "proc/self/limits",
            &[("Max open files", &files), ("Max locked memory", &locked)],
        );
    }

    fn settings(&self) -> BTreeMap<PathBuf, String> {
        let all = files::walk(self.0.path()).into_iter();
        let read = |file: PathBuf| (file.clone(), self.get(file.to_str().unwrap()));
        all.filter(|path| path.is_file()).map(read).collect()
    }

    fn tune(&self, words: &[&str]) -> Output {
        let mut tune = command(TAILRACE);
        tune.arg("tune")
            .args(words)
            .arg("--root")
            .arg(self.0.path());
        tune.current_dir("/").output().unwrap()
    }

    #[track_caller]
    fn succeed(&self, words: &[&str]) -> String {
        let output = self.tune(words);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn refusal(&self, words: &[&str]) -> String {
        let output = self.tune(words);
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        let said = String::from_utf8(output.stderr).unwrap();
        said.lines().last().unwrap().to_owned()
    }

    /// The checks that are not `ok`, as `STATUS AREA CHECK`, and whether it exited with 0.
    fn faults(&self, words: &[&str]) -> (Vec<String>, bool) {
        let output = self.tune(&[&["check", "--json"], words].concat());
        let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        let line = |row: &Value| {
            ["status", "area", "check"]
                .map(|it| row[it].as_str().unwrap())
                .join(" ")
        };
        let faults = rows.iter().filter(|row| row["status"] != "ok").map(line);
        (faults.collect(), output.status.success())
    }
}

#[test]
fn a_host_is_changed_only_when_told_and_can_be_put_back() {
    let host = FakeHost::new();
    let (before, given) = (host.settings(), ["--set", SHARDS]);
    let expected = [
        "tune cpu governor",
        "tune interrupts eth0",
        "tune numa kernel.numa_balancing",
        "tune write-back vm.dirty_background_bytes",
        "tune write-back vm.swappiness",
        "tune sockets net.core.netdev_max_backlog",
        "tune sockets net.ipv4.tcp_rmem",
        "tune sockets net.ipv4.tcp_slow_start_after_idle",
    ];
    assert_eq!(
        host.faults(&given),
        (expected.map(String::from).into(), true)
    );
    let plan = host.succeed(&["apply", "--dry-run", "--set", SHARDS]);
    assert!(plan.contains("cpu15/cpufreq/scaling_governor"), "{plan}");
    assert!(host.refusal(&["apply", "--set", SHARDS]).contains("--yes"));
    assert_eq!(host.settings(), before);

    host.succeed(&["apply", "--yes", "--set", SHARDS]);
    assert_eq!(host.faults(&given), (Vec::new(), true));
    for (path, value) in [
        (
            "sys/devices/system/cpu/cpu1/cpufreq/scaling_governor",
            "performance",
        ),
        (
            "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor",
            "powersave",
        ),
        ("proc/sys/vm/dirty_background_bytes", "1073741824"),
        ("proc/sys/net/ipv4/tcp_rmem", "4096 131072 16777216"),
        ("proc/sys/net/ipv4/tcp_wmem", "4096 16384 33554432"),
        ("proc/sys/net/core/somaxconn", "65535"),
    ] {
        assert_eq!(host.get(path), value, "{path}");
    }
    let cpus = [40, 41, 42, 43].map(|it| host.get(&format!("proc/irq/{it}/smp_affinity_list")));
    assert_eq!(
        cpus,
        ["12", "4", "4", "12"],
        "on the spare core of the card's node"
    );
    assert!(
        host.succeed(&["apply", "--set", SHARDS])
            .contains("nothing to change")
    );

    // The first values are remembered through a second change.
    host.succeed(&[
        "apply",
        "--yes",
        "--set",
        "socket.receive.buffer.bytes=1048576",
    ]);
    assert_eq!(host.get("proc/sys/net/core/rmem_max"), "1048576");
    assert!(host.refusal(&["apply", "--undo"]).contains("--yes"));
    // Linux zeroes each of this pair when the other is written, and refuses a 0 in bytes.
    host.set("proc/sys/vm/dirty_background_ratio", "0");
    host.succeed(&["apply", "--undo", "--yes"]);
    assert_eq!(host.get("proc/sys/vm/dirty_background_bytes"), "1073741824");
    host.set("proc/sys/vm/dirty_background_bytes", "0");
    assert_eq!(host.settings(), before);
    assert!(
        host.succeed(&["apply", "--undo"])
            .contains("nothing to change")
    );
}

#[test]
fn what_only_the_operator_can_mend_is_named_and_left_alone() {
    let host = FakeHost::new();
    host.set("proc/sys/kernel/osrelease", "5.15.0-91-generic");
    host.set("proc/sys/kernel/io_uring_disabled", "2");
    host.set("proc/812/comm", "irqbalance");
    host.set_limits(4096, 65_536);
    host.copy("proc/meminfo", &[("MemTotal:", "1048576 kB")]);
    fs::remove_dir_all(host.path("sys/devices/system/cpu/cpu1/cpufreq")).unwrap();
    symlink("tmp", host.path("linked")).unwrap();
    fs::create_dir(host.path("tmp")).unwrap();
    let dirs = "log.dirs=/srv/disk a/data,/linked/data,/fast/data,/pool/data";
    let given = ["--set", "shard.cpus=1,1", "--set", dirs];
    host.succeed(&[&["apply", "--yes"], &given[..]].concat());
    let expected = [
        "absent cpu governor",
        "warn interrupts irqbalance",
        "warn numa eth0",
        "warn limits open files",
        "fail limits locked memory",
        "warn limits memory",
        "fail file system /fast/data",
        "fail file system /linked/data",
        "warn file system /pool/data",
        "fail io_uring kernel",
        "fail io_uring kernel.io_uring_disabled",
    ];
    assert_eq!(
        host.faults(&given),
        (expected.map(String::from).into(), false)
    );
    let (_, unread) = std::io::pipe().unwrap();
    let mut check = command(TAILRACE);
    check.args(["tune", "check", "--root"]).arg(host.0.path());
    assert_eq!(
        check.stdout(unread).output().unwrap().status.code(),
        Some(1)
    );
}

#[test]
fn an_undo_carries_on_past_a_refusal_and_remembers_it() {
    let host = FakeHost::new();
    host.succeed(&["apply", "--yes"]);
    let stuck = host.path("proc/sys/vm/swappiness");
    fs::remove_file(&stuck).unwrap();
    fs::create_dir(&stuck).unwrap();
    fs::remove_dir_all(host.path("proc/irq/40")).unwrap();
    assert!(
        host.refusal(&["apply", "--undo", "--yes"])
            .contains("refused 2 of")
    );
    assert_eq!(host.get("proc/sys/kernel/numa_balancing"), "1");

    fs::remove_dir(&stuck).unwrap();
    host.set("proc/sys/vm/swappiness", "1");
    assert_eq!(
        host.succeed(&["apply", "--undo", "--yes"]),
        "Changed 1 setting.\n"
    );
    assert_eq!(host.get("proc/sys/vm/swappiness"), "60");
    assert!(!host.path(JOURNAL).exists());
}

#[test]
fn a_bad_record_of_changes_stops_everything() {
    let host = FakeHost::new();
    host.set("etc/kept", "kept");
    let setting = r#"{"path": "/sys/../etc/kept", "value": "lost"}"#;
    let outside =
        format!(r#"{{"format": 1, "changes": [{{"from": {setting}, "to": {setting}}}]}}"#);
    for (text, cause) in [
        ("{", "tailrace-tune.json"),
        (r#"{"format": 2}"#, "format 2"),
        (&outside, "not a kernel setting"),
    ] {
        host.set(JOURNAL, text);
        let before = host.settings();
        assert!(host.refusal(&["apply", "--yes"]).contains(cause));
        assert!(host.refusal(&["apply", "--undo", "--yes"]).contains(cause));
        assert_eq!(host.settings(), before);
    }
    fs::remove_file(host.path("sys/devices/system/cpu/online")).unwrap();
    assert!(host.refusal(&["check"]).contains("cannot read the CPUs"));
}

#[test]
fn generated_settings_follow_the_cores_memory_and_disks() {
    let host = FakeHost::new();
    let file = host.path("host.properties");
    let file = file.to_str().unwrap();
    let generate = [
        "generate",
        "--data-dir",
        "/srv/disk a/é",
        "--data-dir",
        "/srv/b/data",
        "--output",
        file,
    ];
    host.succeed(&generate);
    let text = fs::read_to_string(file).unwrap();
    for line in [
        SHARDS,
        "shard.memory.bytes=268435456",
        "shard.journal.bytes=357564416",
        "shard.5.log.dir=/srv/b/data",
        "shard.6.log.dir=/srv/disk\\ a/é",
    ] {
        assert!(text.lines().any(|own| own == line), "no {line} in {text}");
    }
    assert!(
        host.succeed(&["check", "--config", file])
            .contains("/srv/disk a/é")
    );
    assert!(host.refusal(&generate).contains("exists"));
    assert!(
        host.refusal(&["generate", "--data-dir", "/a,b"])
            .contains("comma")
    );

    host.set("sys/devices/system/cpu/online", "0-1");
    host.copy("proc/meminfo", &[("MemTotal:", "2097152 kB")]);
    let small = host.succeed(&["generate"]);
    for line in [
        "shard.cpus=0-1\n",
        "shard.memory.bytes=104857600\n",
        "shard.journal.bytes=67108864\n",
    ] {
        assert!(small.contains(line), "no {line} in {small}");
    }
}

#[test]
fn the_shipped_settings_are_all_honoured() {
    let host = FakeHost::new();
    let shipped = files::with_extension(&repository().join("tuning"), "properties");
    assert_eq!(shipped.len(), 4);
    for file in shipped {
        host.succeed(&["check", "--config", file.to_str().unwrap()]);
    }
}
