//! The one record of a classic group.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::protocol::StrBytes;

use super::RecordError;
use super::fields::{Reader, put_count, put_string};
use crate::group::{copy_bytes, copy_text};

const VALUE_VERSION: i16 = 3;

/// One generation of a classic group.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupMetadata {
    pub protocol_type: StrBytes,
    pub generation: i32,
    pub protocol: Option<StrBytes>,
    /// Members without a leader owe a rebalance.
    pub leader: Option<StrBytes>,
    pub timestamp_ms: i64,
    pub members: Vec<MemberMetadata>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemberMetadata {
    pub member_id: StrBytes,
    pub instance_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub client_host: StrBytes,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

/// One of the protocols that a classic member offers.
#[derive(Clone, Debug, PartialEq)]
pub struct Protocol {
    pub name: StrBytes,
    pub metadata: Bytes,
}

impl Protocol {
    pub fn size(&self) -> usize {
        2 * size_of::<Self>() + self.name.len() + self.metadata.len()
    }
}

impl GroupMetadata {
    pub fn size(&self) -> usize {
        let names = [
            Some(&self.protocol_type),
            self.protocol.as_ref(),
            self.leader.as_ref(),
        ];
        names.iter().flatten().map(|name| name.len()).sum::<usize>()
            + self.members.iter().map(MemberMetadata::size).sum::<usize>()
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        out.put_i16(VALUE_VERSION);
        put_string(out, Some(&self.protocol_type));
        out.put_i32(self.generation);
        put_string(out, self.protocol.as_deref());
        put_string(out, self.leader.as_deref());
        out.put_i64(self.timestamp_ms);
        put_count(out, self.members.len());
        for member in &self.members {
            member.put(out);
        }
    }

    pub(super) fn read(mut value: Reader<'_>) -> Result<Self, RecordError> {
        match value.0.try_get_i16()? {
            VALUE_VERSION => {}
            version => return Err(RecordError::ValueVersion(version)),
        }
        Ok(Self {
            protocol_type: copy_text(value.string()?),
            generation: value.0.try_get_i32()?,
            protocol: value.nullable_string()?.map(copy_text),
            leader: value.nullable_string()?.map(copy_text),
            timestamp_ms: value.0.try_get_i64()?,
            members: (0..value.0.try_get_u32()?)
                .map(|_| MemberMetadata::read(&mut value))
                .collect::<Result<_, _>>()?,
        })
    }
}

impl MemberMetadata {
    fn size(&self) -> usize {
        size_of::<Self>()
            + self.member_id.len()
            + self.instance_id.as_ref().map_or(0, |id| id.len())
            + self.client_id.len()
            + self.client_host.len()
            + self.subscription.len()
            + self.assignment.len()
    }

    fn put(&self, out: &mut Vec<u8>) {
        put_string(out, Some(&self.member_id));
        put_string(out, self.instance_id.as_deref());
        put_string(out, Some(&self.client_id));
        put_string(out, Some(&self.client_host));
        out.put_i32(self.rebalance_timeout_ms);
        out.put_i32(self.session_timeout_ms);
        for bytes in [&self.subscription, &self.assignment] {
            put_count(out, bytes.len());
            out.put_slice(bytes);
        }
    }

    fn read(value: &mut Reader<'_>) -> Result<Self, RecordError> {
        Ok(Self {
            member_id: copy_text(value.string()?),
            instance_id: value.nullable_string()?.map(copy_text),
            client_id: copy_text(value.string()?),
            client_host: copy_text(value.string()?),
            rebalance_timeout_ms: value.0.try_get_i32()?,
            session_timeout_ms: value.0.try_get_i32()?,
            subscription: copy_bytes(value.bytes()?),
            assignment: copy_bytes(value.bytes()?),
        })
    }
}
