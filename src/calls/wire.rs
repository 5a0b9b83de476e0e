//! How requests and replies are written. Both ends have the same version of the peer protocol.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use crate::metadata::{PartitionId, TopicId};
use crate::protocol::{DecodeError, Reader, Writer};

pub trait Wire: Sized {
    fn put(&self, out: &mut BytesMut);
    fn take_from(bytes: &mut Bytes) -> Result<Self, DecodeError>;
}

/// Implements [`Wire`] for a struct, given all its fields.
macro_rules! wire_struct {
    ($name:ty { $($field:ident),* $(,)? }) => {
        impl $crate::calls::Wire for $name {
            fn put(&self, out: &mut bytes::BytesMut) {
                $($crate::calls::Wire::put(&self.$field, out);)*
            }

            fn take_from(bytes: &mut bytes::Bytes) -> Result<Self, $crate::protocol::DecodeError> {
                Ok(Self { $($field: $crate::calls::Wire::take_from(bytes)?,)* })
            }
        }
    };
}
pub(crate) use wire_struct;

macro_rules! wire_numbers {
    ($($number:ty, $put:ident, $get:ident;)*) => {$(
        impl Wire for $number {
            fn put(&self, out: &mut BytesMut) {
                out.$put(*self);
            }

            fn take_from(bytes: &mut Bytes) -> Result<Self, DecodeError> {
                Ok(bytes.$get()?)
            }
        }
    )*};
}

wire_numbers! {
    u8, put_u8, try_get_u8;
    i16, put_i16, try_get_i16;
    i32, put_i32, try_get_i32;
    i64, put_i64, try_get_i64;
}

wire_struct!(PartitionId { topic, index });

fn put_count(count: usize, bytes: &mut BytesMut) {
    let flexible = true;
    Writer { bytes, flexible }.count(Some(count));
}

/// No more than the bytes that are left.
fn take_count(bytes: &mut Bytes) -> Result<usize, DecodeError> {
    let flexible = true;
    Reader { bytes, flexible }.count()
}

impl Wire for () {
    fn put(&self, _: &mut BytesMut) {}

    fn take_from(_: &mut Bytes) -> Result<Self, DecodeError> {
        Ok(())
    }
}

impl Wire for bool {
    fn put(&self, out: &mut BytesMut) {
        out.put_u8((*self).into());
    }

    fn take_from(bytes: &mut Bytes) -> Result<Self, DecodeError> {
        Ok(bytes.try_get_u8()? != 0)
    }
}

impl Wire for TopicId {
    fn put(&self, out: &mut BytesMut) {
        out.put_u128(self.0.as_u128());
    }

    fn take_from(bytes: &mut Bytes) -> Result<Self, DecodeError> {
        Ok(TopicId(Uuid::from_u128(bytes.try_get_u128()?)))
    }
}

impl Wire for ResponseError {
    fn put(&self, out: &mut BytesMut) {
        out.put_i16(self.code());
    }

    fn take_from(bytes: &mut Bytes) -> Result<Self, DecodeError> {
        ResponseError::try_from_code(bytes.try_get_i16()?).ok_or(DecodeError::UnknownTag(0))
    }
}

impl Wire for Bytes {
    fn put(&self, out: &mut BytesMut) {
        put_count(self.len(), out);
        out.put_slice(self);
    }

    fn take_from(bytes: &mut Bytes) -> Result<Self, DecodeError> {
        take_count(bytes).map(|count| bytes.split_to(count))
    }
}

impl Wire for StrBytes {
    fn put(&self, out: &mut BytesMut) {
        put_count(self.len(), out);
        out.put_slice(self.as_bytes());
    }

    fn take_from(bytes: &mut Bytes) -> Result<Self, DecodeError> {
        StrBytes::from_utf8(Bytes::take_from(bytes)?).map_err(|_| DecodeError::NotUtf8)
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut BytesMut) {
        put_count(self.len(), out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take_from(bytes: &mut Bytes) -> Result<Self, DecodeError> {
        let count = take_count(bytes)?;
        (0..count).map(|_| T::take_from(bytes)).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut BytesMut) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn take_from(bytes: &mut Bytes) -> Result<Self, DecodeError> {
        let is_some = bool::take_from(bytes)?;
        is_some.then(|| T::take_from(bytes)).transpose()
    }
}

impl<T: Wire, E: Wire> Wire for Result<T, E> {
    fn put(&self, out: &mut BytesMut) {
        self.is_ok().put(out);
        match self {
            Ok(value) => value.put(out),
            Err(error) => error.put(out),
        }
    }

    fn take_from(bytes: &mut Bytes) -> Result<Self, DecodeError> {
        Ok(match bool::take_from(bytes)? {
            true => Ok(T::take_from(bytes)?),
            false => Err(E::take_from(bytes)?),
        })
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut BytesMut) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take_from(bytes: &mut Bytes) -> Result<Self, DecodeError> {
        Ok((A::take_from(bytes)?, B::take_from(bytes)?))
    }
}
