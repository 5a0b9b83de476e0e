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

/// The least of `shard.journal.bytes` that each of a shard's directories gets.
const JOURNAL_BYTES_MIN: usize = 4 << 20;

type Entries = BTreeMap<PartitionId, Vec<JournalEntry>>;

struct Recovering {
    spec: LogSpec,
    /// `None` if it is not there, and has to stay offline.
    entries: Option<Vec<JournalEntry>>,
    has_dir: bool,
    needs_files: bool,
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
        let lost = self.lost_replicas(&topics, &found, &entries);
        let journal_dirs = self.journal_dirs(&plan);
        let recovered = self.shards.each(|id| {
            let specs = plan.added.remove(&id).into_iter().flatten();
            let logs = specs.map(|spec| Recovering {
                entries: (!lost.contains(&spec.id))
                    .then(|| entries.remove(&spec.id).unwrap_or_default()),
                has_dir: found.contains_key(&spec.id),
                needs_files: self.health.needs_empty_logs(),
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
            if set_aside.contains(&id)
                || lost.contains(&id)
                || !(has_moved || deleted.contains(&id.topic))
            {
                let dir = &self.dirs[0];
                let kept = trash::keep_entries(&self.io, dir, id, entries).await;
                kept.with_context(|| format!("cannot set a journal's records aside in {dir:?}"))?;
            }
        }
        self.start_journals(journal_dirs, journals).await?;
        Ok(plan.routes)
    }

    /// The replicas that may have been on a disk that is away, and must not begin empty.
    fn lost_replicas(
        &self,
        topics: &[Arc<Topic>],
        found: &BTreeMap<PartitionId, usize>,
        entries: &Entries,
    ) -> BTreeSet<PartitionId> {
        let is_first = |entry: &JournalEntry| entry.header.base_offset() == 0;
        let is_journaled = |id| entries.get(&id).is_some_and(|all| all.iter().any(is_first));
        let (mut lost, mut names) = (BTreeSet::new(), Vec::new());
        for topic in topics {
            for (id, state) in topic.partition_ids().zip(&topic.partitions) {
                if self.health.must_stay_offline(self.config.node_id, state)
                    && self.holds(id)
                    && !(found.contains_key(&id) || is_journaled(id))
                {
                    lost.insert(id);
                    names.push(format!("{}-{}", topic.name, id.index));
                }
            }
        }
        if !names.is_empty() {
            tracing::error!(
                "these partitions are in no working data directory, and stay offline: {}",
                names.join(", ")
            );
        }
        lost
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
        let mut all = Vec::new();
        for (place, data_dir) in self.dirs.iter().enumerate() {
            let context = || format!("cannot list {data_dir:?}");
            trash::resume(&self.io, data_dir).with_context(context)?;
            let listed = log::scan_partition_dirs(&self.io, data_dir).await;
            let listed = listed.with_context(context)?.into_iter();
            all.extend(listed.map(|found| (place, found)));
        }
        // One that lost its id with a failed disk gives way to the one that has been made since.
        all.sort_by_key(|(_, found)| found.id.is_none());
        for (place, found) in all {
            let (dir, index) = (found.dir, found.index);
            // A directory with no id is taken for its namesake's, unless an older topic could own it.
            let is_its = |topic: &&&Arc<Topic>| {
                let state = topic.partition(index);
                let is_taken = survey.found.contains_key(&PartitionId {
                    topic: topic.id,
                    index,
                });
                found
                    .id
                    .map_or(deleted.is_empty() && !is_taken, |id| id == topic.id)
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

    /// For each shard, the directories in which it has partitions or may get some.
    fn journal_dirs(&self, plan: &Plan) -> Vec<BTreeSet<PathBuf>> {
        let dirs_of = |id| {
            let future = self.replicas.borrow().placement.dirs_of(id).into_iter();
            let specs = plan.added.get(&id).into_iter().flatten();
            let present = specs.filter_map(|spec| spec.dir.parent());
            let all = future.map(|dir| self.dirs[dir].as_path()).chain(present);
            all.map(PathBuf::from).collect()
        };
        ShardId::all(self.shards.count()).map(dirs_of).collect()
    }

    /// Gives each shard an empty journal in each of its `dirs`, and removes the `replayed` ones that
    /// no shard has now.
    async fn start_journals(
        &self,
        dirs: Vec<BTreeSet<PathBuf>>,
        replayed: Vec<PathBuf>,
    ) -> anyhow::Result<()> {
        let paths_of = |id: ShardId| {
            dirs[id.index()]
                .iter()
                .map(move |dir| log::journal_path(dir, id))
        };
        let paths: BTreeSet<_> = ShardId::all(dirs.len()).flat_map(paths_of).collect();
        for path in replayed.iter().filter(|path| !paths.contains(*path)) {
            let discarded = log::discard_journal(&self.io, path).await;
            discarded.with_context(|| format!("cannot remove the journal {path:?}"))?;
        }
        let started = self.shards.each(|id| {
            let salted = paths_of(id).map(|path| (path, self.io.random() as u64));
            let salted: Vec<_> = salted.collect();
            let share = self.config.shards[id.index()].journal_bytes / salted.len();
            let bytes = share.max(JOURNAL_BYTES_MIN);
            move |shard| async move {
                for (path, salt) in salted {
                    let started = shard.storage.start_journal(&path, bytes, salt).await;
                    started.with_context(|| {
                        format!(
                            "cannot make the journal {path:?} of {bytes} bytes (shard.journal.bytes)"
                        )
                    })?;
                }
                anyhow::Ok(())
            }
        });
        started.await.into_iter().collect()
    }
}

async fn recover_log(shard: Rc<Shard>, found: Recovering) -> anyhow::Result<()> {
    let (id, dir) = (found.spec.id, found.spec.dir.clone());
    let is_lost = found.entries.is_none();
    let entries = found.entries.unwrap_or_default();
    let recovered = Log::recover(&shard.storage, found.spec, found.has_dir, entries).await;
    let log = recovered.with_context(|| format!("cannot open the partition in {dir:?}"))?;
    shard.add_partition(id, log.clone());
    if is_lost {
        log.take_offline();
    } else if found.needs_files && !found.has_dir {
        log.make_files();
    }
    Ok(())
}
