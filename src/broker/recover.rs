//! Opens the replicas at the start: finds their directories, replays every journal into the logs
//! of whichever shards now own them, and only then empties the journals.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt, stream};

use super::host::ShardHost;
use super::replicas::Plan;
use super::trash::{self, Fate};
use crate::io::ShardId;
use crate::log::{self, JournalEntry, Log, LogSpec};
use crate::metadata::{PartitionId, Topic, TopicId};
use crate::shard::{Route, Shard};

/// Logs that a shard recovers at once, to keep the disk busy.
const RECOVERING_AT_ONCE: usize = 16;

type Entries = BTreeMap<PartitionId, Vec<JournalEntry>>;

struct Recovering {
    spec: LogSpec,
    has_dir: bool,
    entries: Vec<JournalEntry>,
}

#[derive(Default)]
struct Survey {
    /// The data directory of each replica that has a directory.
    found: BTreeMap<PartitionId, usize>,
    set_aside: BTreeSet<PartitionId>,
}

impl ShardHost {
    /// `deleted` are topics whose data may still be on the disk. The shards do not have the
    /// returned routes yet.
    pub async fn recover(
        &self,
        topics: Vec<Arc<Topic>>,
        deleted: Vec<TopicId>,
    ) -> anyhow::Result<Vec<Arc<Route>>> {
        let deleted = BTreeSet::from_iter(deleted);
        let (journals, mut entries) = self.read_journals().await?;
        let Survey { found, set_aside } = self.survey(&topics, &deleted).await?;
        let known: BTreeMap<_, _> = topics.iter().map(|topic| (topic.id, topic)).collect();
        let mut plan = Plan::default();
        for topic in &topics {
            let found_in = |id| found.get(&id).copied();
            (self.replicas.borrow_mut()).update(topic.clone(), found_in, &mut plan)?;
        }
        let recovered = self.shards.each(|id| {
            let specs = plan.added.remove(&id).into_iter().flatten();
            let logs = specs.map(|spec| Recovering {
                has_dir: found.contains_key(&spec.id),
                entries: entries.remove(&spec.id).unwrap_or_default(),
                spec,
            });
            let logs: Vec<_> = logs.collect();
            |shard| {
                let recovering = stream::iter(logs).map(move |log| recover_log(shard.clone(), log));
                recovering
                    .buffer_unordered(RECOVERING_AT_ONCE)
                    .try_collect::<()>()
            }
        });
        let recovered: anyhow::Result<()> = recovered.await.into_iter().collect();
        recovered?;

        for (id, entries) in entries {
            let topic = known.get(&id.topic);
            let has_moved = topic.is_some_and(|topic| topic.partition(id.index).is_some());
            if set_aside.contains(&id) || !(has_moved || deleted.contains(&id.topic)) {
                let dir = &self.dirs[0];
                let kept = trash::keep_entries(&self.io, dir, id, entries).await;
                kept.with_context(|| format!("cannot set a journal's records aside in {dir:?}"))?;
            }
        }
        self.start_journals(journals).await?;
        Ok(plan.routes)
    }

    /// Clears away the directories that are no replica's.
    async fn survey(
        &self,
        topics: &[Arc<Topic>],
        deleted: &BTreeSet<TopicId>,
    ) -> anyhow::Result<Survey> {
        let by_name = topics.iter().map(|topic| (topic.name.as_str(), topic));
        let by_name: BTreeMap<_, _> = by_name.collect();
        let (mut survey, mut doomed, mut strays) = (Survey::default(), Vec::new(), Vec::new());
        for (place, data_dir) in self.dirs.iter().enumerate() {
            let context = || format!("cannot list {data_dir:?}");
            trash::resume(&self.io, data_dir).with_context(context)?;
            let listed = log::scan_partition_dirs(&self.io, data_dir).await;
            for found in listed.with_context(context)? {
                let (dir, index) = (found.dir, found.index);
                // A directory with no id is taken for its namesake's, unless an older topic could own it.
                let is_its = |topic: &&&Arc<Topic>| {
                    let state = topic.partition(index);
                    found.id.map_or(deleted.is_empty(), |id| id == topic.id)
                        && state.is_some_and(|state| state.replicas.contains(&self.config.node_id))
                };
                let id_in = |topic| PartitionId { topic, index };
                if let Some(topic) = by_name.get(found.topic.as_str()).filter(is_its) {
                    if let Some(other) = survey.found.insert(id_in(topic.id), place) {
                        let other = &self.dirs[other];
                        bail!("{dir:?} is also in {other:?}; move one of the two away");
                    }
                    if found.id.is_none() {
                        let written = log::write_topic_id(&self.io, &dir, topic.id).await;
                        written.with_context(|| format!("cannot write to {dir:?}"))?;
                    }
                } else if found.id.is_some_and(|id| deleted.contains(&id)) {
                    doomed.push((dir, Fate::Deleted));
                } else {
                    survey.set_aside.extend(found.id.map(id_in));
                    strays.push((dir, Fate::SetAside));
                }
            }
        }
        // Deletions first, since they may free the space that the rest needs.
        for dirs in [doomed, strays] {
            if let Some((dir, error)) = trash::clear(&self.io, dirs).await.pop() {
                bail!("cannot move {dir:?} out of the way: {error}");
            }
        }
        Ok(survey)
    }

    /// The journals that there are, and what they hold for each partition.
    async fn read_journals(&self) -> anyhow::Result<(Vec<PathBuf>, Entries)> {
        let mut journals = Vec::new();
        for dir in &self.dirs {
            let listed = log::list_journals(&self.io, dir).await;
            journals.extend(listed.with_context(|| format!("cannot list {dir:?}"))?);
        }
        let read = self.shards.each(|id| {
            let share = journals.iter().skip(id.index());
            let share: Vec<_> = share.step_by(self.shards.count()).cloned().collect();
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
        for entries in read.await {
            for entry in entries? {
                by_partition.entry(entry.id).or_default().push(entry);
            }
        }
        let paths = journals.into_iter().map(|(path, _)| path);
        Ok((paths.collect(), by_partition))
    }

    /// Gives each shard an empty journal, and removes the `replayed` ones that no shard has now.
    async fn start_journals(&self, replayed: Vec<PathBuf>) -> anyhow::Result<()> {
        let path_of = |id: ShardId| {
            let dir = self.replicas.borrow().placement.journal_dir(id);
            log::journal_path(&self.dirs[dir], id)
        };
        let paths: Vec<PathBuf> = ShardId::all(self.shards.count()).map(path_of).collect();
        for path in replayed.iter().filter(|path| !paths.contains(path)) {
            let discarded = log::discard_journal(&self.io, path).await;
            discarded.with_context(|| format!("cannot remove the journal {path:?}"))?;
        }
        let started = self.shards.each(|id| {
            let bytes = self.config.shards[id.index()].journal_bytes;
            let (path, salt) = (paths[id.index()].clone(), self.io.random() as u64);
            move |shard| async move {
                let started = shard.storage.start_journal(&path, bytes, salt).await;
                started.with_context(|| {
                    format!(
                        "cannot make the journal {path:?} of {bytes} bytes (shard.journal.bytes)"
                    )
                })
            }
        });
        started.await.into_iter().collect()
    }
}

async fn recover_log(shard: Rc<Shard>, log: Recovering) -> anyhow::Result<()> {
    let (id, dir) = (log.spec.id, log.spec.dir.clone());
    let recovered = Log::recover(&shard.storage, log.spec, log.has_dir, log.entries).await;
    let log = recovered.with_context(|| format!("cannot open the partition in {dir:?}"))?;
    shard.add_partition(id, log);
    Ok(())
}
