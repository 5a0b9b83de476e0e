//! Scratch directories, and a look at the files a broker keeps.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use tempfile::TempDir;

/// This run's directory. It is under `target/`, because `/tmp` may be in memory and the tests want a real disk.
pub fn scratch_root() -> &'static Path {
    static ROOT: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
        let parent = env!("CARGO_TARGET_TMPDIR");
        fs::create_dir_all(parent).unwrap();
        let root = TempDir::with_prefix_in("run-", parent).unwrap().keep();
        // Statics are never dropped, so a shell removes the directory once this process's end closes its stdin.
        let janitor = Command::new("sh")
            .args([
                "-c",
                r#"read -r _; sleep 1; umount --lazy "$0"/*/mount; rm -rf -- "$0""#,
            ])
            .arg(&root)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        (root, janitor.unwrap())
    });
    &ROOT.0
}

pub fn scratch() -> TempDir {
    TempDir::with_prefix_in("t", scratch_root()).unwrap()
}

/// Every file below a directory, sorted. A running broker may remove some meanwhile.
pub fn walk(dir: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        match entry.path() {
            path if path.is_dir() => found.extend(walk(&path)),
            path => found.push(path),
        }
    }
    found.sort();
    found
}

/// The entries of one directory.
pub fn count(dir: &Path) -> usize {
    fs::read_dir(dir).unwrap().count()
}

/// Drops a synced file from the page cache.
pub fn uncache(file: &Path) {
    posix_fadvise(
        fs::File::open(file).unwrap(),
        0,
        0,
        PosixFadviseAdvice::POSIX_FADV_DONTNEED,
    )
    .unwrap();
}

pub fn with_extension(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let mut found = walk(dir);
    found.retain(|path| path.extension().is_some_and(|own| own == extension));
    found
}

pub fn journals(dir: &Path) -> Vec<PathBuf> {
    with_extension(dir, "journal")
}

/// The bytes in all the `.log` files below a directory.
pub fn log_bytes(dir: &Path) -> usize {
    let logs = with_extension(dir, "log");
    logs.iter()
        .flat_map(fs::metadata)
        .map(|file| file.len() as usize)
        .sum()
}

/// The offset that a segment file is named after.
pub fn base_offset(segment: &Path) -> i64 {
    segment
        .file_stem()
        .unwrap()
        .to_str()
        .unwrap()
        .parse()
        .unwrap()
}

/// The length and checksum of every file, to show that nothing changed.
pub fn fingerprint(dir: &Path) -> BTreeMap<PathBuf, (usize, u32)> {
    let entry = |path: PathBuf| {
        let bytes = fs::read(&path).unwrap();
        (path, (bytes.len(), crc32c::crc32c(&bytes)))
    };
    walk(dir).into_iter().map(entry).collect()
}
