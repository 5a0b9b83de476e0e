//! The settings that slow down replicas while they catch up.

use std::collections::BTreeSet;

use super::value::list;
use crate::metadata::{BrokerId, Overrides};

const ALL: &str = "*";

/// The end of a copy at which a throttle acts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Leader,
    Follower,
}

impl Side {
    pub const BOTH: [Side; 2] = [Side::Leader, Side::Follower];

    pub(super) fn rate_key(self) -> &'static str {
        match self {
            Side::Leader => "leader.replication.throttled.rate",
            Side::Follower => "follower.replication.throttled.rate",
        }
    }

    fn replicas_key(self) -> &'static str {
        match self {
            Side::Leader => "leader.replication.throttled.replicas",
            Side::Follower => "follower.replication.throttled.replicas",
        }
    }
}

/// The partitions of one topic that it lists as throttled on one broker.
#[derive(Debug, PartialEq, Eq)]
pub enum ThrottledReplicas {
    All,
    Only(BTreeSet<i32>),
}

impl ThrottledReplicas {
    pub fn of(overrides: &Overrides, side: Side, broker: BrokerId) -> ThrottledReplicas {
        let text = overrides.get(side.replicas_key());
        match text.map_or("", String::as_str) {
            ALL => ThrottledReplicas::All,
            text => {
                let here = list(text).filter_map(replica).filter(|it| it.1 == broker);
                ThrottledReplicas::Only(here.map(|(index, _)| index).collect())
            }
        }
    }

    pub fn has(&self, index: i32) -> bool {
        match self {
            ThrottledReplicas::All => true,
            ThrottledReplicas::Only(indexes) => indexes.contains(&index),
        }
    }
}

/// `PARTITION:BROKER`
fn replica(item: &str) -> Option<(i32, BrokerId)> {
    let number = |digits: &str| {
        let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse().ok().filter(|_| is_plain)
    };
    let (index, broker) = item.split_once(':')?;
    Some((number(index)?, BrokerId(number(broker)?)))
}

/// Gives the list without spaces or empty items.
pub(super) fn parse_replicas(text: &str) -> Result<String, String> {
    let items: Vec<&str> = list(text).collect();
    if items == [ALL] || items.iter().all(|item| replica(item).is_some()) {
        return Ok(items.join(","));
    }
    Err("expected * or a list of PARTITION:BROKER, such as 0:1,1:2".into())
}
