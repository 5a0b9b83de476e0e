//! What the tuner can only point at: the data's file systems, and the kernel.

use std::collections::BTreeSet;

use procfs_core::process::MountInfo;
use procfs_core::sys::kernel::Version;

use super::{Checker, Status};
use crate::runtime;

pub(super) fn file_systems(checker: &mut Checker) {
    for dir in BTreeSet::from_iter(checker.config.data_dirs()) {
        let subject = dir.to_string_lossy();
        match checker.host.mount_of(&dir) {
            None => checker.absent(&subject),
            Some(mount) => checker.report(&subject, &mount.fs_type, fault_of(&mount)),
        }
    }
}

fn fault_of(mount: &MountInfo) -> Option<(Status, &'static str)> {
    let both = [&mount.mount_options, &mount.super_options];
    let has = |name: &str| both.iter().any(|options| options.contains_key(name));
    Some(match mount.fs_type.as_str() {
        _ if has("ro") => (Status::Fail, "mounted for writing"),
        "tmpfs" | "ramfs" => (Status::Fail, "ext4 or XFS; this is lost at a reboot"),
        _ if has("nobarrier") => (Status::Fail, "no nobarrier, with which a sync can lie"),
        _ if has("sync") => (Status::Warn, "no sync option, with which every write waits"),
        "ext4" | "xfs" if has("noatime") || has("relatime") => return None,
        "ext4" | "xfs" => (Status::Warn, "mounted with noatime"),
        _ => (Status::Warn, "ext4 or XFS"),
    })
}

pub(super) fn io_uring(checker: &mut Checker) {
    const SWITCH: &str = "kernel.io_uring_disabled";
    let release = checker.host.read("/proc/sys/kernel/osrelease");
    match release.and_then(|text| Some((Version::from_str(&text).ok()?, text))) {
        None => checker.absent("kernel"),
        Some((version, text)) => {
            let is_old = version < Version::new(6, 1, 0);
            checker.report(
                "kernel",
                text,
                is_old.then_some((Status::Fail, "6.1 or later")),
            );
        }
    }
    // Someone turned it off on purpose, so turning it on is not the tuner's to do.
    match checker.host.value::<u8>(&super::sysctl_path(SWITCH)) {
        None => checker.absent(SWITCH),
        Some(0) => checker.report(SWITCH, 0, None),
        Some(1) => {
            let wanted = "0, or the broker's user in kernel.io_uring_group";
            checker.report(SWITCH, 1, Some((Status::Warn, wanted)));
        }
        Some(other) => checker.report(SWITCH, other, Some((Status::Fail, "0"))),
    }
    // Only a real attempt sees a seccomp filter.
    if checker.host.is_own() {
        match runtime::probe_io_uring() {
            Ok(()) => checker.report("a ring", "can be made", None),
            Err(error) => {
                let wanted = "allowed; in a container, use tuning/seccomp.json";
                checker.report("a ring", error, Some((Status::Fail, wanted)));
            }
        }
    }
}
