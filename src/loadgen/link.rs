//! A non-blocking connection: queued request frames out, whole response frames in.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Read, Write};

use anyhow::ensure;
use bytes::Bytes;
use kafka_protocol::protocol::Request;
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use super::session::Session;
use crate::client::{Connector, RESPONSE_BYTES_MAX, encode_header};
use crate::tls::Stream;

/// Smaller bodies are cheaper to copy into the frame than to pass to the kernel as a slice.
const BORROW_BYTES_MIN: usize = 2048;
const SLICES_PER_WRITE: usize = 64;
const INBOX_BYTES_MIN: usize = 2048;

/// One request: its own bytes, with shared batch bodies to go between them.
#[derive(Default)]
pub struct Frame {
    pub bytes: Vec<u8>,
    /// Each body, with the length that `bytes` had when it was added.
    bodies: Vec<(usize, Bytes)>,
    size: usize,
}

impl Frame {
    pub fn push_body(&mut self, body: &Bytes) {
        if body.len() < BORROW_BYTES_MIN {
            self.bytes.extend_from_slice(body);
        } else {
            self.bodies.push((self.bytes.len(), body.clone()));
        }
    }

    /// Fills in the length, for which the first 4 bytes were kept.
    pub fn seal(&mut self) {
        self.size = self.pieces().map(<[u8]>::len).sum();
        self.bytes[..4].copy_from_slice(&(self.size as u32 - 4).to_be_bytes());
    }

    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let mut from = 0;
        let last = self.bodies.last().map_or(0, |(at, _)| *at);
        self.bodies
            .iter()
            .flat_map(move |(at, body)| [&self.bytes[std::mem::replace(&mut from, *at)..*at], body])
            .chain([&self.bytes[last..]])
    }
}

pub struct Link {
    connector: Connector,
    stream: Stream<TcpStream>,
    /// The version of the one API that this link carries.
    pub version: i16,
    pub session: Session,
    outbox: VecDeque<Frame>,
    /// Requests that wait for a login to end.
    parked: Vec<Frame>,
    /// How much of the first frame in the outbox has gone.
    written: usize,
    spare: Vec<Frame>,
    inbox: Vec<u8>,
    unread: std::ops::Range<usize>,
    requests: i32,
    responses: i32,
}

impl Link {
    /// The stream may still be connecting.
    pub fn new(
        connector: Connector,
        mut stream: Stream<TcpStream>,
        version: i16,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        registry.register(
            stream.socket_mut(),
            token,
            Interest::READABLE | Interest::WRITABLE,
        )?;
        Ok(Self {
            connector,
            stream,
            version,
            session: Session::Endless,
            outbox: VecDeque::new(),
            parked: Vec::new(),
            written: 0,
            spare: Vec::new(),
            inbox: vec![0; INBOX_BYTES_MIN],
            unread: 0..0,
            requests: 0,
            responses: 0,
        })
    }

    /// Queues a request, whose body `encode` appends.
    pub fn queue<R: Request, T>(&mut self, encode: impl FnOnce(&mut Frame, i16) -> T) -> T {
        let mut frame = self.spare.pop().unwrap_or_default();
        frame.bodies.clear();
        frame.bytes.clear();
        frame.bytes.extend([0; 4]);
        self.requests = self.requests.wrapping_add(1);
        let client_id = &self.connector.config().client_id;
        encode_header::<R>(&mut frame.bytes, self.version, self.requests, client_id);
        let outcome = encode(&mut frame, self.version);
        frame.seal();
        self.outbox.extend(self.session.renew(&self.connector));
        match self.session.is_renewing() {
            true => self.parked.push(frame),
            false => self.outbox.push_back(frame),
        }
        outcome
    }

    pub fn is_flushed(&self) -> bool {
        self.outbox.is_empty() && self.parked.is_empty() && self.stream.is_flushed()
    }

    /// Writes until the outbox is empty or the socket is full.
    pub fn flush(&mut self) -> io::Result<()> {
        while !self.outbox.is_empty() {
            let mut skip = self.written;
            let unsent = self
                .outbox
                .iter()
                .flat_map(Frame::pieces)
                .filter_map(|piece| {
                    let skipped = skip.min(piece.len());
                    skip -= skipped;
                    Some(&piece[skipped..]).filter(|rest| !rest.is_empty())
                });
            let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
            let (mut count, mut offered) = (0, 0);
            for (slice, piece) in slices.iter_mut().zip(unsent) {
                *slice = IoSlice::new(piece);
                count += 1;
                offered += piece.len();
            }
            let taken = match self.stream.write_vectored(&slices[..count]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                outcome => outcome?,
            };
            self.written += taken;
            while let Some(frame) = self.outbox.pop_front_if(|frame| frame.size <= self.written) {
                self.written -= frame.size;
                self.spare.push(frame);
            }
            if taken < offered {
                break;
            }
        }
        match self.stream.flush() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            outcome => outcome,
        }
    }

    /// Reads what has arrived. Responses that came before an error can still be taken.
    pub fn fill(&mut self, event: &Event) -> io::Result<()> {
        let closing = event.is_read_closed() || event.is_error();
        if !event.is_readable() && !closing {
            return Ok(());
        }
        loop {
            if self.unread.is_empty() || self.unread.end == self.inbox.len() {
                self.make_room()?;
            }
            match self.stream.read(&mut self.inbox[self.unread.end..]) {
                Ok(0) => return Err(io::Error::other("the broker closed the connection")),
                Ok(count) => self.unread.end += count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
            // A short read has emptied the socket, so the call that would say so can be saved.
            if self.unread.end < self.inbox.len() && self.stream.is_drained() && !closing {
                return Ok(());
            }
        }
    }

    fn make_room(&mut self) -> io::Result<()> {
        self.inbox.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        if self.unread.end == self.inbox.len() {
            if self.inbox.len() >= RESPONSE_BYTES_MAX {
                return Err(io::Error::other("the broker sent an oversized response"));
            }
            self.inbox.resize(self.inbox.len() * 2, 0);
        }
        Ok(())
    }

    /// Where the next whole response lies in the inbox.
    fn take_frame(&mut self) -> Option<std::ops::Range<usize>> {
        let (prefix, rest) = self.inbox[self.unread.clone()].split_first_chunk()?;
        let length = rest.get(..u32::from_be_bytes(*prefix) as usize)?.len();
        self.unread.start += prefix.len() + length;
        Some(self.unread.start - length..self.unread.start)
    }

    /// Takes the next whole response, from just after its correlation id.
    pub fn response(&mut self) -> anyhow::Result<Option<&[u8]>> {
        let frame = loop {
            let Some(place) = self.take_frame() else {
                return Ok(None);
            };
            let Some(body) = self.session.claim(&self.inbox[place.clone()]) else {
                break &self.inbox[place];
            };
            match self.session.step(&self.connector, body)? {
                Some(next) => self.outbox.push_back(next),
                None => self.outbox.extend(self.parked.drain(..)),
            }
            // A socket that fails here fails the next read too.
            drop(self.flush());
        };
        ensure!(
            self.responses != self.requests,
            "the broker answered no request"
        );
        self.responses = self.responses.wrapping_add(1);
        let body = frame.strip_prefix(&self.responses.to_be_bytes());
        ensure!(body.is_some(), "the broker answered requests out of order");
        Ok(body)
    }
}
