//! The file that marks a directory as ours and binds it to a cluster and a node.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Problem;
use crate::metadata::{BrokerId, ClusterId, DirectoryId, Versioned};

pub const FILE: &str = "tailrace.json";
/// A crash can leave this behind. It means nothing until it is renamed.
pub(super) const UNFINISHED_FILE: &str = "tailrace.json.new";

/// The layout of the whole directory, this file included.
pub(super) const FORMAT: u32 = 1;

/// Where a node's metadata is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Home {
    Embedded,
    /// Being copied from the embedded store into ZooKeeper. Neither copy may change.
    Moving,
    ZooKeeper,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub format: u32,
    pub cluster_id: ClusterId,
    pub node_id: BrokerId,
    pub directory_id: DirectoryId,
    pub metadata: Home,
    /// All the node's directories, each with where it was last seen.
    pub directories: BTreeMap<DirectoryId, String>,
    /// Those that have been given up for good.
    #[serde(default)]
    pub lost: BTreeSet<DirectoryId>,
}

impl Stamp {
    pub fn read(dir: &Path) -> Result<Option<Stamp>, Problem> {
        // Opened for writing too, which a file system that has gone read-only refuses.
        let mut file = match File::options().read(true).write(true).open(dir.join(FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let Versioned { format } = serde_json::from_slice(&bytes).map_err(Problem::Damaged)?;
        if format != FORMAT {
            return Err(Problem::Format(format));
        }
        serde_json::from_slice(&bytes)
            .map(Some)
            .map_err(Problem::Damaged)
    }

    /// After a crash, the directory holds either the old stamp or this one.
    pub fn write(&self, dir: &Path) -> io::Result<()> {
        let unfinished = dir.join(UNFINISHED_FILE);
        let mut file = File::create(&unfinished)?;
        file.write_all((serde_json::to_string_pretty(self)? + "\n").as_bytes())?;
        file.sync_all()?;
        fs::rename(unfinished, dir.join(FILE))?;
        File::open(dir)?.sync_all()
    }
}
