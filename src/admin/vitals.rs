//! A broker's running totals, from which the console draws its charts.

use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::future::join_all;
use kafka_protocol::messages::ApiKey;
use nix::time::{ClockId, clock_gettime};
use serde::Serialize;
use serde_json::json;

use crate::api::Node;
use crate::calls::{Call, Kind, Wire};
use crate::io::ShardId;
use crate::metrics::{Counts, Histogram, Traffic};
use crate::protocol::DecodeError;
use crate::shard::Shard;

#[derive(Debug)]
pub struct ShardVitals {
    pub cpu: usize,
    pub cpu_seconds: f64,
    pub counts: Counts,
}

impl ShardVitals {
    /// On the shard's own thread, whose time the kernel keeps at no cost to it.
    pub fn of(shard: &Shard) -> ShardVitals {
        ShardVitals {
            cpu: shard.config.shards[shard.mesh.here().index()].cpu,
            cpu_seconds: cpu_seconds(ClockId::CLOCK_THREAD_CPUTIME_ID),
            counts: shard.metrics.counts(),
        }
    }

    pub fn connections(&self) -> u64 {
        self.counts.connections_opened - self.counts.connections_closed
    }
}

pub fn cpu_seconds(clock: ClockId) -> f64 {
    clock_gettime(clock).map_or(0.0, |time| Duration::from(time).as_secs_f64())
}

/// The requests of one API, over all shards.
pub fn latencies<'a>(shards: impl IntoIterator<Item = &'a ShardVitals>, api: ApiKey) -> Histogram {
    let mut sum = Histogram::default();
    let of_api = |shard: &'a ShardVitals| shard.counts.requests.get(api as usize);
    (shards.into_iter().filter_map(of_api)).for_each(|histogram| sum.add(histogram));
    sum
}

#[derive(Debug, Serialize)]
pub struct Disk {
    pub dir: String,
    /// Free and total bytes. `None` once it has failed.
    pub space: Option<(u64, u64)>,
}

pub fn disks(node: &Node) -> Vec<Disk> {
    let shard = &node.shard;
    let disks = node.data_dirs.iter().map(|dir| {
        let is_online = !shard.storage.has_failed(dir);
        let space = is_online.then(|| shard.io.driver().space(dir).ok());
        Disk {
            dir: dir.display().to_string(),
            space: space.flatten().map(|it| (it.free_bytes, it.total_bytes)),
        }
    });
    disks.collect()
}

/// Answered in JSON, which only the browser looks into.
pub struct AskVitals;

impl Wire for AskVitals {
    fn put(&self, _: &mut BytesMut) {}

    fn take_from(_: &mut Bytes) -> Result<Self, DecodeError> {
        Ok(AskVitals)
    }
}

impl Call for AskVitals {
    const KIND: Kind = Kind::Vitals;
    type Reply = Bytes;

    async fn serve(self, shard: Rc<Shard>) -> Bytes {
        let copy = |shard: Rc<Shard>| async move { ShardVitals::of(&shard) };
        let ids = ShardId::all(shard.mesh.shard_count());
        let shards = join_all(ids.map(|id| shard.mesh.call(id, copy))).await;
        let mut traffic = Traffic::default();
        shards.iter().for_each(|it| traffic.add(&it.counts.traffic));
        let core = |it: &ShardVitals| json!({ "cpu": it.cpu, "seconds": it.cpu_seconds });
        let vitals = json!({
            "at_ms": shard.io.wall_ms(),
            "cores": shards.iter().map(core).collect::<Vec<_>>(),
            "connections": shards.iter().map(ShardVitals::connections).sum::<u64>(),
            "traffic": traffic,
            "produce": latencies(&shards, ApiKey::Produce),
            "disks": disks(&shard.mesh.service::<Node>()),
        });
        vitals.to_string().into()
    }
}
