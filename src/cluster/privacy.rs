//! Keeps the cluster's nodes from ZooKeeper's other users.

use super::election::CONTROLLER;
use super::ledger;
use crate::store::{EPOCH_PATH, Store, StoreError};

/// With the ledger's, every node of ours at the top. Any other is someone else's.
const ROOTS: [&str; 2] = [CONTROLLER, EPOCH_PATH];

/// At every start, since brokers that did not have the setting yet have gone on making open nodes.
pub(super) async fn enforce(store: &dyn Store) -> Result<(), StoreError> {
    let roots = ledger::roots().chain(ROOTS).map(str::to_owned);
    store.make_private(roots.collect()).await
}
