//! Whole messages on a socket between brokers.

use std::io::{self, ErrorKind, IoSlice};

use bytes::BytesMut;

use crate::io::{Done, Io, Op};
use crate::net::Socket;

pub async fn send_all(io: &Io, socket: &Socket, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match io
            .driver()
            .send(&socket.handle, &[IoSlice::new(bytes)], false)
        {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let socket = socket.handle.clone();
                io.run(Op::AwaitWritable { socket }).await?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Appends at least one byte to `buffer`, and at most its spare capacity.
pub async fn receive_some(io: &Io, socket: &Socket, buffer: BytesMut) -> io::Result<BytesMut> {
    let receive = Op::Receive {
        socket: socket.handle.clone(),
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

/// Leaves whatever follows in the socket.
pub(super) async fn receive_exactly<const N: usize>(
    io: &Io,
    socket: &Socket,
) -> io::Result<[u8; N]> {
    let mut buffer = BytesMut::with_capacity(N);
    while buffer.len() < N {
        buffer = receive_some(io, socket, buffer).await?;
    }
    Ok(buffer[..]
        .try_into()
        .expect("the buffer has room for no more"))
}
