//! Encrypts slices into one buffer that a shard's connections share, and sends that at once.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};

use bytes::Bytes;

use super::socket::{Protection, TLS_STEP_BYTES};
use crate::io::{Driver, Handle, Slice};
use crate::tls::Sealer;

thread_local! {
    static SEALER: RefCell<Sealer> = RefCell::default();
}

/// Takes what it can from the start of `slices` without waiting for the disk. Gives how many of their
/// bytes that was, and the records that the socket had no room for.
pub(super) fn seal_and_send(
    driver: &dyn Driver,
    (socket, tls): (&Handle, &Protection),
    slices: &VecDeque<Slice>,
) -> io::Result<(usize, Bytes)> {
    // Its kind tells the caller that the connection has failed, and not the disk.
    let lost = |error| io::Error::new(ErrorKind::ConnectionAborted, error);
    SEALER.with_borrow_mut(|sealer| {
        let (session, mut taken) = (&mut *tls.session.borrow_mut(), 0);
        sealer.clear();
        for slice in slices {
            let wanted = slice.size().min(TLS_STEP_BYTES - taken);
            let count = match slice {
                Slice::Memory(span) => {
                    sealer.push(session, &span[..wanted]).map_err(lost)?;
                    wanted
                }
                Slice::File { file, range } => {
                    let range = range.start..range.start + wanted as u64;
                    driver.read_cached(file, range, &mut sealer.gathered)
                }
            };
            taken += count;
            if count < wanted || taken == TLS_STEP_BYTES {
                break;
            }
        }
        if taken == 0 {
            return Ok((0, Bytes::new()));
        }
        sealer.finish(session).map_err(lost)?;
        let records = sealer.records();
        let sent = match driver.send(socket, &[IoSlice::new(records)], false) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            sent => sent?,
        };
        Ok((taken, Bytes::copy_from_slice(&records[sent..])))
    })
}
