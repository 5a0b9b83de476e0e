//! Changing a host's settings, and putting them back.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Host;

/// A reboot empties /run, and puts the settings back too.
const DIR: &str = "/run";
const FILE: &str = "tailrace-tune.json";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub path: String,
    pub value: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    /// What to write to get back. Mostly the same file as `to`.
    pub from: Setting,
    pub to: Setting,
}

impl Change {
    pub(super) fn of(path: &str, from: impl ToString, to: impl ToString) -> Change {
        let setting = |value: String| Setting {
            path: path.to_owned(),
            value,
        };
        Change {
            from: setting(from.to_string()),
            to: setting(to.to_string()),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    changes: Vec<Change>,
}

/// The changes made since the host started, oldest first. One process holds it at a time.
pub struct Journal<'a> {
    host: &'a Host,
    path: PathBuf,
    changes: Vec<Change>,
    _lock: File,
}

impl<'a> Journal<'a> {
    pub fn open(host: &'a Host) -> Result<Self> {
        let (dir, path) = (host.locate(DIR), host.locate(DIR).join(FILE));
        let lock = File::open(&dir).with_context(|| format!("cannot open {}", dir.display()))?;
        (lock.try_lock()).context("another `tailrace tune apply` is running")?;
        Ok(Journal {
            changes: load(&path).with_context(|| format!("cannot use {}", path.display()))?,
            host,
            path,
            _lock: lock,
        })
    }

    /// Returns what the kernel said to each. One refusal does not stop the others.
    pub fn apply(&mut self, plan: &[Change]) -> Result<Vec<io::Result<()>>> {
        let known = self.changes.clone();
        // Noted first, so that a run that is cut short can be undone.
        self.save(extended(&known, plan))?;
        let outcomes = self.carry_out(plan);
        let made = plan.iter().zip(&outcomes).filter(|(_, it)| it.is_ok());
        self.save(extended(&known, made.map(|(change, _)| change)))?;
        Ok(outcomes)
    }

    /// The changes that lead back, newest first.
    pub fn way_back(&self) -> Vec<Change> {
        let reverse = |change: &Change| Change {
            from: change.to.clone(),
            to: change.from.clone(),
        };
        self.changes.iter().rev().map(reverse).collect()
    }

    /// Carries out `way_back`. What is refused stays noted, unless the setting no longer exists.
    pub fn undo(&mut self) -> Result<Vec<io::Result<()>>> {
        let outcomes = self.carry_out(&self.way_back());
        let remains =
            |it: &io::Result<()>| it.as_ref().is_err_and(|e| e.kind() != ErrorKind::NotFound);
        let left = self.changes.iter().zip(outcomes.iter().rev());
        let left = left.filter(|(_, outcome)| remains(outcome));
        self.save(left.map(|(change, _)| change.clone()).collect())?;
        Ok(outcomes)
    }

    fn carry_out(&self, plan: &[Change]) -> Vec<io::Result<()>> {
        let write = |Change { to, .. }: &Change| self.host.write(&to.path, &to.value);
        plan.iter().map(write).collect()
    }

    fn save(&mut self, changes: Vec<Change>) -> Result<()> {
        let stored = Stored {
            format: FORMAT,
            changes,
        };
        let draft = self.path.with_extension("new");
        let saved = match stored.changes.is_empty() {
            true => fs::remove_file(&self.path),
            false => fs::write(&draft, serde_json::to_vec_pretty(&stored)?)
                .and_then(|()| fs::rename(&draft, &self.path)),
        };
        self.changes = stored.changes;
        saved.with_context(|| format!("cannot write {}; run this as root", self.path.display()))
    }
}

/// A setting that is changed twice goes back to what it was before the first change.
fn extended<'a>(known: &[Change], new: impl IntoIterator<Item = &'a Change>) -> Vec<Change> {
    let mut all = known.to_vec();
    for change in new {
        match all.iter_mut().find(|it| it.to.path == change.to.path) {
            Some(earlier) => earlier.to = change.to.clone(),
            None => all.push(change.clone()),
        }
    }
    all
}

fn load(path: &Path) -> Result<Vec<Change>> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        read => read?,
    };
    let Version { format } = serde_json::from_slice(&bytes)?;
    ensure!(
        format == FORMAT,
        "it has format {format}, and this version knows {FORMAT}"
    );
    let Stored { changes, .. } = serde_json::from_slice(&bytes)?;
    for Setting { path, .. } in changes.iter().map(|change| &change.from) {
        let is_kernels = ["/proc/sys/", "/proc/irq/", "/sys/"]
            .iter()
            .any(|it| path.starts_with(it));
        let climbs = Path::new(path)
            .components()
            .any(|it| it == Component::ParentDir);
        ensure!(is_kernels && !climbs, "{path:?} is not a kernel setting");
    }
    Ok(changes)
}
