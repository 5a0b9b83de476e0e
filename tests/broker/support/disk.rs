//! A file system in an image file, mounted on a loop device.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::process::{command, installed, run};
use super::{MIB, files};

/// Declare it before the broker that uses it, so that it is dropped after.
pub struct Disk {
    home: TempDir,
}

fn as_root(program: &str) -> Command {
    installed();
    let is_root = run(command("id").arg("-u")).trim() == "0";
    let mut root = command(if is_root { "env" } else { "sudo" });
    root.args((!is_root).then_some("--non-interactive"))
        .arg("PATH=/usr/sbin:/usr/bin:/sbin:/bin")
        .arg(program);
    root
}

impl Disk {
    /// With no blocks set aside for root, so that it fills alike for every user.
    pub fn ext4(bytes: usize) -> Disk {
        Disk::new(
            bytes,
            as_root("mkfs.ext4").args(["-q", "-m", "0", "-b", "4096"]),
        )
    }

    pub fn xfs() -> Disk {
        Disk::new(512 * MIB, as_root("mkfs.xfs").arg("-q"))
    }

    fn new(bytes: usize, mkfs: &mut Command) -> Disk {
        let disk = Disk {
            home: files::scratch(),
        };
        File::create(disk.image())
            .unwrap()
            .set_len(bytes as u64)
            .unwrap();
        run(mkfs.arg(disk.image()));
        fs::create_dir(disk.path()).unwrap();
        disk.mount();
        run(as_root("chmod").arg("777").arg(disk.path()));
        // Set now, so that a power cut cannot undo it.
        File::open(disk.path()).unwrap().sync_all().unwrap();
        disk
    }

    fn image(&self) -> PathBuf {
        self.home.path().join("image")
    }

    pub fn path(&self) -> PathBuf {
        self.home.path().join("mount")
    }

    fn mount(&self) {
        run(as_root("mount")
            .args(["-o", "loop"])
            .arg(self.image())
            .arg(self.path()));
    }

    /// XFS only. Nothing more reaches the disk, and what was not synced is gone after [`Disk::remount`].
    pub fn cut_power(&self) {
        run(as_root("xfs_io")
            .args(["-x", "-c", "shutdown"])
            .arg(self.path()));
    }

    /// Writes hang until the result is dropped.
    #[must_use]
    pub fn freeze(&self) -> impl Drop {
        struct Frozen(PathBuf);
        impl Drop for Frozen {
            fn drop(&mut self) {
                let _ = as_root("fsfreeze").arg("--unfreeze").arg(&self.0).output();
            }
        }
        run(as_root("fsfreeze").arg("--freeze").arg(self.path()));
        Frozen(self.path())
    }

    pub fn remount(&self) {
        // The kernel closes a dead process's ring, and the files that it holds, a little after the process.
        super::wait_until("the disk to be free", || {
            as_root("umount")
                .arg(self.path())
                .output()
                .unwrap()
                .status
                .success()
        });
        self.mount();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = as_root("umount").arg("--lazy").arg(self.path()).output();
    }
}
