//! A host's /proc and /sys, found under some directory.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};
use procfs_core::process::{MountInfo, MountInfos};
use procfs_core::{FromRead, Meminfo};

/// Paths are given as the host itself sees them.
pub struct Host {
    root: PathBuf,
}

impl Host {
    pub fn at(root: &Path) -> Result<Host> {
        let root = root.canonicalize();
        let root = root.context("cannot open the directory that --root names")?;
        Ok(Host { root })
    }

    /// Whether this process runs on it.
    pub fn is_own(&self) -> bool {
        self.root == Path::new("/")
    }

    pub(super) fn locate(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// A setting, with one space between its words. `None` if the host does not show it.
    pub(super) fn read(&self, path: &str) -> Option<String> {
        let text = fs::read_to_string(self.locate(path)).ok()?;
        Some(text.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    pub(super) fn value<T: FromStr>(&self, path: &str) -> Option<T> {
        self.read(path)?.parse().ok()
    }

    pub(super) fn parse<T: FromRead>(&self, path: &str) -> Option<T> {
        T::from_file(self.locate(path)).ok()
    }

    /// Never makes a file: a setting that is gone is an error.
    pub(super) fn write(&self, path: &str, value: &str) -> io::Result<()> {
        let mut file = (OpenOptions::new().write(true).truncate(true)).open(self.locate(path))?;
        file.write_all(format!("{value}\n").as_bytes())
    }

    /// The names in a directory, sorted.
    pub(super) fn list(&self, dir: &str) -> Vec<String> {
        let entries = fs::read_dir(self.locate(dir)).into_iter().flatten();
        let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let mut names: Vec<_> = names.collect();
        names.sort();
        names
    }

    pub(super) fn memory_bytes(&self) -> Option<u64> {
        Some(self.parse::<Meminfo>("/proc/meminfo")?.mem_total)
    }

    /// The file system that holds `dir`, or will once it is made.
    pub(super) fn mount_of(&self, dir: &Path) -> Option<MountInfo> {
        let wanted = self.locate(std::path::absolute(dir).ok()?);
        let (base, real) =
            (wanted.ancestors()).find_map(|it| Some((it, it.canonicalize().ok()?)))?;
        let real = real.join(wanted.strip_prefix(base).ok()?);
        let mounts = self.parse::<MountInfos>("/proc/self/mountinfo")?;
        // Of several at one place the last hides the others, and `max_by_key` takes the last.
        let holds = |mount: &MountInfo| real.starts_with(self.locate(unescape(&mount.mount_point)));
        (mounts.into_iter().filter(holds)).max_by_key(|mount| mount.mount_point.iter().count())
    }

    /// The NUMA node of the device in that directory of /sys, or of the nearest one above it.
    pub(super) fn node_of(&self, device: &str) -> Option<usize> {
        let real = self.locate(device).canonicalize().ok()?;
        let mut above = (real.ancestors()).take_while(|dir| dir.starts_with(&self.root));
        let text = above.find_map(|dir| fs::read_to_string(dir.join("numa_node")).ok())?;
        // It is -1 where the firmware does not say.
        text.trim().parse().ok()
    }
}

/// The kernel writes these four characters of a mount point in octal.
fn unescape(mount_point: &Path) -> String {
    let pairs = [
        ("\\040", " "),
        ("\\011", "\t"),
        ("\\012", "\n"),
        ("\\134", "\\"),
    ];
    let text = mount_point.to_string_lossy().into_owned();
    (pairs.iter()).fold(text, |text, (code, plain)| text.replace(code, plain))
}
