//! A partition's directory: its name, the file that ties it to a topic id, and taking it away.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{Health, Log};
use crate::io::Io;
use crate::metadata::TopicId;

/// Kafka's file, in Kafka's format.
pub const ID_FILE_NAME: &str = "partition.metadata";
const ID_FILE_PREFIX: &str = "version: 0\ntopic_id: ";
const ID_FILE_BYTES_MAX: u64 = 1024;

pub fn partition_dir(data_dir: &Path, topic: &str, index: i32) -> PathBuf {
    data_dir.join(format!("{topic}-{index}"))
}

/// The topic and the index, if [`partition_dir`] gives such a name.
pub(super) fn parse_dir_name(name: &str) -> Option<(&str, i32)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let index: i32 = digits.parse().ok()?;
    (index.to_string() == digits).then_some((topic, index))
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

/// Blocks, so it is for the control thread.
pub async fn scan_partition_dirs(io: &Io, data_dir: &Path) -> io::Result<Vec<Found>> {
    let mut found = Vec::new();
    for entry in io.driver().list_dir(data_dir)? {
        let dir = data_dir.join(&entry.name);
        if let Some((topic, index)) = parse_dir_name(&entry.name)
            && entry.is_dir
        {
            let id = match io
                .driver()
                .list_dir(&dir)?
                .iter()
                .find(|file| file.name == ID_FILE_NAME)
            {
                Some(file) => parse_id(
                    &io.read_file(&dir.join(ID_FILE_NAME), file.len.min(ID_FILE_BYTES_MAX))
                        .await?,
                ),
                None => None,
            };
            found.push(Found {
                dir,
                topic: topic.to_owned(),
                index,
                id,
            });
        }
    }
    Ok(found)
}

/// It is left unsynced.
pub async fn write_topic_id(io: &Io, dir: &Path, id: TopicId) -> io::Result<()> {
    let contents = format!("{ID_FILE_PREFIX}{id}");
    io.write_file(&dir.join(ID_FILE_NAME), contents.into())
        .await
        .map(drop)
}

pub(super) fn parse_id(contents: &[u8]) -> Option<TopicId> {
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
        write_topic_id(self.io(), &self.spec.dir, self.spec.id.topic).await
    }

    /// Ends the log, and gives its directory once nothing more will be written there.
    pub async fn retire(self: &Rc<Self>) -> &Path {
        self.health.set(Health::Deleted);
        self.announce();
        let workers = [
            &self.writing.active,
            &self.upkeep.active,
            &self.cleaning.active,
        ];
        let is_idle = || workers.iter().all(|active| !active.get()).then_some(());
        self.changed.until(is_idle).await;

        let mut state = self.state.borrow_mut();
        self.disk.on_settled(state.unstored_bytes());
        for segment in &mut state.segments {
            self.close_files(segment.base_offset);

            segment.tail.clear();
        }
        // A deleted log may be referred to for a while, and must not hold journal chunks meanwhile.
        state.progress.on_synced(i64::MAX);
        &self.spec.dir
    }
}
