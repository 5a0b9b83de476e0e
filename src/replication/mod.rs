//! Followers pull from leaders, shard to shard.
//!
//! A follower's shard keeps a connection to each leader's shard that it needs, and subscribes to
//! its partitions there. The leader sends what each log gains, for as long as the follower has
//! given it credit, so several pulls are in flight and idle partitions cost nothing.

mod feeder;
mod follower;
mod link;
mod puller;

pub use feeder::serve_follower;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use crate::net::Budget;
use crate::peer::Credentials;
use crate::shard::Shard;
use puller::{Puller, Source};

/// One shard's part. Its memory is apart from the clients', whose requests wait for replication.
struct Replication {
    shard: Rc<Shard>,
    credentials: Credentials,
    frames: Rc<Budget>,
    slow_followers: Rc<Budget>,
    /// Each is kept alive by its own task.
    pullers: RefCell<BTreeMap<Source, Weak<Puller>>>,
    /// When the throttled pulls so far will have been paid for.
    throttled_until: Cell<Instant>,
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
        throttled_until: Cell::new(shard.io.now()),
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

impl Replication {
    /// Charges `bytes` to this shard's share of the throttle, and says when they are paid for.
    fn throttle(&self, bytes: usize) -> Instant {
        let (now, shards) = (self.shard.io.now(), self.shard.mesh.shard_count());
        let rate = self.shard.config.follower_throttled_rate;
        let cost = rate.map_or(Duration::ZERO, |rate| {
            Duration::from_secs_f64((bytes * shards) as f64 / rate.max(1) as f64)
        });
        self.throttled_until.update(|until| until.max(now) + cost);
        self.throttled_until.get()
    }
}
