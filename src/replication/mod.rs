//! Followers pull from leaders, shard to shard.
//!
//! A follower's shard keeps a connection to each leader's shard that it needs, and subscribes to
//! its partitions there. The leader sends what each log gains, for as long as the follower has
//! given it credit, so several pulls are in flight and idle partitions cost nothing.

mod feeder;
mod follower;
mod link;
mod puller;
mod throttle;

pub use feeder::serve_follower;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use crate::config::Side;
use crate::net::Budget;
use crate::peer::Credentials;
use crate::shard::Shard;
use puller::{Puller, Source};
use throttle::Account;

/// One shard's part. Its memory is apart from the clients', whose requests wait for replication.
struct Replication {
    shard: Rc<Shard>,
    credentials: Credentials,
    frames: Rc<Budget>,
    slow_followers: Rc<Budget>,
    /// Each is kept alive by its own task.
    pullers: RefCell<BTreeMap<Source, Weak<Puller>>>,
    /// Of the throttles, by side. Only the first shard's are used.
    accounts: [RefCell<Account>; 2],
}

/// Makes the shard follow wherever it is told to.
pub fn install(shard: &Rc<Shard>, credentials: Credentials) {
    let memory_bytes = shard.config.shards[shard.mesh.here().index()].memory_bytes;
    let replication = Rc::new(Replication {
        shard: shard.clone(),
        credentials,
        frames: Budget::new(memory_bytes),
        slow_followers: Budget::new(memory_bytes),
        pullers: RefCell::default(),
        accounts: Side::BOTH.map(|_| Account::new(shard.io.now()).into()),
    });
    shard.mesh.provide(replication.clone());
    shard.io.spawn(async move {
        loop {
            for partition in replication.shard.next_followed().await {
                replication
                    .shard
                    .io
                    .spawn(follower::follow(replication.clone(), partition));
            }
        }
    });
}
