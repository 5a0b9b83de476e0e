//! Cuts a socket's bytes into frames.
//!
//! Small frames share a small buffer. A large frame gets a buffer of its own out of the shard's
//! budget, and once that runs short only as its bytes arrive, so a declared length reserves little.
//!
//! With TLS the socket fills a buffer of records instead, and each is decrypted there and copied to
//! its frame. That buffer is large only in the middle of a frame, and then out of the budget too.

use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use bytes::{Buf, Bytes, BytesMut};
use futures::FutureExt;

use super::socket::TLS_STEP_BYTES;
use super::{Budget, Permit, Socket};
use crate::io::{Done, Io, Op, Submitted};
use crate::tls::{RECORD_BYTES_MAX, Session};

const PREFIX_BYTES: usize = 4;
/// The length and the API key, which decides how long a frame may be.
const HEAD_BYTES: usize = PREFIX_BYTES + 2;
/// Its frames are the longest.
const PRODUCE_KEY: i16 = 0;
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
    /// Without TLS, empty while `receiving` has it.
    buffer: BytesMut,
    /// The buffer is, or is what is left of, a large frame's allocation.
    buffer_is_large: bool,
    receiving: Option<Submitted>,
    drained: bool,
    /// Of the large frame at the front of the buffer.
    permit: Option<Permit>,
    /// Of the buffer for TLS records, while that is large.
    records_permit: Option<Box<Permit>>,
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
            records_permit: None,
            unfinished_since: None,
        }
    }

    /// Since when the other side has owed the rest of a frame.
    pub fn unfinished_since(&self) -> Option<Instant> {
        self.unfinished_since.filter(|_| self.receiving.is_some())
    }

    /// The next frame, if all of it has arrived.
    pub fn take_frame(&mut self) -> Result<Option<Frame>, ReadError> {
        if self.socket.tls.is_some() && self.receiving.is_none() {
            // If it has to wait for the budget, the next `poll_receive` says who waits.
            self.decrypt(&Context::from_waker(Waker::noop()))?;
        }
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
                let had = self.buffer.len();
                let buffer = if self.socket.tls.is_none() {
                    ready!(self.poll_room(context))?;
                    std::mem::take(&mut self.buffer)
                } else {
                    let needs_records = self.decrypt(context)?;
                    if self.buffer.len() > had {
                        return Poll::Ready(Ok(()));
                    } else if !needs_records {
                        return Poll::Pending;
                    }
                    self.room_for_records()
                };
                let since = self.unfinished_since.unwrap_or(self.io.now());
                self.unfinished_since = (had > 0 || !buffer.is_empty()).then_some(since);
                self.receiving.insert(self.io.submit(Op::Receive {
                    socket: self.socket.handle.clone(),
                    buffer,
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
        match self.socket.session() {
            Some(mut session) => session.records = buffer,
            None => self.buffer = buffer,
        }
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
        let key = head.try_get_i16().ok();
        let limit = (self.limit)(key.unwrap_or(PRODUCE_KEY));
        if size < HEAD_BYTES || size > limit + PREFIX_BYTES {
            return Err(ReadError::BadLength { declared, limit });
        }
        Ok(key.map(|_| size))
    }

    /// Ready once the buffer has room for more of the frame at its front, so never while that is whole.
    fn poll_room(&mut self, context: &Context<'_>) -> Poll<Result<(), ReadError>> {
        match self.frame_size()? {
            Some(size) if size <= self.buffer.len() => return Poll::Pending,
            Some(size) if size > SMALL_BUFFER_BYTES => {
                ready!(self.poll_room_for_large(context, size))
            }
            size => self.make_room_for_small(size.unwrap_or(0)),
        }
        Poll::Ready(Ok(()))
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

/// TLS.
impl FrameReader {
    /// Goes on until a frame is whole or has to wait for the budget, or says that it needs records.
    fn decrypt(&mut self, context: &Context<'_>) -> Result<bool, ReadError> {
        let socket = self.socket.clone();
        let session: &mut Session = &mut socket.session().expect("it has TLS");
        while session.has_input() {
            if self.poll_room(context)?.is_pending() {
                return Ok(false);
            }
            if !session.open(|plain| self.absorb(context, plain))? {
                break;
            }
        }
        Ok(self
            .frame_size()?
            .is_none_or(|size| size > self.buffer.len()))
    }

    /// Copies in what belongs to the frame at the front, and counts it.
    fn absorb(&mut self, context: &Context<'_>, plain: &[u8]) -> usize {
        let mut rest = plain;
        while !rest.is_empty()
            && let Poll::Ready(Ok(())) = self.poll_room(context)
        {
            // The head comes first, so that a large frame goes straight to its own buffer.
            let size = self.frame_size().ok().flatten().unwrap_or(HEAD_BYTES);
            let room = size.min(self.buffer.capacity()) - self.buffer.len();
            let (part, later) = rest.split_at(room.min(rest.len()));
            self.buffer.extend_from_slice(part);
            rest = later;
        }
        plain.len() - rest.len()
    }

    /// The buffer for the next receive, which starts with what there is of the next record.
    fn room_for_records(&mut self) -> BytesMut {
        let mut records = std::mem::take(&mut self.socket.session().expect("it has TLS").records);
        let was_large = self.records_permit.is_some();
        // A client that has not logged in is held to small frames, and gets none of the budget.
        let may_grow = || (self.limit)(PRODUCE_KEY) > SMALL_BUFFER_BYTES;
        if self.buffer.is_empty() && records.is_empty() {
            (self.buffer, self.records_permit) = (BytesMut::new(), None);
        } else if !was_large && may_grow() && self.budget.can_spare(TLS_STEP_BYTES) {
            let permit = self.records_permit.insert(Box::new(self.budget.permit()));
            assert!(permit.try_grow(TLS_STEP_BYTES));
        }
        let is_large = self.records_permit.is_some();
        let capacity = if is_large {
            TLS_STEP_BYTES
        } else {
            RECORD_BYTES_MAX
        };
        if is_large == was_large && records.try_reclaim(capacity - records.len()) {
            return records;
        }
        let mut buffer = BytesMut::with_capacity(capacity);
        buffer.extend_from_slice(&records);
        buffer
    }
}
