//! The options of `tailrace bench transactions`.

use super::args::{BYTES_MAX, count};
use crate::loadgen::jobs::Transactions;

const PRODUCERS_MAX: u64 = 1000;
/// What a record of the output takes besides its value, at most.
const RECORD_OVERHEAD_BYTES: u64 = 28;
/// The input is written a transaction of every producer at a time, in one request.
const ROUND_BYTES_MAX: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// Transactional producers, each with a partition of the input and one of the output
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = count::<u64>(PRODUCERS_MAX))]
    producers: u64,
    /// Records of the input, rounded up to whole transactions of every producer
    #[arg(long, value_name = "N", default_value_t = 1_600_000)]
    #[arg(value_parser = count::<u64>(1_000_000_000))]
    records: u64,
    /// Records in a transaction
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = count::<u64>(BYTES_MAX))]
    transaction_records: u64,
    /// Size of each value
    #[arg(long, value_name = "BYTES", default_value_t = 100, value_parser = count::<u64>(BYTES_MAX))]
    record_size: u64,
    /// Share of transactions that are aborted and done again, 0 to 90
    #[arg(long, value_name = "PERCENT", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u8).range(0..=90))]
    abort_percent: u8,
    /// Records a second over all producers [default: the maximum]
    #[arg(long, value_name = "N", value_parser = count::<u64>(1_000_000_000))]
    rate: Option<u64>,
    /// Speak transaction version 1, as librdkafka does, even if the broker offers 2
    #[arg(long)]
    old_protocol: bool,
}

impl Options {
    /// Fails with why the options do not go together.
    pub fn plan(self) -> Result<Transactions, String> {
        let bytes = self.transaction_records * (self.record_size + RECORD_OVERHEAD_BYTES);
        if bytes > BYTES_MAX {
            return Err(format!(
                "a transaction is one batch of at most {BYTES_MAX} bytes, and this one takes \
                 {bytes}; lower --transaction-records or --record-size"
            ));
        }
        if bytes * self.producers > ROUND_BYTES_MAX {
            return Err(format!(
                "{} producers with transactions of {bytes} bytes pass {ROUND_BYTES_MAX} in all",
                self.producers
            ));
        }
        Ok(Transactions {
            producers: self.producers as usize,
            transactions: self
                .records
                .div_ceil(self.producers * self.transaction_records),
            transaction_records: self.transaction_records,
            record_bytes: self.record_size as usize,
            abort_percent: self.abort_percent,
            rate: self.rate,
            old_protocol: self.old_protocol,
        })
    }
}
