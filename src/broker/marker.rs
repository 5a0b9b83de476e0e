//! The file that a clean stop writes last, and the next start removes first.
//!
//! With it, the controller trusts that the broker has every record it had. So it says where each
//! log ended, and counts only if they all still end there: a directory may have been removed, or
//! restored from a backup, in between.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::io::Io;
use crate::metadata::{BrokerEpoch, LogEnd, PartitionId};

pub const FILE: &str = "clean-shutdown";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Marker {
    format: u32,
    broker_epoch: BrokerEpoch,
    logs: Vec<(PartitionId, LogEnd)>,
}

impl Marker {
    pub fn new(broker_epoch: BrokerEpoch, logs: BTreeMap<PartitionId, LogEnd>) -> Marker {
        Marker {
            format: FORMAT,
            broker_epoch,
            logs: logs.into_iter().collect(),
        }
    }

    /// A torn file does not parse, and then counts as no marker.
    pub async fn write(&self, io: &Io, dir: &Path) -> io::Result<()> {
        let contents = serde_json::to_vec(self)?.into();
        io.sync(io.write_file(&dir.join(FILE), contents).await?)
            .await?;
        io.sync_dir(dir).await
    }

    /// Removes it for good, which needs no free space. The order of `dirs` may have changed.
    pub async fn take(io: &Io, dirs: &[PathBuf]) -> anyhow::Result<Option<Marker>> {
        let mut marker = None;
        for dir in dirs {
            let taken = Marker::take_from(io, dir).await;
            marker = marker.or(taken.with_context(|| format!("cannot remove {FILE} in {dir:?}"))?);
        }
        Ok(marker)
    }

    async fn take_from(io: &Io, dir: &Path) -> io::Result<Option<Marker>> {
        let entries = io.driver().list_dir(dir)?;
        let mut marker = None;
        if let Some(entry) = entries.iter().find(|entry| entry.name == FILE) {
            let contents = io.read_file(&dir.join(FILE), entry.len).await;
            marker = (contents.ok()).and_then(|bytes| serde_json::from_slice(&bytes).ok());
            io.unlink(&dir.join(FILE)).await?;
        }
        // Also when there is none: an earlier start may have been killed between these two steps.
        io.sync_dir(dir).await?;
        Ok(marker.filter(|marker: &Marker| marker.format == FORMAT))
    }

    /// The epoch of the stop, if each of its logs that the broker should still hold is as it was.
    pub fn check(
        self,
        recovered: BTreeMap<PartitionId, LogEnd>,
        is_held: impl Fn(PartitionId) -> bool,
    ) -> Option<BrokerEpoch> {
        let mut held = self.logs.into_iter().filter(|(id, _)| is_held(*id));
        let Some((id, end)) = held.find(|(id, end)| recovered.get(id) != Some(end)) else {
            return Some(self.broker_epoch);
        };
        tracing::warn!(
            "partition {} of topic id {} ended at offset {} when the broker stopped, and now does \
             not; the broker counts as having lost records",
            id.index,
            id.topic,
            end.offset
        );
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::TopicId;

    #[test]
    fn it_counts_only_if_every_log_still_held_ends_where_it_did() {
        let topic = TopicId::random();
        let logs = |ends: &[(i32, i32, i64)]| {
            let log = |&(index, last_epoch, offset): &(i32, i32, i64)| {
                (PartitionId { topic, index }, LogEnd { last_epoch, offset })
            };
            ends.iter().map(log).collect::<BTreeMap<_, _>>()
        };
        let stopped = [(0, 1, 10), (1, 1, 20)];
        for (recovered, held, is_clean) in [
            (&stopped[..], 2, true),
            (&[(0, 1, 10)], 1, true),
            (&[(0, 1, 10)], 2, false),
            (&[(0, 1, 10), (1, 1, 19)], 2, false),
            (&[(0, 0, 10), (1, 1, 20)], 2, false),
        ] {
            let marker = Marker::new(BrokerEpoch(7), logs(&stopped));
            let epoch = marker.check(logs(recovered), |id| id.index < held);
            assert_eq!(epoch, is_clean.then_some(BrokerEpoch(7)), "{recovered:?}");
        }
    }
}
