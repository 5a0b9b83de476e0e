//! `tailrace cluster status`.

use anyhow::Result;
use indicatif::HumanBytes;
use serde_json::json;

use crate::cli::output::{Report, Table};
use crate::cli::remote::Remote;
use crate::client::Metadata;

pub fn run(remote: &Remote) -> Result<()> {
    let mut client = remote.target()?.greet()?;
    let cluster = client.retry(|client| client.overview(None))?;
    let partitions = || cluster.topics.iter().flat_map(|topic| &topic.partitions);
    let disk = if remote.format.json {
        "free_disk_bytes"
    } else {
        "free_disk"
    };
    let mut brokers = Table::new(&["id", "address", "rack", "leaders", "replicas", disk]);
    for (id, address) in Metadata::of(&cluster).brokers {
        let broker = cluster.brokers.iter().find(|broker| broker.node_id == id);
        // Not every user may ask. Directories may share a disk, so the fullest stands for them all.
        let dirs = client.log_dirs(&address).unwrap_or_default();
        let free = dirs
            .iter()
            .filter_map(|dir| u64::try_from(dir.usable_bytes).ok());
        let free = free.min().map(|bytes| match remote.format.json {
            true => json!(bytes),
            false => json!(HumanBytes(bytes).to_string()),
        });
        brokers.row(json!([
            id,
            address,
            broker.and_then(|broker| broker.rack.as_deref()),
            partitions().filter(|it| it.leader_id == id).count(),
            partitions()
                .filter(|it| it.replica_nodes.contains(&id.into()))
                .count(),
            free,
        ]));
    }
    let report = Report::default()
        .field("cluster_id", json!(cluster.cluster_id.as_deref()))
        .field(
            "controller",
            json!(Some(cluster.controller_id.0).filter(|id| *id >= 0)),
        )
        .field("topics", json!(cluster.topics.len()))
        .field("partitions", json!(partitions().count()))
        .table("brokers", brokers);
    Ok(report.print(remote.format)?)
}
