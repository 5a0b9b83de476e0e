//! What a shard counts as it serves. The counts are plain numbers that only that shard touches;
//! `admin` asks it for a copy.

mod histogram;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::metadata::TopicId;
pub use histogram::{BOUNDS_MICROS, Histogram};

/// Records that clients and coordinators have written and read. Replication is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Traffic {
    pub records_in: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

impl Traffic {
    pub fn add(&mut self, other: &Traffic) {
        self.records_in += other.records_in;
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
    }
}

#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub connections_opened: u64,
    pub connections_closed: u64,
    /// Deleted topics stay in it, so that it never falls.
    pub traffic: Traffic,
    /// What clients over their quotas were told to wait.
    pub throttled: Duration,
    /// By API key.
    pub requests: Vec<Histogram>,
    /// Partitions that were answered with an error, by API key and error code.
    pub errors: BTreeMap<(i16, i16), u64>,
}

#[derive(Default)]
pub struct ShardMetrics {
    counts: RefCell<Counts>,
    topics: RefCell<FxHashMap<TopicId, Traffic>>,
}

impl ShardMetrics {
    pub fn counts(&self) -> Counts {
        self.counts.borrow().clone()
    }

    pub fn topics(&self) -> FxHashMap<TopicId, Traffic> {
        self.topics.borrow().clone()
    }

    pub fn add_topic(&self, topic: TopicId) {
        self.topics.borrow_mut().entry(topic).or_default();
    }

    pub fn remove_topic(&self, topic: TopicId) {
        self.topics.borrow_mut().remove(&topic);
    }

    pub fn on_connection_opened(&self) {
        self.counts.borrow_mut().connections_opened += 1;
    }

    pub fn on_connection_closed(&self) {
        self.counts.borrow_mut().connections_closed += 1;
    }

    pub fn on_answered(&self, api: ApiKey, took: Duration) {
        let requests = &mut self.counts.borrow_mut().requests;
        if requests.len() <= api as usize {
            requests.resize(api as usize + 1, Histogram::default());
        }
        requests[api as usize].record(took);
    }

    pub fn on_throttled(&self, time: Duration) {
        self.counts.borrow_mut().throttled += time;
    }

    pub fn on_partition_error(&self, api: ApiKey, error: ResponseError) {
        let errors = &mut self.counts.borrow_mut().errors;
        *errors.entry((api as i16, error.code())).or_default() += 1;
    }

    pub fn on_appended(&self, topic: TopicId, records: i32, bytes: usize) {
        let traffic = Traffic {
            records_in: records as u64,
            bytes_in: bytes as u64,
            bytes_out: 0,
        };
        self.add_traffic(topic, &traffic);
    }

    pub fn on_fetched(&self, topic: TopicId, bytes: usize) {
        let traffic = Traffic {
            bytes_out: bytes as u64,
            ..Traffic::default()
        };
        self.add_traffic(topic, &traffic);
    }

    fn add_traffic(&self, topic: TopicId, traffic: &Traffic) {
        self.counts.borrow_mut().traffic.add(traffic);
        if let Some(of_topic) = self.topics.borrow_mut().get_mut(&topic) {
            of_topic.add(traffic);
        }
    }
}
