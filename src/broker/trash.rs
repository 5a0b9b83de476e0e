//! Takes partition directories out of use.
//!
//! A deleted one is renamed at once, which frees its name, and removed by a thread of its own,
//! since that can take minutes. One that belongs to no topic is set aside and never removed.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::{fs, io, thread};

use uuid::Uuid;

const DELETED_DIR: &str = "deleted";
const STRAY_DIR: &str = "stray";

pub struct Trash {
    doomed: mpsc::Sender<PathBuf>,
}

impl Trash {
    /// Goes on with the removals that an earlier run left unfinished.
    pub fn open(data_dirs: &[PathBuf]) -> io::Result<Trash> {
        let (doomed, queue) = mpsc::channel::<PathBuf>();
        let remove_all = move || queue.iter().for_each(|dir| remove(&dir));
        thread::Builder::new()
            .name("trash".into())
            .spawn(remove_all)?;
        let trash = Trash { doomed };
        for dir in data_dirs
            .iter()
            .map(|dir| dir.join(DELETED_DIR))
            .filter(|dir| dir.is_dir())
        {
            for entry in fs::read_dir(dir)? {
                trash.remove_later(entry?.path());
            }
        }
        Ok(trash)
    }

    /// Frees the names of these directories for good. They need not exist.
    pub fn delete(&self, dirs: &[PathBuf]) {
        let mut parents = Vec::new();
        for dir in dirs.iter().filter(|dir| dir.exists()) {
            match move_into(dir, DELETED_DIR) {
                Ok(moved) => self.remove_later(moved),
                // A full disk has no room for the new name, and needs the removal most.
                Err(_) => remove(dir),
            }
            parents.extend(dir.parent().filter(|parent| !parents.contains(parent)));
        }
        for parent in parents {
            // If a power cut undoes the renames, the next start only sets the directories aside.
            if let Err(error) = fs::File::open(parent).and_then(|parent| parent.sync_all()) {
                tracing::warn!("cannot sync {parent:?}: {error}");
            }
        }
    }

    fn remove_later(&self, dir: PathBuf) {
        self.doomed
            .send(dir)
            .expect("the thread outlives its senders");
    }
}

pub fn set_aside(dir: &Path) -> io::Result<()> {
    let moved = move_into(dir, STRAY_DIR)?;
    tracing::warn!("{dir:?} belongs to no topic, and is now {moved:?}");
    Ok(())
}

fn move_into(dir: &Path, sibling: &str) -> io::Result<PathBuf> {
    let target = dir.with_file_name(sibling);
    fs::create_dir_all(&target)?;
    // A topic's name may already be as long as a file's can be.
    let target = target.join(Uuid::new_v4().to_string());
    fs::rename(dir, &target)?;
    Ok(target)
}

fn remove(dir: &Path) {
    if let Err(error) = fs::remove_dir_all(dir) {
        tracing::error!("cannot remove {dir:?}: {error}");
    }
}
