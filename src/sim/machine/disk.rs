//! A file system. A change to a directory is on the disk once that directory is synced. Before
//! that it may be, but only with the earlier changes to the same directory.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use fastrand::Rng;

use super::file::File;
use crate::io::{DirEntry, OpenMode};

pub type DirId = usize;
const ROOT: DirId = 0;

#[derive(Clone)]
pub enum Node {
    File(Rc<RefCell<File>>),
    Dir(DirId),
}

#[derive(Default)]
struct Dir {
    entries: BTreeMap<String, Node>,
    durable: BTreeMap<String, Node>,
}

/// Gives a name in a directory to a node, or takes it away.
struct Edit {
    dir: DirId,
    name: String,
    node: Option<Node>,
}

impl Edit {
    fn apply(&self, entries: &mut BTreeMap<String, Node>) {
        match self.node.clone() {
            Some(node) => entries.insert(self.name.clone(), node),
            None => entries.remove(&self.name),
        };
    }
}

pub struct Disk {
    dirs: Vec<Dir>,
    /// Oldest first. The edits of one change reach the disk together.
    unsynced: Vec<Vec<Edit>>,
}

impl Disk {
    /// Has these empty directories at its root.
    pub fn formatted(paths: &[PathBuf]) -> Disk {
        let mut disk = Disk {
            dirs: vec![Dir::default()],
            unsynced: Vec::new(),
        };
        for path in paths {
            disk.make_dir(path).unwrap();
        }
        disk.sync_dir(ROOT);
        disk
    }

    fn find(&self, path: &Path) -> io::Result<Node> {
        if path.parent().is_none() {
            return Ok(Node::Dir(ROOT));
        }
        self.locate(path)?.node.ok_or(ErrorKind::NotFound.into())
    }

    fn find_dir(&self, path: &Path) -> io::Result<DirId> {
        match self.find(path)? {
            Node::Dir(dir) => Ok(dir),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    /// The place that `path` names, with what is there now.
    fn locate(&self, path: &Path) -> io::Result<Edit> {
        let dir = self.find_dir(path.parent().unwrap())?;
        let name = path.file_name().unwrap().to_str().unwrap().to_owned();
        let node = self.dirs[dir].entries.get(&name).cloned();
        Ok(Edit { dir, name, node })
    }

    fn change(&mut self, edits: Vec<Edit>) {
        for edit in &edits {
            edit.apply(&mut self.dirs[edit.dir].entries);
        }
        self.unsynced.push(edits);
    }

    pub fn open(&mut self, path: &Path, mode: OpenMode) -> io::Result<Node> {
        if mode == OpenMode::Directory {
            return self.find_dir(path).map(Node::Dir);
        }
        let place = self.locate(path)?;
        match (&place.node, mode) {
            (Some(Node::Dir(_)), _) => return Err(ErrorKind::IsADirectory.into()),
            (Some(Node::File(file)), OpenMode::Replace) => file.borrow_mut().set_size(0),
            (Some(_), _) | (None, OpenMode::Existing) => {}
            (None, _) => {
                let node = Some(Node::File(Rc::new(RefCell::new(File::new()))));
                self.change(vec![Edit { node, ..place }]);
            }
        }
        self.find(path)
    }

    pub fn make_dir(&mut self, path: &Path) -> io::Result<()> {
        let place = self.locate(path)?;
        if place.node.is_some() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let node = Some(Node::Dir(self.dirs.len()));
        self.dirs.push(Dir::default());
        self.change(vec![Edit { node, ..place }]);
        Ok(())
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let (mut from, to) = (self.locate(from)?, self.locate(to)?);
        let node = Some(from.node.take().ok_or(ErrorKind::NotFound)?);
        if matches!(to.node, Some(Node::Dir(dir)) if !self.dirs[dir].entries.is_empty()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.change(vec![from, Edit { node, ..to }]);
        Ok(())
    }

    pub fn unlink(&mut self, path: &Path) -> io::Result<()> {
        match self.find(path)? {
            Node::File(_) => self.remove_tree(path),
            Node::Dir(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub fn remove_tree(&mut self, path: &Path) -> io::Result<()> {
        let mut place = self.locate(path)?;
        place.node.take().ok_or(ErrorKind::NotFound)?;
        self.change(vec![place]);
        Ok(())
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<DirEntry>> {
        let describe = |(name, node): (&String, &Node)| DirEntry {
            name: name.clone(),
            is_dir: matches!(node, Node::Dir(_)),
            len: match node {
                Node::File(file) => file.borrow().size(),
                Node::Dir(_) => 0,
            },
        };
        let entries = &self.dirs[self.find_dir(path)?].entries;
        Ok(entries.iter().map(describe).collect())
    }

    /// Whether a name with this ending has come or gone since its directory was synced.
    pub fn is_naming(&self, ending: &str) -> bool {
        let mut edits = self.unsynced.iter().flatten();
        edits.any(|edit| edit.name.ends_with(ending))
    }

    pub fn sync_dir(&mut self, dir: DirId) {
        // A rename takes along the earlier changes of its other directory.
        let mut dirs = BTreeSet::from([dir]);
        let mut is_needed = vec![false; self.unsynced.len()];
        for (index, edits) in self.unsynced.iter().enumerate().rev() {
            if edits.iter().any(|edit| dirs.contains(&edit.dir)) {
                dirs.extend(edits.iter().map(|edit| edit.dir));
                is_needed[index] = true;
            }
        }
        self.commit(|index, _| is_needed[index]);
    }

    fn commit(&mut self, mut is_chosen: impl FnMut(usize, &[Edit]) -> bool) {
        for (index, edits) in std::mem::take(&mut self.unsynced).into_iter().enumerate() {
            if is_chosen(index, &edits) {
                for edit in edits {
                    edit.apply(&mut self.dirs[edit.dir].durable);
                }
            } else {
                self.unsynced.push(edits);
            }
        }
    }

    /// The kernel puts some of what is unsynced on the disk, each piece with odds of `percent`.
    pub fn write_back(&mut self, rng: &mut Rng, percent: u32) {
        let mut behind = BTreeSet::new();
        self.commit(|_, edits| {
            let dirs = || edits.iter().map(|edit| edit.dir);
            let is_written = rng.u32(..100) < percent && !dirs().any(|dir| behind.contains(&dir));
            behind.extend(dirs().filter(|_| !is_written));
            is_written
        });
        for file in self.durable_files() {
            file.borrow_mut().write_back(rng, percent);
        }
    }

    pub fn lose_power(&mut self) {
        self.unsynced.clear();
        for dir in &mut self.dirs {
            dir.entries = dir.durable.clone();
        }
        for file in self.durable_files() {
            file.borrow_mut().lose_cache();
        }
    }

    fn durable_files(&self) -> impl Iterator<Item = &Rc<RefCell<File>>> {
        let nodes = self.dirs.iter().flat_map(|dir| dir.durable.values());
        nodes.filter_map(|node| match node {
            Node::File(file) => Some(file),
            Node::Dir(_) => None,
        })
    }
}
