//! What the input and the output hold. A record's number gives its key and value, and the output's
//! key adds the partition and whether the transaction is going to commit.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use fastrand::Rng;

use crate::loadgen::Payload;
use crate::records::{BatchBuilder, Compression, Record};

/// Values repeat after this many records.
const VALUES: u64 = 65_521;

pub struct Contents {
    noise: Vec<u8>,
    record_bytes: usize,
}

impl Contents {
    pub fn new(record_bytes: usize) -> Self {
        let (mut noise, size) = (Vec::new(), VALUES as usize + record_bytes);
        Payload::Random.fill(&mut noise, size, &mut Rng::with_seed(1));
        Self {
            noise,
            record_bytes,
        }
    }

    pub fn input(&self, numbers: Range<u64>, now_ms: i64) -> Bytes {
        let mut builder = BatchBuilder::new(Compression::None);
        for number in numbers {
            let key = number.to_be_bytes();
            builder.push(now_ms, Some(&key), Some(self.value(number)), &[]);
        }
        builder.finish().to_bytes()
    }

    /// `record` is the next that a partition of the output gives, after `number` others.
    pub fn check_output(&self, record: &Record, partition: i32, number: u64) -> Result<()> {
        let (key, offset) = (
            output_key(number.to_be_bytes(), partition, true),
            record.offset,
        );
        match record.key {
            Some(found) if found == key && record.value == Some(self.value(number)) => Ok(()),
            Some([.., 0]) => bail!("offset {offset} was aborted, and was read as committed"),
            _ => bail!("offset {offset} is not record {number}: one is lost, repeated or changed"),
        }
    }

    fn value(&self, number: u64) -> &[u8] {
        &self.noise[(number % VALUES * 7919 % VALUES) as usize..][..self.record_bytes]
    }
}

fn output_key(number: [u8; 8], partition: i32, commits: bool) -> [u8; 13] {
    let mut key = [u8::from(commits); 13];
    key[..8].copy_from_slice(&number);
    key[8..12].copy_from_slice(&partition.to_be_bytes());
    key
}

/// Adds what becomes of a record of the input to `output`.
pub fn transform(
    record: &Record,
    partition: i32,
    commits: bool,
    output: &mut BatchBuilder,
) -> Result<()> {
    let number = record.key.and_then(|key| key.try_into().ok());
    let number = number.context("the input has a record that this run did not write")?;
    let key = output_key(number, partition, commits);
    output.push(record.timestamp, Some(&key), record.value, &[]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::{Decoder, batches};

    /// Checks what partition 3 makes of record 7, as the record at this place of the output.
    fn check(commits: bool, partition: i32, number: u64) -> Result<()> {
        let contents = Contents::new(10);
        let with_first = |batch: Bytes, visit: &mut dyn FnMut(&Record) -> Result<()>| {
            let (header, body) = batches(&batch).next().unwrap()?;
            visit(&Decoder::new().records(&header, body)?.next().unwrap()?)
        };
        let mut output = BatchBuilder::new(Compression::None);
        with_first(contents.input(7..8, 0), &mut |record| {
            transform(record, 3, commits, &mut output)
        })?;
        with_first(output.finish().to_bytes(), &mut |record| {
            contents.check_output(record, partition, number)
        })
    }

    #[test]
    fn a_lost_repeated_misplaced_or_aborted_record_is_found() {
        check(true, 3, 7).unwrap();
        for (outcome, cause) in [
            (check(true, 3, 6), "is not record 6"),
            (check(true, 3, 8), "is not record 8"),
            (check(true, 2, 7), "is not record 7"),
            (check(false, 3, 7), "was aborted"),
        ] {
            let error = outcome.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
