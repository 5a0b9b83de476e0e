//! A partition's directory: its name, the file that ties it to a topic id, and taking it away.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{Health, Log};
use crate::metadata::TopicId;

/// Kafka's file, in Kafka's format.
pub const ID_FILE_NAME: &str = "partition.metadata";
const ID_FILE_PREFIX: &str = "version: 0\ntopic_id: ";

pub fn partition_dir(data_dir: &Path, topic: &str, index: i32) -> PathBuf {
    data_dir.join(format!("{topic}-{index}"))
}

/// A partition directory that is on the disk.
#[derive(Debug)]
pub struct Found {
    pub dir: PathBuf,
    pub topic: String,
    pub index: i32,
    /// `None` if a crash came before the id was on the disk.
    pub id: Option<TopicId>,
}

/// Blocks, so it is for the thread that starts the broker.
pub fn scan_partition_dirs(data_dir: &Path) -> io::Result<Vec<Found>> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(data_dir)? {
        let dir = entry?.path();
        let parts = dir
            .file_name()
            .and_then(|name| name.to_str()?.rsplit_once('-'));
        if let Some((topic, Ok(index))) =
            parts.map(|(topic, index)| (topic.to_owned(), index.parse()))
            && dir == partition_dir(data_dir, &topic, index)
            && dir.is_dir()
        {
            let id = match std::fs::read(dir.join(ID_FILE_NAME)) {
                Ok(contents) => parse_id(&contents),
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                Err(error) => return Err(error),
            };
            found.push(Found {
                dir,
                topic,
                index,
                id,
            });
        }
    }
    Ok(found)
}

/// Gives a directory the id that a crash kept from it. Blocks.
pub fn write_topic_id(dir: &Path, id: TopicId) -> io::Result<()> {
    std::fs::write(dir.join(ID_FILE_NAME), format!("{ID_FILE_PREFIX}{id}"))
}

fn parse_id(contents: &[u8]) -> Option<TopicId> {
    str::from_utf8(contents)
        .ok()?
        .strip_prefix(ID_FILE_PREFIX)?
        .trim_end()
        .parse()
        .ok()
}

impl Log {
    pub(super) async fn make_dir(&self) -> io::Result<()> {
        self.io().make_dir(&self.spec.dir).await?;
        let contents = format!("{ID_FILE_PREFIX}{}", self.spec.id.topic);
        self.io()
            .write_file(&self.spec.dir.join(ID_FILE_NAME), contents.into())
            .await
            .map(drop)
    }

    /// Ends the log, and gives its directory once nothing more will be written there.
    pub async fn retire(self: &Rc<Self>) -> &Path {
        self.health.set(Health::Deleted);
        self.announce();
        let is_idle = || (!self.writing.active.get() && !self.upkeep.active.get()).then_some(());
        self.changed.until(is_idle).await;

        let mut state = self.state.borrow_mut();
        for segment in &mut state.segments {
            self.close_files(segment.base_offset);
            self.disk
                .on_settled((segment.summary.size - segment.stored.unwrap_or(0)).into());
            segment.tail.clear();
        }
        // A deleted log may be referred to for a while, and must not hold journal chunks meanwhile.
        state.progress.on_synced(i64::MAX);
        &self.spec.dir
    }
}
