//! Holds fetches to `consumer_byte_rate`.
//!
//! A fetch that finds the account in debt is answered with no records, and books its place in the
//! line: it pays in advance, and is told to come back when that place is reached. So the
//! connections of one client take turns, and none waits with records in hand.

use std::sync::Arc;
use std::time::Instant;

use crate::protocol::FetchedPartition;
use crate::security::quota::Account;

const BOOKING_BYTES_MIN: usize = 1024;

pub struct FetchQuota {
    account: Arc<Account>,
    /// Paid for, and not yet fetched.
    booked: usize,
    /// What the next booking is for. It follows what the connection has been reading.
    estimate: usize,
    resumes_at: Option<Instant>,
}

impl FetchQuota {
    pub(super) fn new(account: Arc<Account>) -> FetchQuota {
        FetchQuota {
            account,
            booked: 0,
            estimate: BOOKING_BYTES_MIN,
            resumes_at: None,
        }
    }

    /// When the client may go on after its last fetch.
    pub(super) fn resumes_at(&self) -> Option<Instant> {
        self.resumes_at
    }

    /// How many bytes a fetch may read. `None` if it has to come back later.
    pub fn admit(&mut self, now: Instant) -> Option<usize> {
        if self.booked > 0 {
            return Some(self.booked);
        }
        if self.account.paid_at() <= now {
            return Some(self.account.burst().max(1));
        }
        self.booked = self.estimate;
        self.resumes_at = Some(self.account.charge(now, self.booked).start);
        None
    }

    /// Charges for what an admitted fetch has read, or takes its records out if it is not its turn.
    pub fn settle(&mut self, now: Instant, partitions: &mut [FetchedPartition]) {
        let bytes: usize = partitions.iter().map(|it| it.records.len()).sum();
        let grown = (2 * bytes).min(self.account.burst()).max(bytes);
        self.estimate = grown.max(self.estimate / 8 * 7).max(BOOKING_BYTES_MIN);
        let booked = std::mem::take(&mut self.booked);
        if bytes <= booked {
            self.account.refund(booked - bytes);
            self.resumes_at = None;
            return;
        }
        let slot = self.account.charge(now, bytes - booked);
        self.resumes_at = Some(slot.end);
        // A little more than was booked does not cost the place.
        if slot.start > now && bytes > booked + booked / 8 {
            (self.booked, self.resumes_at) = (bytes, Some(slot.start));
            for partition in partitions {
                (partition.records, partition.aborted) = Default::default();
            }
        }
    }
}

impl Drop for FetchQuota {
    fn drop(&mut self) {
        self.account.refund(self.booked);
    }
}
