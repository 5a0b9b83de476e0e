//! A client's connection to one broker. `None` always means that it can no longer be used.

use bytes::{Buf, BytesMut};
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};

use crate::client::encode_header;
use crate::io::Io;
use crate::net::Socket;
use crate::peer::{receive_some, send_all};
use crate::sim::machine::{Host, address_of};
use crate::sim::server::CLIENT_PORT;

const PREFIX_BYTES: usize = 4;

pub struct Connection {
    pub host: Host,
    io: Io,
    socket: Socket,
    received: BytesMut,
    requests: i32,
    responses: i32,
}

impl Connection {
    pub async fn open(io: &Io, host: Host) -> Option<Connection> {
        let ip = address_of(host, CLIENT_PORT).ip().to_string();
        Some(Connection {
            host,
            io: io.clone(),
            socket: io.connect(&ip, CLIENT_PORT).await.ok()?.into(),
            received: BytesMut::new(),
            requests: 0,
            responses: 0,
        })
    }

    pub async fn send<R: Request>(&mut self, version: i16, request: &R) -> Option<()> {
        self.requests += 1;
        let mut frame = vec![0; PREFIX_BYTES];
        encode_header::<R>(&mut frame, version, self.requests, "tailrace");
        request.encode(&mut frame, version).unwrap();
        let size = (frame.len() - PREFIX_BYTES) as u32;
        frame[..PREFIX_BYTES].copy_from_slice(&size.to_be_bytes());
        send_all(&self.io, &self.socket, &frame).await.ok()
    }

    pub async fn receive<R: Request>(&mut self, version: i16) -> Option<R::Response> {
        self.fill(PREFIX_BYTES).await?;
        let size = self.received.get_u32() as usize;
        self.fill(size).await?;
        let mut frame = self.received.split_to(size).freeze();
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version));
        self.responses += 1;
        assert_eq!(header.unwrap().correlation_id, self.responses);
        Some(R::Response::decode(&mut frame, version).unwrap())
    }

    pub async fn call<R: Request>(&mut self, version: i16, request: &R) -> Option<R::Response> {
        self.send(version, request).await?;
        self.receive::<R>(version).await
    }

    async fn fill(&mut self, bytes: usize) -> Option<()> {
        while self.received.len() < bytes {
            self.received.reserve(bytes.max(4096));
            let buffer = std::mem::take(&mut self.received);
            self.received = receive_some(&self.io, &self.socket, buffer).await.ok()?;
        }
        Some(())
    }
}
