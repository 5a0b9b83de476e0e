//! Carries messages both ways and in order, within the control thread or over a socket. Sending
//! never waits: a link whose other end falls too far behind is closed.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::COMMANDS_QUEUED_MAX;
use super::wait::{Flag, first};
use crate::io::{Io, Signal};
use crate::net::Socket;
use crate::peer::{receive_some, send_all};

/// In each direction. There is room for a reply to every command that a broker may have waiting.
pub(super) const MESSAGES_QUEUED_MAX: usize = 4 * COMMANDS_QUEUED_MAX;
/// Several times the image of a cluster with as many partitions as it may have.
const FRAME_BYTES_MAX: usize = 512 << 20;
const PREFIX_BYTES: usize = 4;
const BUFFER_BYTES: usize = 16 << 10;
/// How long a closed link may take to send what it still holds.
const LINGER: Duration = Duration::from_millis(500);

struct Pipe<T> {
    messages: RefCell<VecDeque<T>>,
    changed: Signal,
}

impl<T> Pipe<T> {
    fn new() -> Rc<Pipe<T>> {
        Rc::new(Pipe {
            messages: RefCell::default(),
            changed: Signal::default(),
        })
    }
}

/// One end of a link. Dropping it closes the link.
pub(super) struct Link<Out, In> {
    outgoing: Rc<Pipe<Out>>,
    incoming: Rc<Pipe<In>>,
    closed: Rc<Flag>,
}

impl<Out, In> Link<Out, In> {
    pub fn pair() -> (Link<Out, In>, Link<In, Out>) {
        let near = Link {
            outgoing: Pipe::new(),
            incoming: Pipe::new(),
            closed: Rc::default(),
        };
        let far = Link {
            outgoing: near.incoming.clone(),
            incoming: near.outgoing.clone(),
            closed: near.closed.clone(),
        };
        (near, far)
    }

    /// Whether the message may arrive. If not, the link is closed.
    pub fn send(&self, message: Out) -> bool {
        if self.outgoing.messages.borrow().len() >= MESSAGES_QUEUED_MAX {
            self.close();
        }
        if self.closed.is_raised() {
            return false;
        }
        self.outgoing.messages.borrow_mut().push_back(message);
        self.outgoing.changed.notify();
        true
    }

    /// `None` once the link is closed, and all that was sent before then has been received.
    pub async fn receive(&self) -> Option<In> {
        let ready = || match self.try_receive() {
            None if !self.closed.is_raised() => None,
            next => Some(next),
        };
        self.incoming.changed.until(ready).await
    }

    fn try_receive(&self) -> Option<In> {
        self.incoming.messages.borrow_mut().pop_front()
    }

    pub fn close(&self) {
        self.closed.raise();
        self.outgoing.changed.notify();
        self.incoming.changed.notify();
    }
}

impl<Out, In> Drop for Link<Out, In> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<Out: Serialize + 'static, In: DeserializeOwned + 'static> Link<Out, In> {
    /// On a socket, a message is its length in four bytes and then JSON.
    pub fn over(io: &Io, socket: Socket) -> Link<Out, In> {
        let (near, far) = Link::pair();
        let own = io.clone();
        io.spawn(async move {
            let io = &own;
            let linger = async {
                far.closed.raised().await;
                io.sleep(LINGER).await;
                Ok(())
            };
            let carry = first(read(io, &socket, &far), write(io, &socket, &far));
            if let Err(error) = first(carry, linger).await
                && error.kind() == io::ErrorKind::InvalidData
            {
                tracing::error!("closing a control link: {error}");
            }
        });
        near
    }
}

async fn write<In, Out: Serialize>(
    io: &Io,
    socket: &Socket,
    far: &Link<In, Out>,
) -> io::Result<()> {
    while let Some(mut message) = far.receive().await {
        let mut frames = Vec::new();
        loop {
            let start = frames.len() + PREFIX_BYTES;
            frames.resize(start, 0);
            serde_json::to_writer(&mut frames, &message).map_err(invalid)?;
            let length = checked(frames.len() - start)? as u32;
            frames[start - PREFIX_BYTES..start].copy_from_slice(&length.to_be_bytes());
            match (frames.len() < BUFFER_BYTES).then(|| far.try_receive()) {
                Some(Some(next)) => message = next,
                _ => break,
            }
        }
        send_all(io, socket, &frames).await?;
    }
    Ok(())
}

async fn read<In: DeserializeOwned, Out>(
    io: &Io,
    socket: &Socket,
    far: &Link<In, Out>,
) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    loop {
        let size = match (&buffer[..]).try_get_u32() {
            Ok(length) => PREFIX_BYTES + checked(length as usize)?,
            Err(_) => PREFIX_BYTES,
        };
        if buffer.len() < size {
            if buffer.capacity() < size {
                buffer.reserve(size - buffer.len() + BUFFER_BYTES);
            }
            buffer = receive_some(io, socket, buffer).await?;
            continue;
        }
        far.send(serde_json::from_slice(&buffer[PREFIX_BYTES..size]).map_err(invalid)?);
        buffer.advance(size);
        if size > BUFFER_BYTES {
            // Lets go of the large allocation.
            buffer = BytesMut::from(&buffer[..]);
        }
    }
}

fn checked(length: usize) -> io::Result<usize> {
    if length > FRAME_BYTES_MAX {
        return Err(invalid(format!(
            "a message has {length} bytes, and the limit is {FRAME_BYTES_MAX}"
        )));
    }
    Ok(length)
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}
