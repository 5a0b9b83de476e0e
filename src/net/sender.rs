//! Sends slices on a socket, each by the cheapest way that cannot wait for the disk.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};

use super::sealed::seal_and_send;
use super::socket::Protection;
use super::{Budget, Permit, Socket};
use crate::io::{Handle, Io, Op, Slice, Slices};

/// Below this, reading a file's bytes into a vectored send costs less than a `sendfile` of their own.
const SENDFILE_MIN_BYTES: usize = 16 * 1024;
/// The most that is sent in one call or read at once.
const STEP_BYTES: usize = 1024 * 1024;
/// Sent before others get a turn. With less, a consumer cannot keep up with a crowd of producers.
const TURN_BYTES: usize = 4 * STEP_BYTES;
/// Linux's `IOV_MAX`.
const PARTS_PER_SEND: usize = 1024;
/// A reader that takes longer than this may no longer keep journal memory from reuse.
const SLOW_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("the client does not read its responses, and memory for such clients has run out")]
    TooSlow,
    #[error(transparent)]
    Socket(io::Error),
    #[error("cannot read records from the disk: {0}")]
    File(io::Error),
}

impl From<io::Error> for SendError {
    /// `sendfile` fails for either of its ends, so only the error's kind tells which.
    fn from(error: io::Error) -> SendError {
        use ErrorKind::{
            BrokenPipe, ConnectionAborted, ConnectionReset, HostUnreachable, NotConnected, TimedOut,
        };
        match error.kind() {
            BrokenPipe | ConnectionAborted | ConnectionReset | HostUnreachable | NotConnected
            | TimedOut => SendError::Socket(error),
            _ => SendError::File(error),
        }
    }
}

/// Sends all of `slices`. What a slow reader has yet to take is charged to `slow_readers`.
/// `on_progress` is called whenever the socket has made room for more.
pub async fn send(
    io: &Io,
    socket: &Socket,
    slices: Slices,
    slow_readers: &Rc<Budget>,
    on_progress: impl Fn(),
) -> Result<(), SendError> {
    let mut sender = Sender {
        io,
        socket: &socket.handle,
        sealed: Bytes::new(),
        unsent: slices.into_parts().into(),
        slow_at: io.now() + SLOW_AFTER,
        charged: None,
    };
    let mut sent_this_turn = 0;
    while !(sender.unsent.is_empty() && sender.sealed.is_empty()) {
        if sent_this_turn >= TURN_BYTES {
            sent_this_turn = 0;
            io.yield_now().await;
        }
        let stepped = match &socket.tls {
            None => sender.step().await.inspect(|count| sender.advance(*count)),
            Some(tls) => sender.step_with_tls(tls).await,
        };
        match stepped {
            Ok(0) => return Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
            Ok(count) => sent_this_turn += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                sender.await_room(slow_readers).await?;
                sent_this_turn = 0;
                on_progress();
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

struct Sender<'a> {
    io: &'a Io,
    socket: &'a Handle,
    /// TLS records that the socket had no room for. They go before `unsent`.
    sealed: Bytes,
    unsent: VecDeque<Slice>,
    slow_at: Instant,
    charged: Option<Permit>,
}

impl Sender<'_> {
    /// Makes one call that sends, and counts the bytes that it took.
    async fn step(&mut self) -> io::Result<usize> {
        let driver = self.io.driver();
        if let Some(slice @ Slice::File { file, range }) = self.unsent.front()
            && slice.size() >= SENDFILE_MIN_BYTES
        {
            let step = range.start..range.end.min(range.start + STEP_BYTES as u64);
            if driver.is_cached(file, step.clone()) {
                return driver.send_file(self.socket, file, step);
            }
            self.load_cold(file.clone(), step).await?;
        }

        let (mut count, mut bytes) = (0, 0);
        while count < PARTS_PER_SEND.min(self.unsent.len()) && bytes < STEP_BYTES {
            let slice = &mut self.unsent[count];
            let size = slice.size();
            if let Slice::File { file, range } = slice {
                if size >= SENDFILE_MIN_BYTES {
                    break;
                }
                *slice = self.io.read(file, range.clone()).await?.into();
            }
            count += 1;
            bytes += size;
        }
        let parts = self.unsent.iter().take(count).map(|slice| match slice {
            Slice::Memory(span) => IoSlice::new(span),
            Slice::File { .. } => unreachable!("loaded above"),
        });
        driver.send(
            self.socket,
            &parts.collect::<Vec<_>>(),
            count < self.unsent.len(),
        )
    }

    /// Counts the bytes that it has encrypted, or the encrypted ones that it has sent late.
    async fn step_with_tls(&mut self, tls: &Protection) -> io::Result<usize> {
        let (driver, mut count) = (self.io.driver(), 0);
        if !self.sealed.is_empty() {
            count = driver.send(self.socket, &[IoSlice::new(&self.sealed)], false)?;
            self.sealed.advance(count);
        } else {
            while count == 0 {
                (count, self.sealed) = seal_and_send(driver, (self.socket, tls), &self.unsent)?;
                if count == 0 {
                    let Some(Slice::File { file, range }) = self.unsent.front() else {
                        unreachable!("memory needs no waiting for");
                    };
                    let step = range.start..range.end.min(range.start + STEP_BYTES as u64);
                    self.load_cold(file.clone(), step).await?;
                }
            }
            self.advance(count);
        }
        tls.is_behind.set(!self.sealed.is_empty());
        Ok(count)
    }

    /// Puts the bytes of `range`, which the unsent ones start with, in its place.
    async fn load_cold(&mut self, file: Handle, range: Range<u64>) -> io::Result<()> {
        let bytes = self.io.read(&file, range.clone()).await?;
        // A replay must not push the live tail out of the page cache.
        drop(self.io.submit(Op::Uncache { file, range }));
        self.advance(bytes.len());
        self.unsent.push_front(bytes.into());
        Ok(())
    }

    fn advance(&mut self, mut count: usize) {
        while count > 0 {
            let slice = self
                .unsent
                .pop_front()
                .expect("no more is sent than there is");
            let size = slice.size();
            if count < size {
                self.unsent.push_front(slice.narrow(count..size));
            }
            count = count.saturating_sub(size);
        }
    }

    async fn await_room(&mut self, slow_readers: &Rc<Budget>) -> Result<(), SendError> {
        let socket = self.socket.clone();
        let mut writable = self.io.submit(Op::AwaitWritable { socket });
        if self.charged.is_none() {
            if self.io.now() < self.slow_at
                && let Some(result) = self.io.within(self.slow_at, &mut writable).await
            {
                return Ok(result.map(drop)?);
            }
            let in_memory = self
                .unsent
                .iter()
                .filter(|slice| matches!(slice, Slice::Memory(_)));
            let permit = self.charged.insert(slow_readers.permit());
            if !permit.try_grow(self.sealed.len() + in_memory.map(Slice::size).sum::<usize>()) {
                return Err(SendError::TooSlow);
            }
            self.unsent.iter_mut().for_each(Slice::detach);
        }
        Ok(writable.await.map(drop)?)
    }
}
