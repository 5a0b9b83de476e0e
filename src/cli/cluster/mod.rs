//! `tailrace cluster`.

mod health;
mod status;

use anyhow::Context;
use futures::executor::block_on;

use super::remote::Remote;
use super::serve::Settings;
use crate::cluster::ledger;
use crate::datadir::{DataDirs, Home};
use crate::store::{Store, ZooKeeperStore};

pub const EXAMPLES: &str = "\
Examples:
  tailrace cluster status --bootstrap broker-1:9092
  tailrace cluster health --wait --timeout 300 && systemctl restart tailrace";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Shows the brokers, the controller, and how the partitions are spread.
    Status(Remote),
    /// Exits with 0 only if every broker answers and every replica is in sync.
    Health(health::Args),
    /// Moves a stopped single node's metadata into an empty ZooKeeper, keeping its data.
    ///
    /// Give it the node's settings, with zookeeper.connect added. The node then starts as the first
    /// member of a cluster. If this is interrupted, run it again.
    Adopt(Settings),
}

pub fn run(command: &Command) -> anyhow::Result<()> {
    match command {
        Command::Status(remote) => status::run(remote),
        Command::Health(args) => health::run(args),
        Command::Adopt(settings) => adopt(settings),
    }
}

fn adopt(settings: &Settings) -> anyhow::Result<()> {
    let config = settings.load()?;
    let cluster = config.cluster.as_ref();
    let cluster = cluster.context("set zookeeper.connect to where the metadata should go")?;
    let mut dirs = DataDirs::lock_used(&config.data_dirs(), config.node_id)?;
    let store = ZooKeeperStore::connect(cluster, dirs.home() != Home::ZooKeeper)?;
    let adopted = block_on(ledger::adopt(&mut dirs, &store));
    block_on(store.close());
    println!(
        "The metadata of node {} is {} in ZooKeeper at {}. Start it with these settings, and then the other brokers.",
        config.node_id,
        if adopted? { "now" } else { "already" },
        cluster.zookeeper_connect
    );
    Ok(())
}
