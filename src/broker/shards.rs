//! The shards, as the control thread reaches them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;

use super::dirs::Health;
use crate::config::Config;
use crate::io::{Mailboxes, ShardId};
use crate::log::{Storage, StorageConfig};
use crate::metadata::{LogEnd, PartitionId};
use crate::shard::Shard;

#[derive(Clone)]
pub struct Shards(Mailboxes);

impl Shards {
    pub async fn install(
        mailboxes: Mailboxes,
        config: &Arc<Config>,
        health: &Health,
        open_files_max: usize,
    ) -> Shards {
        let shard_count = config.shards.len();
        let install = |id| {
            let (config, flags) = (config.clone(), health.flags.clone());
            mailboxes.run(id, move |mesh| async move {
                let storage = StorageConfig {
                    open_files_max: open_files_max / shard_count,
                    disk_reserve_bytes: config.disk_reserve_bytes,
                    shard_count,
                };
                let storage = Storage::new(mesh.io().clone(), storage);
                for (dir, has_failed) in flags {
                    storage.add_dir(dir, has_failed);
                }
                Shard::install(&mesh, config, storage);
            })
        };
        join_all(mailboxes.shards().map(install)).await;
        Shards(mailboxes)
    }

    pub fn mailboxes(&self) -> &Mailboxes {
        &self.0
    }

    pub fn count(&self) -> usize {
        self.0.shards().count()
    }

    /// Runs on every shard, all at once, the task that `make` gives for it.
    pub async fn each<F, T>(&self, mut make: impl FnMut(ShardId) -> F) -> Vec<T::Output>
    where
        F: FnOnce(Rc<Shard>) -> T + Send + 'static,
        T: Future<Output: Send> + 'static,
    {
        let run = |id| {
            let task = make(id);
            self.0.run(id, move |mesh| task(mesh.service()))
        };
        join_all(self.0.shards().map(run)).await
    }

    /// Of every log that has held a record.
    pub async fn log_ends(&self) -> BTreeMap<PartitionId, LogEnd> {
        let ends = self.each(|_| {
            |shard| async move {
                let end_of = |id| Some((id, shard.partition(id)?.log.log_end()));
                let ends = shard.partition_ids().into_iter().filter_map(end_of);
                ends.filter(|(_, end)| end.offset > 0).collect::<Vec<_>>()
            }
        });
        ends.await.into_iter().flatten().collect()
    }
}
