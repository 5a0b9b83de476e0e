//! `tailrace cluster`.

use anyhow::Context;
use futures::executor::block_on;

use super::serve::Settings;
use crate::cluster::ledger;
use crate::datadir::{DataDirs, Home};
use crate::store::{Store, ZooKeeperStore};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Moves a stopped single node's metadata into an empty ZooKeeper, keeping its data.
    ///
    /// Give it the node's settings, with zookeeper.connect added. The node then starts as the first
    /// member of a cluster. If this is interrupted, run it again.
    Adopt(Settings),
}

pub fn run(command: &Command) -> anyhow::Result<()> {
    match command {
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
