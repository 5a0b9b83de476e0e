//! The harness: processes, brokers, clusters, a raw protocol client and a record batch codec.
//! It shares no code with the broker, so that a mistake in one cannot hide the same mistake in the other.

pub mod acls;
pub mod bad_batches;
pub mod batch;
pub mod broker;
pub mod certs;
pub mod client;
pub mod cluster;
pub mod configs;
pub mod disk;
pub mod files;
pub mod issuer;
pub mod kafka;
pub mod load;
pub mod markers;
pub mod port;
pub mod process;
pub mod requests;
pub mod sasl;
pub mod transactions;
pub mod zookeeper;

use std::fmt::Debug;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

/// How long any one step may take. Only a failing test waits this long, so it allows for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A recent timestamp that stays the same for the whole run, so that equal inputs make equal batches.
pub static START_MS: LazyLock<i64> = LazyLock::new(|| now_ms() - 600_000);

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, attempt)
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Polls until what `look` gives is as wanted. A failure shows the last that it gave.
#[track_caller]
pub fn wait_to_see<T: Debug>(
    what: &str,
    mut look: impl FnMut() -> T,
    holds: impl Fn(&T) -> bool,
) -> T {
    let mut last = None;
    let is_seen = poll(PATIENCE, || holds(last.insert(look())).then_some(())).is_some();
    let last = last.unwrap();
    assert!(is_seen, "gave up waiting for {what}, and last saw {last:?}");
    last
}

#[track_caller]
fn wait_within<T>(limit: Duration, what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(limit, attempt) else {
        panic!("gave up waiting for {what}");
    };
    value
}

fn poll<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(1);
    loop {
        let value = attempt();
        if value.is_some() || Instant::now() >= deadline {
            return value;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}
