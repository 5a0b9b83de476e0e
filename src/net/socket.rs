//! A connection's socket, with its TLS session if it has one, and whole messages on it.

use std::cell::{Cell, RefCell, RefMut};
use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use bytes::BytesMut;

use crate::config::ListenerConfig;
use crate::io::{Done, Handle, Io, Op};
use crate::tls::{RECORD_BYTES_MAX, Sealer, Session};

/// Encrypted or decrypted at once. It stays in the CPU's cache between the cipher and the kernel.
pub(super) const TLS_STEP_BYTES: usize = 256 * 1024;

#[derive(Debug)]
pub struct Socket {
    pub(super) handle: Handle,
    pub(super) tls: Option<Box<Protection>>,
}

#[derive(Debug)]
pub(super) struct Protection {
    pub session: RefCell<Session>,
    /// Some records have been encrypted and not sent, so no others may follow.
    pub is_behind: Cell<bool>,
}

impl From<Handle> for Socket {
    fn from(handle: Handle) -> Socket {
        Socket { handle, tls: None }
    }
}

impl Socket {
    /// Not to be held across a wait.
    pub(super) fn session(&self) -> Option<RefMut<'_, Session>> {
        self.tls.as_ref().map(|tls| tls.session.borrow_mut())
    }

    /// Tells the other end of TLS that nothing was cut off, if that takes no waiting.
    pub fn say_goodbye(&self, io: &Io) {
        if let Some(tls) = self.tls.as_ref().filter(|tls| !tls.is_behind.get()) {
            let records = tls.session.borrow_mut().close();
            // The connection ends whether or not this arrives.
            let _ = io
                .driver()
                .send(&self.handle, &[IoSlice::new(&records)], false);
        }
    }
}

/// A client's connection, ready for its first request.
pub struct Accepted {
    pub socket: Rc<Socket>,
    pub peer: SocketAddr,
    pub listener: Arc<ListenerConfig>,
    /// From the client's certificate, after `ssl.principal.mapping.rules`.
    pub certificate_name: Option<String>,
}

pub async fn send_all(io: &Io, socket: &Socket, bytes: &[u8]) -> io::Result<()> {
    let Some(tls) = &socket.tls else {
        return send_raw(io, &socket.handle, bytes).await;
    };
    let mut sealer = Sealer::default();
    for part in bytes.chunks(TLS_STEP_BYTES) {
        sealer.clear();
        sealer.push(&mut tls.session.borrow_mut(), part)?;
        sealer.finish(&mut tls.session.borrow_mut())?;
        send_raw(io, &socket.handle, sealer.records()).await?;
        if part.len() == TLS_STEP_BYTES {
            io.yield_now().await;
        }
    }
    Ok(())
}

/// Appends at least one byte to `buffer`, and at most its spare capacity. The connection is of no
/// further use if this is dropped before it ends.
pub async fn receive_some(io: &Io, socket: &Socket, mut buffer: BytesMut) -> io::Result<BytesMut> {
    let Some(tls) = &socket.tls else {
        return receive_raw(io, &socket.handle, buffer).await;
    };
    let room = buffer.capacity() - buffer.len();
    let mut take = |plain: &[u8]| {
        let count = plain.len().min(room);
        buffer.extend_from_slice(&plain[..count]);
        count
    };
    while !tls.session.borrow_mut().open(&mut take)? {
        let mut records = std::mem::take(&mut tls.session.borrow_mut().records);
        records.reserve(room.clamp(RECORD_BYTES_MAX, TLS_STEP_BYTES));
        let records = receive_raw(io, &socket.handle, records).await?;
        tls.session.borrow_mut().records = records;
    }
    Ok(buffer)
}

pub(super) async fn send_raw(io: &Io, socket: &Handle, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match io.driver().send(socket, &[IoSlice::new(bytes)], false) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let socket = socket.clone();
                io.run(Op::AwaitWritable { socket }).await?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub(super) async fn receive_raw(
    io: &Io,
    socket: &Handle,
    buffer: BytesMut,
) -> io::Result<BytesMut> {
    let receive = Op::Receive {
        socket: socket.clone(),
        buffer,
        drained: true,
    };
    match io.submit(receive).await? {
        Done::Filled(_, 0) => Err(io::Error::new(
            ErrorKind::UnexpectedEof,
            "the connection was closed",
        )),
        Done::Filled(buffer, _) => Ok(buffer),
        other => unreachable!("a receive gave {other:?}"),
    }
}
