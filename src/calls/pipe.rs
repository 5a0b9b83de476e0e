//! What both ends of a connection do alike. A frame is a length, the id of a call, and a message.

use std::cell::RefCell;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures::future::select;

use super::{MESSAGE_BYTES_MAX, Wire};
use crate::io::{Io, Signal};
use crate::net::Socket;
use crate::peer;

/// A connection on which nothing arrives for this long is closed.
pub(super) const IDLE_MAX: Duration = Duration::from_secs(120);

const HEAD_BYTES: usize = 4 + 8;
const RECEIVE_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct Pipe {
    unsent: RefCell<BytesMut>,
    /// `unsent` has grown or been taken, or whatever else its owner waits for.
    pub changed: Signal,
}

impl Pipe {
    /// False, with nothing added, if the message is too large.
    pub fn push(&self, id: u64, message: &impl Wire) -> bool {
        let unsent = &mut *self.unsent.borrow_mut();
        let start = unsent.len();
        unsent.put_u32(0);
        unsent.put_u64(id);
        message.put(unsent);
        let size = unsent.len() - start - HEAD_BYTES;
        if size > MESSAGE_BYTES_MAX {
            *unsent = BytesMut::from(&unsent[..start]);
            return false;
        }
        unsent[start..start + 4].copy_from_slice(&(size as u32).to_be_bytes());
        self.changed.notify();
        true
    }

    pub fn is_full(&self) -> bool {
        self.unsent.borrow().len() >= MESSAGE_BYTES_MAX
    }

    /// Sends what is pushed and hands over each frame that arrives, until either fails.
    pub async fn run(
        &self,
        io: &Io,
        socket: &Socket,
        on_frame: impl AsyncFnMut(u64, Bytes),
    ) -> io::Error {
        let (read, write) = (read(io, socket, on_frame), self.write(io, socket));
        let Err(error) = select(pin!(read), pin!(write)).await.factor_first().0;
        error
    }

    /// Woken by the first push, this runs after the tasks that were already ready have added theirs.
    async fn write(&self, io: &Io, socket: &Socket) -> io::Result<Infallible> {
        loop {
            let has_unsent = || (!self.unsent.borrow().is_empty()).then_some(());
            self.changed.until(has_unsent).await;
            let frames = self.unsent.take();
            self.changed.notify();
            peer::send_all(io, socket, &frames).await?;
        }
    }
}

async fn read(
    io: &Io,
    socket: &Socket,
    mut on_frame: impl AsyncFnMut(u64, Bytes),
) -> io::Result<Infallible> {
    let mut buffer = BytesMut::new();
    loop {
        let size = (&buffer[..]).try_get_u32().unwrap_or(0) as usize;
        if size > MESSAGE_BYTES_MAX {
            return Err(io::Error::other(format!("a frame declares {size} bytes")));
        }
        if buffer.len() >= HEAD_BYTES + size {
            buffer.advance(4);
            on_frame(buffer.get_u64(), buffer.split_to(size).freeze()).await;
            if size > RECEIVE_BYTES {
                // Lets go of the large allocation.
                buffer = BytesMut::from(&buffer[..]);
            }
            continue;
        }
        let missing = HEAD_BYTES + size - buffer.len();
        if buffer.capacity() - buffer.len() < missing {
            buffer.reserve(missing.max(RECEIVE_BYTES));
        }
        let received = io.within(io.now() + IDLE_MAX, peer::receive_some(io, socket, buffer));
        buffer = received.await.ok_or(ErrorKind::TimedOut)??;
    }
}
