//! The contents of records: values, and keys that hash to a wanted partition.

use std::io::Write;

use fastrand::Rng;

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
        let home = &mut keys[(murmur2(key.as_bytes()) & 0x7fff_ffff) as usize % partitions];
        empty -= usize::from(home.is_empty());
        home.push(key);
        serial += 1;
    }
    keys
}

/// MurmurHash2 with Kafka's seed.
fn murmur2(data: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let mut hash = 0x9747_b28c ^ data.len() as u32;
    let (words, tail) = data.as_chunks::<4>();
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (mixed ^ (mixed >> 24)).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        let rest = tail
            .iter()
            .rev()
            .fold(0, |rest, byte| rest << 8 | u32::from(*byte));
        hash = (hash ^ rest).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MULTIPLIER);
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_the_java_client() {
        for (key, hash) in [
            ("21", -973932308),
            ("foobar", -790332482),
            ("abc", 479470107),
        ] {
            assert_eq!(murmur2(key.as_bytes()) as i32, hash, "{key}");
        }
    }
}
