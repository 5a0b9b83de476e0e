//! One group's OffsetCommit, encoded once and sent again and again with a new offset.

use std::os::fd::{AsRawFd, RawFd};

use bytes::Bytes;
use kafka_protocol::messages::OffsetCommitRequest;

use super::group::check_commit;
use super::{ClientError, Connection};

/// Marks where the offsets go. No name or id holds these bytes, which are not UTF-8.
pub(super) const PLACEHOLDER: i64 = i64::from_be_bytes(*b"\x7f\xff\xfe\xfd\xfc\xfb\xfa\xf9");

pub struct Committer {
    connection: Connection,
    subject: String,
    version: i16,
    frame: Vec<u8>,
    offsets_at: Vec<usize>,
    /// The last response without an error. One that equals it need not be decoded.
    accepted: Option<Bytes>,
}

impl Committer {
    /// Each offset in `request` is [`PLACEHOLDER`].
    pub(super) fn new(
        mut connection: Connection,
        subject: String,
        request: &OffsetCommitRequest,
    ) -> Result<Self, ClientError> {
        let version = connection
            .versions()
            .newest::<OffsetCommitRequest>(i16::MAX)?;
        let frame = connection.frame(version, request)?;
        let offsets_at = (0..frame.len())
            .filter(|at| frame[*at..].starts_with(&PLACEHOLDER.to_be_bytes()))
            .collect();
        Ok(Self {
            connection,
            subject,
            version,
            frame,
            offsets_at,
            accepted: None,
        })
    }

    /// Commits `offset` for every partition. Call [`Self::receive`] before the next.
    pub fn send(&mut self, offset: i64) -> Result<(), ClientError> {
        for at in &self.offsets_at {
            self.frame[*at..][..8].copy_from_slice(&offset.to_be_bytes());
        }
        self.connection.send(&self.frame)
    }

    pub fn receive(&mut self) -> Result<(), ClientError> {
        let connection = &mut self.connection;
        let body = connection.receive::<OffsetCommitRequest>(self.version)?;
        if self.accepted.as_ref() != Some(&body) {
            let response = connection.decode::<OffsetCommitRequest>(self.version, body.clone())?;
            check_commit(&response, &self.subject)?;
            self.accepted = Some(body);
        }
        Ok(())
    }
}

impl AsRawFd for Committer {
    fn as_raw_fd(&self) -> RawFd {
        self.connection.as_raw_fd()
    }
}
