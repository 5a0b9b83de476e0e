//! A client's socket, with or without TLS, which may or may not block.

use std::io::{self, ErrorKind, IoSlice, Read, Write};

use super::{RECORD_BYTES_MAX, Sealer, Session};

/// What is read at once stays in the CPU's cache until it is decrypted.
const READ_BYTES_MAX: usize = 256 * 1024;

pub struct Stream<S> {
    socket: S,
    tls: Option<Box<Protection>>,
}

struct Protection {
    session: Session,
    sealer: Sealer,
    /// Of the sealer's records.
    sent: usize,
    is_socket_empty: bool,
}

impl<S: Read + Write> Stream<S> {
    pub fn plain(socket: S) -> Stream<S> {
        Stream { socket, tls: None }
    }

    /// Shakes hands over a socket that blocks.
    pub fn secure(mut socket: S, session: Session) -> io::Result<Stream<S>> {
        let mut tls = Box::new(Protection {
            session,
            sealer: Sealer::default(),
            sent: 0,
            is_socket_empty: true,
        });
        socket.write_all(&tls.session.take_owed())?;
        while tls.session.is_handshaking() {
            if tls.receive(&mut socket, 0)? == 0 {
                let reason = "the connection was closed in the handshake; is it a TLS listener?";
                return Err(io::Error::new(ErrorKind::ConnectionAborted, reason));
            }
            let shaken = tls.session.shake();
            shaken.and(socket.write_all(&tls.session.take_owed()))?;
        }
        let tls = Some(tls);
        Ok(Stream { socket, tls })
    }

    pub fn socket(&self) -> &S {
        &self.socket
    }

    pub fn socket_mut(&mut self) -> &mut S {
        &mut self.socket
    }

    pub fn map<T>(self, convert: impl FnOnce(S) -> T) -> Stream<T> {
        Stream {
            socket: convert(self.socket),
            tls: self.tls,
        }
    }

    /// Whether a read that left room has emptied the socket too. Without TLS it always has.
    pub fn is_drained(&self) -> bool {
        (self.tls.as_ref()).is_none_or(|tls| tls.is_socket_empty && !tls.session.has_input())
    }

    /// Whether the socket has all that was written.
    pub fn is_flushed(&self) -> bool {
        (self.tls.as_ref()).is_none_or(|tls| tls.sent == tls.sealer.records().len())
    }
}

impl Protection {
    fn receive(&mut self, socket: &mut impl Read, wanted: usize) -> io::Result<usize> {
        let records = &mut self.session.records;
        let (start, room) = (
            records.len(),
            wanted.clamp(RECORD_BYTES_MAX, READ_BYTES_MAX),
        );
        records.resize(start + room, 0);
        let count = socket.read(&mut records[start..]);
        records.truncate(start + count.as_ref().map_or(0, |count| *count));
        self.is_socket_empty = records.len() < start + room;
        count
    }

    fn flush(&mut self, socket: &mut impl Write) -> io::Result<()> {
        while let unsent @ [_, ..] = &self.sealer.records()[self.sent..] {
            self.sent += socket.write(unsent)?;
        }
        Ok(())
    }
}

impl<S: Read> Read for Stream<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else {
            return self.socket.read(buffer);
        };
        let (mut filled, wanted) = (0, buffer.len());
        while filled < wanted {
            let take = |plain: &[u8]| {
                let count = plain.len().min(wanted - filled);
                buffer[filled..][..count].copy_from_slice(&plain[..count]);
                filled += count;
                count
            };
            match tls.session.open(take) {
                Ok(true) => {}
                // An error lasts, so the next read reports it.
                _ if filled > 0 => break,
                Ok(false) if tls.receive(&mut self.socket, wanted)? == 0 => break,
                Ok(false) => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }
}

impl<S: Write> Write for Stream<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.tls {
            Some(_) => self.write_vectored(&[IoSlice::new(bytes)]),
            None => self.socket.write(bytes),
        }
    }

    /// With TLS it takes all or nothing, and what the socket has no room for waits for a flush.
    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else {
            return self.socket.write_vectored(parts);
        };
        tls.flush(&mut self.socket)?;
        tls.sealer.clear();
        tls.sent = 0;
        // Records are full, like those of Java's client, so that a benchmark asks the same of a broker.
        for part in parts {
            tls.sealer.gathered.extend_from_slice(part);
        }
        let count = tls.sealer.gathered.len();
        tls.sealer.finish(&mut tls.session)?;
        match tls.flush(&mut self.socket) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(count),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.tls {
            Some(tls) => tls.flush(&mut self.socket),
            None => Ok(()),
        }
    }
}
