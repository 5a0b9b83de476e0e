//! The contents of records: values, and keys that hash to a wanted partition.

use std::io::Write;

use fastrand::Rng;

use crate::client::partition_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Payload {
    /// Incompressible bytes
    Random,
    /// Events as JSON-like text, cut to the record size
    Json,
}

const EVENTS: [&str; 8] = [
    "view",
    "click",
    "search",
    "add_to_cart",
    "checkout",
    "login",
    "logout",
    "refund",
];
const REGIONS: [&str; 6] = [
    "eu-west", "eu-north", "us-east", "us-west", "ap-south", "sa-east",
];
const DEVICES: [&str; 4] = ["android", "ios", "web", "kiosk"];

/// Each partition gets about this many distinct keys.
const KEYS_PER_PARTITION: usize = 32;

impl Payload {
    /// Replaces `value` with a fresh one of `size` bytes.
    pub fn fill(self, value: &mut Vec<u8>, size: usize, rng: &mut Rng) {
        value.clear();
        match self {
            Self::Random => {
                value.resize(size, 0);
                rng.fill(value);
            }
            Self::Json => {
                while value.len() < size {
                    push_event(value, rng);
                }
                value.truncate(size);
            }
        }
    }
}

fn push_event(out: &mut Vec<u8>, rng: &mut Rng) {
    let mut pick = |words: &[&'static str]| words[rng.usize(..words.len())];
    let (event, region, device) = (pick(&EVENTS), pick(&REGIONS), pick(&DEVICES));
    writeln!(
        out,
        r#"{{"id":"{:08x}","user":{},"event":"{event}","region":"{region}","device":"{device}","amount":{}.{:02}}}"#,
        rng.u32(..),
        rng.u32(..1_000_000),
        rng.u32(..500),
        rng.u32(..100),
    )
    .expect("writing to a Vec cannot fail");
}

/// Keys of one length for each partition of a topic, as Kafka's default partitioner places them.
pub fn keys_by_partition(partitions: usize) -> Vec<Vec<String>> {
    let mut keys = vec![Vec::new(); partitions];
    let mut empty = partitions;
    let mut serial = 0;
    while empty > 0 || serial < partitions * KEYS_PER_PARTITION {
        let key = format!("user-{serial:09}");
        let home = &mut keys[partition_of(key.as_bytes(), partitions)];
        empty -= usize::from(home.is_empty());
        home.push(key);
        serial += 1;
    }
    keys
}
