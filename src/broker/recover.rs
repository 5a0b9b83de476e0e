//! Opens the partitions at the start: finds their directories, replays every journal into the logs
//! of whichever shards now own them, and only then empties the journals.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt, stream};

use super::host::ShardHost;
use super::trash::set_aside;
use crate::io::ShardId;
use crate::log::{self, JournalEntry, Log, LogSpec};
use crate::metadata::{LeaderEpoch, PartitionId, Topic, TopicId};
use crate::shard::Shard;

/// Logs that a shard recovers at once, to keep the disk busy.
const RECOVERING_AT_ONCE: usize = 16;

type Entries = HashMap<PartitionId, Vec<JournalEntry>>;

struct Recovering {
    spec: LogSpec,
    leader_epoch: LeaderEpoch,
    has_dir: bool,
    entries: Vec<JournalEntry>,
}

impl ShardHost {
    /// `deleted` are topics whose data may still be on the disk.
    pub(super) fn recover(
        &mut self,
        topics: Vec<Arc<Topic>>,
        deleted: &[TopicId],
    ) -> anyhow::Result<()> {
        let (journals, mut entries) = self.read_journals()?;
        let found = self.find_partitions(&topics, deleted)?;
        let mut plan = self.plan(topics, |id| found.get(&id).copied())?;
        let recovered = self.shards.each(|id| {
            let logs = std::mem::take(&mut plan.logs[id.index()]).into_iter().map(
                |(spec, leader_epoch)| Recovering {
                    has_dir: found.contains_key(&spec.id),
                    entries: entries.remove(&spec.id).unwrap_or_default(),
                    spec,
                    leader_epoch,
                },
            );
            let logs: Vec<_> = logs.collect();
            |shard| {
                let recovering = stream::iter(logs).map(move |log| recover_log(shard.clone(), log));
                recovering
                    .buffer_unordered(RECOVERING_AT_ONCE)
                    .try_collect::<()>()
            }
        });
        recovered.into_iter().collect::<anyhow::Result<()>>()?;
        self.start_journals(journals)?;
        self.publish(&plan.routes);
        Ok(())
    }

    /// Each partition's data directory. Clears away the directories that are no partition's.
    fn find_partitions(
        &self,
        topics: &[Arc<Topic>],
        deleted: &[TopicId],
    ) -> anyhow::Result<HashMap<PartitionId, usize>> {
        let by_name: HashMap<_, _> = topics
            .iter()
            .map(|topic| (topic.name.as_str(), topic))
            .collect();
        let mut places = HashMap::new();
        let mut doomed = Vec::new();
        for (place, data_dir) in self.dirs.iter().enumerate() {
            for found in log::scan_partition_dirs(data_dir)
                .with_context(|| format!("cannot list {data_dir:?}"))?
            {
                let dir = &found.dir;
                // A directory with no id is taken for its namesake's, unless an older topic could own it.
                let is_its =
                    |topic: &&&Arc<Topic>| found.id.map_or(deleted.is_empty(), |id| id == topic.id);
                let topic = by_name.get(found.topic.as_str()).filter(is_its);
                if let Some(topic) = topic.filter(|topic| topic.partition(found.index).is_some()) {
                    if let Some(other) = places.insert(
                        PartitionId {
                            topic: topic.id,
                            index: found.index,
                        },
                        place,
                    ) {
                        bail!(
                            "{dir:?} is also in {:?}; move one of the two away",
                            self.dirs[other]
                        );
                    }
                    if found.id.is_none() {
                        log::write_topic_id(dir, topic.id)
                            .with_context(|| format!("cannot write to {dir:?}"))?;
                    }
                } else if found.id.is_some_and(|id| deleted.contains(&id)) {
                    doomed.push(found.dir);
                } else {
                    set_aside(dir).with_context(|| format!("cannot set {dir:?} aside"))?;
                }
            }
        }
        self.trash.delete(&doomed);
        Ok(places)
    }

    /// The journals that there are, and what they hold for each partition.
    fn read_journals(&self) -> anyhow::Result<(Vec<PathBuf>, Entries)> {
        let mut journals = Vec::new();
        for dir in &self.dirs {
            journals
                .extend(log::list_journals(dir).with_context(|| format!("cannot list {dir:?}"))?);
        }
        let read = self.shards.each(|id| {
            let share: Vec<_> = journals
                .iter()
                .skip(id.index())
                .step_by(self.shards.count())
                .cloned()
                .collect();
            |shard| async move {
                let mut entries = Vec::new();
                for (path, len) in share {
                    let read = log::read_journal(&shard.io, &path, len).await;
                    entries.extend(
                        read.with_context(|| format!("cannot replay the journal {path:?}"))?,
                    );
                }
                anyhow::Ok(entries)
            }
        });
        let mut by_partition = Entries::new();
        for entries in read {
            entries?
                .into_iter()
                .for_each(|entry| by_partition.entry(entry.id).or_default().push(entry));
        }
        Ok((
            journals.into_iter().map(|(path, _)| path).collect(),
            by_partition,
        ))
    }

    /// Gives each shard an empty journal, and removes the `replayed` ones that no shard has now.
    fn start_journals(&self, mut replayed: Vec<PathBuf>) -> anyhow::Result<()> {
        let path_of =
            |id: ShardId| log::journal_path(&self.dirs[self.placement.journal_dir(id)], id);
        replayed.retain(|path| !ShardId::all(self.shards.count()).any(|id| path_of(id) == *path));
        for path in replayed {
            log::discard_journal(&path)
                .with_context(|| format!("cannot remove the journal {path:?}"))?;
        }
        let started = self.shards.each(|id| {
            let (path, bytes) = (path_of(id), self.config.shards[id.index()].journal_bytes);
            let salt = uuid::Uuid::new_v4().as_u64_pair().1;
            move |shard| async move {
                let started = shard.storage.start_journal(&path, bytes, salt).await;
                started.with_context(|| {
                    format!(
                        "cannot make the journal {path:?} of {bytes} bytes (shard.journal.bytes)"
                    )
                })
            }
        });
        started.into_iter().collect()
    }
}

async fn recover_log(shard: Rc<Shard>, log: Recovering) -> anyhow::Result<()> {
    let (id, dir) = (log.spec.id, log.spec.dir.clone());
    let recovered = Log::recover(&shard.storage, log.spec, log.has_dir, log.entries).await;
    shard.add_partition(
        id,
        recovered.with_context(|| format!("cannot open the partition in {dir:?}"))?,
        log.leader_epoch,
    );
    Ok(())
}
