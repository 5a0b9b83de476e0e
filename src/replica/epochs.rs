//! Which leader epoch wrote which offsets of a log.
//!
//! An epoch has one leader, so two logs that have the same epoch at an offset agree up to it.

use bytes::{Buf, BufMut, TryGetError};

use crate::metadata::LogEnd;

pub const NO_EPOCH: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Start {
    epoch: i32,
    offset: i64,
}

/// Only epochs that have records. Both columns rise.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Epochs(Vec<Start>);

/// How a follower's log stands to its leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agreement {
    /// It is a prefix, and can be carried on.
    Prefix,
    /// The leader's newest epoch that the follower may share, and where that ends.
    Diverged(LogEnd),
    /// The leader has nothing that it could be checked against or carried on from.
    Disjoint,
}

impl Epochs {
    pub fn last(&self) -> i32 {
        self.0.last().map_or(NO_EPOCH, |start| start.epoch)
    }

    /// Notes the batch that is appended at `offset`.
    pub fn note(&mut self, epoch: i32, offset: i64) {
        if epoch > self.last() {
            self.0.push(Start { epoch, offset });
        }
    }

    /// The epoch of the record at `offset`, and where that epoch ends.
    pub fn at(&self, offset: i64, log_end: i64) -> Option<LogEnd> {
        self.ending(
            self.0.partition_point(|start| start.offset <= offset),
            log_end,
        )
    }

    /// The newest epoch that is not after `epoch`, and where it ends.
    pub fn end_of(&self, epoch: i32, log_end: i64) -> Option<LogEnd> {
        self.ending(
            self.0.partition_point(|start| start.epoch <= epoch),
            log_end,
        )
    }

    fn ending(&self, next: usize, log_end: i64) -> Option<LogEnd> {
        let last_epoch = self.0[next.checked_sub(1)?].epoch;
        Some(LogEnd {
            last_epoch,
            offset: self.0.get(next).map_or(log_end, |start| start.offset),
        })
    }

    /// On the leader, whose log holds the offsets from `log_start` to `log_end`.
    pub fn compare(&self, follower: LogEnd, log_start: i64, log_end: i64) -> Agreement {
        if follower.last_epoch == NO_EPOCH {
            let fits = (log_start..=log_end).contains(&follower.offset);
            return if fits {
                Agreement::Prefix
            } else {
                Agreement::Disjoint
            };
        }
        match self.end_of(follower.last_epoch, log_end) {
            Some(shared) if shared.offset.min(follower.offset) < log_start => Agreement::Disjoint,
            Some(shared)
                if shared.last_epoch == follower.last_epoch && follower.offset <= shared.offset =>
            {
                Agreement::Prefix
            }
            Some(shared) => Agreement::Diverged(shared),
            None => Agreement::Disjoint,
        }
    }

    /// Forgets the records from `offset` on.
    pub fn truncate(&mut self, offset: i64) {
        self.0
            .truncate(self.0.partition_point(|start| start.offset < offset));
    }

    /// Forgets the epochs below `log_start` but the last, which a follower that ends there names.
    pub fn trim(&mut self, log_start: i64) {
        let below = self.0.partition_point(|start| start.offset < log_start);
        self.0.drain(..below.saturating_sub(1));
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.0.len() as u32);
        for start in &self.0 {
            out.put_i32(start.epoch);
            out.put_i64(start.offset);
        }
    }

    pub fn decode(input: &mut &[u8]) -> Result<Epochs, TryGetError> {
        let count = input.try_get_u32()?;
        let start = |_| {
            Ok(Start {
                epoch: input.try_get_i32()?,
                offset: input.try_get_i64()?,
            })
        };
        (0..count).map(start).collect::<Result<_, _>>().map(Epochs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(last_epoch: i32, offset: i64) -> LogEnd {
        LogEnd { last_epoch, offset }
    }

    /// Epoch 2 from 0, 5 from 10 and 6 from 20.
    fn history() -> Epochs {
        let mut epochs = Epochs::default();
        for (epoch, offset) in [(2, 0), (2, 4), (5, 10), (6, 20)] {
            epochs.note(epoch, offset);
        }
        epochs
    }

    #[test]
    fn a_follower_is_told_where_the_last_shared_epoch_ends() {
        let compare = |follower| history().compare(follower, 0, 30);
        assert_eq!(compare(end(NO_EPOCH, 0)), Agreement::Prefix);
        assert_eq!(compare(end(5, 20)), Agreement::Prefix);
        assert_eq!(compare(end(5, 21)), Agreement::Diverged(end(5, 20)));
        assert_eq!(compare(end(4, 8)), Agreement::Diverged(end(2, 10)));
        assert_eq!(compare(end(9, 25)), Agreement::Diverged(end(6, 30)));
        assert_eq!(compare(end(1, 3)), Agreement::Disjoint);
    }

    #[test]
    fn a_follower_behind_retention_starts_again() {
        let mut epochs = history();
        epochs.trim(20);
        assert_eq!(epochs.compare(end(5, 20), 20, 30), Agreement::Prefix);
        for follower in [end(5, 19), end(2, 25), end(NO_EPOCH, 0), end(NO_EPOCH, 31)] {
            assert_eq!(epochs.compare(follower, 20, 30), Agreement::Disjoint);
        }
    }

    #[test]
    fn a_truncation_drops_the_epochs_that_it_empties() {
        let mut epochs = history();
        epochs.truncate(20);
        assert_eq!((epochs.last(), epochs.at(12, 20)), (5, Some(end(5, 20))));
        let mut bytes = Vec::new();
        epochs.encode(&mut bytes);
        assert_eq!(Epochs::decode(&mut &bytes[..]), Ok(epochs));
    }
}
