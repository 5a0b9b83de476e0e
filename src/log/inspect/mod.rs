//! Reads logs without a broker, to show what they hold and to find damage.
//!
//! It sees a log as a start would: the segments, and then what the journals add. It blocks, opens
//! every file for reading only, and needs no io_uring.

mod indexes;
mod journals;
mod layout;
mod walk;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::segment::FileKind;
use super::{checkpoint, directory};
use crate::metadata::TopicId;
use crate::records::BatchHeader;
pub use indexes::IndexEntry;
use journals::Journals;
pub use layout::CheckpointFacts;
use layout::Layout;

/// Of a data directory's broker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BrokerState {
    Stopped,
    /// It may have left writes unfinished.
    Interrupted,
    Running,
}

pub struct Finding {
    /// Otherwise it is something that a crash leaves behind, or that could not be checked.
    pub is_damage: bool,
    pub file: PathBuf,
    pub position: Option<u64>,
    pub what: String,
}

impl Finding {
    fn damage(file: &Path, position: Option<u64>, what: impl ToString) -> Self {
        Self {
            is_damage: true,
            file: file.to_owned(),
            position,
            what: what.to_string(),
        }
    }

    fn warning(file: &Path, position: Option<u64>, what: impl ToString) -> Self {
        Self {
            is_damage: false,
            ..Self::damage(file, position, what)
        }
    }
}

pub struct Batch<'a> {
    pub file: &'a Path,
    pub position: u64,
    pub header: &'a BatchHeader,
    pub body: &'a [u8],
    /// No segment has all of it yet.
    pub is_journaled: bool,
}

pub enum Event<'a> {
    /// What follows is of this partition.
    Log(&'a str),
    Checkpoint(&'a Path, CheckpointFacts),
    /// One whose checksum and records are good.
    Batch(Batch<'a>),
    IndexEntry(&'a Path, u64, IndexEntry),
    Finding(Finding),
}

type Visit<'a> = &'a mut dyn FnMut(Event<'_>) -> io::Result<()>;

pub struct Inspection {
    /// `None` outside a data directory.
    state: Option<BrokerState>,
    logs: Vec<Layout>,
    journals: Journals,
    findings: Vec<Finding>,
}

impl Inspection {
    /// `path` is a data directory, a partition's directory, or a file of a segment. `state_of`
    /// gives `None` for what is not a data directory.
    pub fn open(path: &Path, state_of: impl Fn(&Path) -> Option<BrokerState>) -> io::Result<Self> {
        let refusal = |text| Err(io::Error::new(io::ErrorKind::InvalidInput, text));
        if !path.try_exists()? && path.parent().and_then(&state_of).is_some() {
            return refusal(
                "it does not exist. A partition has no directory while its records are only in a \
                 journal, so give the data directory",
            );
        }
        let path = &fs::canonicalize(path)?;
        let is_dir = path.is_dir();
        if !is_dir && !path.is_file() {
            return refusal("it is neither a file nor a directory");
        }
        let dir = path.ancestors().nth(usize::from(!is_dir)).unwrap_or(path);
        let data_dir = (dir.ancestors().take(2)).find_map(|it| Some((it, state_of(it)?)));
        let mut inspection = Self {
            state: data_dir.map(|(_, state)| state),
            logs: Vec::new(),
            journals: Journals::default(),
            findings: Vec::new(),
        };
        let name = name_of(path);
        if !is_dir && (name == checkpoint::FILE_NAME || name.ends_with(super::journal::FILE_SUFFIX))
        {
            return refusal("it is read with the rest of its directory, so give that");
        }
        // A running broker overwrites an entry only once a segment has it, so these come first.
        if let Some((data_dir, _)) = data_dir {
            inspection.journals = Journals::read(data_dir, &mut inspection.findings)?;
        }
        match FileKind::parse(&name) {
            _ if data_dir.is_some_and(|(data_dir, _)| data_dir == path) => {
                inspection.add_all(path)?
            }
            Some((base_offset, _)) if !is_dir => {
                let mut layout = Layout::read(dir)?;
                if !layout.choose(base_offset) {
                    return refusal("its segment's .log file is not beside it");
                }
                inspection.logs.push(layout);
            }
            _ if !is_dir => inspection.logs.push(Layout::of_file(path)?),
            _ => {
                let layout = Layout::read(dir)?;
                if layout.is_blank() && data_dir.is_none() {
                    return refusal("it is not a data directory, and has no segment");
                }
                inspection.logs.push(layout);
            }
        }
        let caveat = match inspection.state {
            None => "it is in no data directory, so records that only a journal has are not seen",
            Some(BrokerState::Running) => {
                "its broker is running, so a file that changes may look damaged"
            }
            Some(_) => return Ok(inspection),
        };
        (inspection.findings).push(Finding::warning(path, None, caveat));
        Ok(inspection)
    }

    /// Every partition that has a directory or a journaled batch.
    fn add_all(&mut self, data_dir: &Path) -> io::Result<()> {
        let mut dirs = BTreeMap::new();
        for entry in fs::read_dir(data_dir)? {
            let dir = entry?.path();
            if let Some((topic, index)) = directory::parse_dir_name(&name_of(&dir))
                && dir.is_dir()
            {
                dirs.insert((topic.to_owned(), index), dir);
            }
        }
        let (mut topics, mut homeless) = (BTreeMap::<TopicId, String>::new(), self.journals.ids());
        for ((topic, _), dir) in dirs {
            match Layout::read(&dir) {
                Err(error) => self.findings.push(Finding::damage(&dir, None, error)),
                Ok(layout) => {
                    if let Some(id) = layout.id {
                        topics.insert(id.topic, topic);
                        homeless.remove(&id);
                    }
                    self.logs.push(layout);
                }
            }
        }
        for id in homeless {
            let topic = topics.get(&id.topic).cloned();
            let topic = topic.unwrap_or_else(|| format!("(topic id {})", id.topic));
            self.logs
                .push(Layout::without_dir(format!("{topic}-{}", id.index), id));
        }
        Ok(())
    }

    /// The size of the segments that will be read.
    pub fn bytes(&self) -> u64 {
        let segments = self.logs.iter().flat_map(|log| &log.segments);
        segments.filter(|it| it.is_chosen).map(|it| it.len).sum()
    }

    /// Only an error from `visit` stops it.
    pub fn run(mut self, visit: Visit<'_>) -> io::Result<()> {
        for finding in self.findings {
            visit(Event::Finding(finding))?;
        }
        let mut walk = walk::Walk::new(self.state, visit);
        for layout in self.logs {
            let entries = self.journals.take(layout.id, layout.generation());
            walk.log(layout, entries)?;
        }
        Ok(())
    }
}

fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}
