//! Cuts a socket's bytes into frames.
//!
//! Small frames share a small buffer. A large frame gets a buffer of its own out of the shard's
//! budget, and once that runs short only as its bytes arrive, so a declared length reserves little.

use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::{Buf, Bytes, BytesMut};
use futures::FutureExt;

use super::{Budget, Permit, Socket};
use crate::io::{Done, Io, Op, Submitted};

const PREFIX_BYTES: usize = 4;
/// The length and the API key, which decides how long a frame may be.
const HEAD_BYTES: usize = PREFIX_BYTES + 2;
const SMALL_BUFFER_BYTES: usize = 16 * 1024;
/// Room after a large frame for the head of the next, which spares a receive.
const LOOKAHEAD_BYTES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("closed by the client")]
    Closed,
    #[error("a request declares {declared} bytes, and the limit for its kind is {limit}")]
    BadLength { declared: i32, limit: usize },
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Frame {
    /// Without the length prefix.
    pub bytes: Bytes,
    /// To be held for as long as the bytes are.
    pub permit: Option<Permit>,
}

pub struct FrameReader {
    io: Io,
    socket: Rc<Socket>,
    budget: Rc<Budget>,
    /// The longest frame for an API key.
    limit: Box<dyn Fn(i16) -> usize>,
    /// Empty while `receiving` has it.
    buffer: BytesMut,
    /// The buffer is, or is what is left of, a large frame's allocation.
    buffer_is_large: bool,
    receiving: Option<Submitted>,
    drained: bool,
    /// Of the large frame at the front of the buffer.
    permit: Option<Permit>,
    unfinished_since: Option<Instant>,
}

impl FrameReader {
    pub fn new(
        io: Io,
        socket: Rc<Socket>,
        budget: Rc<Budget>,
        limit: impl Fn(i16) -> usize + 'static,
    ) -> FrameReader {
        FrameReader {
            io,
            socket,
            budget,
            limit: Box::new(limit),
            buffer: BytesMut::new(),
            buffer_is_large: false,
            receiving: None,
            drained: false,
            permit: None,
            unfinished_since: None,
        }
    }

    /// Since when the other side has owed the rest of a frame.
    pub fn unfinished_since(&self) -> Option<Instant> {
        self.unfinished_since.filter(|_| self.receiving.is_some())
    }

    /// The next frame, if all of it has arrived.
    pub fn take_frame(&mut self) -> Result<Option<Frame>, ReadError> {
        let Some(size) = self.frame_size()?.filter(|size| *size <= self.buffer.len()) else {
            return Ok(None);
        };
        self.unfinished_since = None;
        self.buffer.advance(PREFIX_BYTES);
        Ok(Some(Frame {
            bytes: self.buffer.split_to(size - PREFIX_BYTES).freeze(),
            permit: self.permit.take(),
        }))
    }

    /// Ready once more bytes have arrived. While a whole frame waits to be taken it reads nothing.
    pub fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<Result<(), ReadError>> {
        let receiving = match &mut self.receiving {
            Some(receiving) => receiving,
            None => {
                match self.frame_size()? {
                    Some(size) if size <= self.buffer.len() => return Poll::Pending,
                    Some(size) if size > SMALL_BUFFER_BYTES => {
                        ready!(self.poll_room_for_large(context, size))
                    }
                    size => self.make_room_for_small(size.unwrap_or(0)),
                }
                if !self.buffer.is_empty() {
                    self.unfinished_since.get_or_insert(self.io.now());
                }
                self.receiving.insert(self.io.submit(Op::Receive {
                    socket: self.socket.handle.clone(),
                    buffer: std::mem::take(&mut self.buffer),
                    drained: self.drained,
                }))
            }
        };
        let done = ready!(receiving.poll_unpin(context));
        self.receiving = None;
        let Done::Filled(buffer, count) = done? else {
            unreachable!("a receive gives its buffer back");
        };
        self.drained = buffer.len() < buffer.capacity();
        self.buffer = buffer;
        Poll::Ready(if count == 0 {
            Err(ReadError::Closed)
        } else {
            Ok(())
        })
    }

    /// The size, prefix included, of the frame at the front of the buffer.
    fn frame_size(&self) -> Result<Option<usize>, ReadError> {
        let mut head = &self.buffer[..];
        let Ok(declared) = head.try_get_i32() else {
            return Ok(None);
        };
        let size = usize::try_from(declared).unwrap_or(0) + PREFIX_BYTES;
        // Key 0 is Produce, whose frames are the longest.
        let key = head.try_get_i16().ok();
        let limit = (self.limit)(key.unwrap_or(0));
        if size < HEAD_BYTES || size > limit + PREFIX_BYTES {
            return Err(ReadError::BadLength { declared, limit });
        }
        Ok(key.map(|_| size))
    }

    fn make_room_for_small(&mut self, size: usize) {
        let free = SMALL_BUFFER_BYTES - self.buffer.len();
        // Taking the same memory back keeps it in the CPU's cache. Frames still in use prevent that.
        let has_room = !self.buffer_is_large
            && (self.buffer.try_reclaim(free)
                || self.buffer.capacity() >= size.max(SMALL_BUFFER_BYTES / 2));
        if !has_room {
            self.move_to_new_buffer(SMALL_BUFFER_BYTES);
        }
    }

    fn poll_room_for_large(&mut self, context: &Context<'_>, size: usize) -> Poll<()> {
        let permit = self.permit.get_or_insert_with(|| self.budget.permit());
        if self.buffer.len() >= permit.bytes() {
            let doubled = 2 * self.buffer.len().max(SMALL_BUFFER_BYTES);
            let grant = if self.budget.can_spare(size) {
                size
            } else {
                size.min(doubled)
            };
            // Time spent waiting for the budget is not the client's.
            self.unfinished_since = None;
            ready!(permit.poll_grow(context, grant));
            self.move_to_new_buffer(grant + LOOKAHEAD_BYTES);
        }
        Poll::Ready(())
    }

    fn move_to_new_buffer(&mut self, capacity: usize) {
        let mut buffer = BytesMut::with_capacity(capacity);
        buffer.extend_from_slice(&self.buffer);
        self.buffer = buffer;
        self.buffer_is_large = capacity > SMALL_BUFFER_BYTES;
    }
}
