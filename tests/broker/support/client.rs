//! A blocking Kafka connection that sends exactly what it is given, and the everyday calls built on it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::batch::{Batch, Record, records_of};
use super::requests::{self, EARLIEST, LATEST, Topic, text};
use super::{PATIENCE, wait_for, wait_until};

/// The version that calls use unless a test names one.
pub fn newest<R: Request>() -> i16 {
    R::VERSIONS.max
}

pub fn with_length(payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes(), payload].concat()
}

/// A request's header, without the length in front.
pub fn header<R: Request>(version: i16, correlation_id: i32) -> Vec<u8> {
    let mut bytes = Vec::new();
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(text("tests")))
        .encode(&mut bytes, R::header_version(version))
        .unwrap();
    bytes
}

pub fn body<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let mut bytes = Vec::new();
    request.encode(&mut bytes, version).unwrap();
    bytes
}

pub fn frame<R: Request>(version: i16, request: &R) -> Vec<u8> {
    with_length(&[header::<R>(version, 0), body(version, request)].concat())
}

/// Whether the error means that the broker closed the connection, rather than kept silent.
pub fn is_closed(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    )
}

pub struct Client {
    pub socket: TcpStream,
    pub tls: Option<Box<rustls::ClientConnection>>,
    correlation_id: i32,
    /// The correlation id and version of each request that is owed an answer.
    owed: VecDeque<(i32, i16)>,
}

impl Read for Client {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.socket).read(buffer),
            None => self.socket.read(buffer),
        }
    }
}

impl Write for Client {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.socket).write(bytes),
            None => self.socket.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Client {
    pub fn try_connect(address: SocketAddr) -> io::Result<Client> {
        let socket = TcpStream::connect_timeout(&address, PATIENCE)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Client {
            socket,
            tls: None,
            correlation_id: 0,
            owed: VecDeque::new(),
        })
    }

    pub fn connect(address: SocketAddr) -> Client {
        Client::try_connect(address).unwrap()
    }

    /// Sends any bytes as the body of a request.
    pub fn send_body<R: Request>(&mut self, version: i16, body: &[u8]) -> io::Result<()> {
        self.correlation_id += 1;
        self.owed.push_back((self.correlation_id, version));
        let header = header::<R>(version, self.correlation_id);
        self.write_all(&with_length(&[&header, body].concat()))
    }

    pub fn try_send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<()> {
        self.send_body::<R>(version, &body(version, request))
    }

    #[track_caller]
    pub fn send<R: Request>(&mut self, request: &R) {
        self.try_send(newest::<R>(), request).unwrap();
    }

    /// Notes that the last request must get no answer. One that comes anyway fails the next receive.
    pub fn expect_no_answer(&mut self) {
        self.owed.pop_back();
    }

    pub fn read_frame(&mut self) -> io::Result<Bytes> {
        let mut length = [0; 4];
        self.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.read_exact(&mut frame)?;
        Ok(frame.into())
    }

    /// Reads the next answer, which must be to the oldest open request and must fill its frame exactly.
    pub fn try_receive<R: Request>(&mut self) -> io::Result<R::Response> {
        let (correlation_id, version) = self.owed.pop_front().unwrap();
        let mut frame = self.read_frame()?;
        let header =
            ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        assert_eq!(
            header.correlation_id, correlation_id,
            "answers come in request order"
        );
        let response = R::Response::decode(&mut frame, version).unwrap();
        assert_eq!(
            frame.len(),
            0,
            "bytes after the answer to API {} v{version}",
            R::KEY
        );
        Ok(response)
    }

    #[track_caller]
    pub fn receive<R: Request>(&mut self) -> R::Response {
        self.try_receive::<R>().unwrap()
    }

    pub fn try_call<R: Request>(&mut self, request: &R) -> io::Result<R::Response> {
        self.try_send(newest::<R>(), request)?;
        self.try_receive::<R>()
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.try_call(request).unwrap()
    }

    #[track_caller]
    pub fn call_at<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.try_send(version, request).unwrap();
        self.receive::<R>()
    }

    /// Checks that the broker is holding its answer back. A slow machine can only make this pass.
    #[track_caller]
    pub fn assert_silent(&mut self) {
        self.socket
            .set_read_timeout(Some(Duration::from_millis(300)))
            .unwrap();
        let peeked = self.socket.peek(&mut [0]).map_err(|error| error.kind());
        assert_eq!(
            peeked,
            Err(ErrorKind::WouldBlock),
            "the broker did not wait"
        );
        self.socket.set_read_timeout(Some(PATIENCE)).unwrap();
    }

    #[track_caller]
    pub fn assert_closed(&mut self, after: &str) {
        match self.read_frame() {
            Err(error) => assert!(is_closed(&error), "still open after {after}: {error}"),
            Ok(answer) => panic!(
                "an answer to {after}: {:?}",
                answer.slice(..answer.len().min(100))
            ),
        }
    }

    #[track_caller]
    pub fn create_topic(&mut self, name: &str, partitions: i32, settings: &[&str]) -> Topic {
        let request =
            requests::create_topics(vec![requests::creatable(name, partitions, settings)]);
        let created = self.call(&request).topics.remove(0);
        assert_eq!(created.error_code, 0, "{created:?}");
        self.topic(name)
    }

    /// Waits until every partition of the topic is served, which in Kafka is a little after its creation.
    #[track_caller]
    pub fn topic(&mut self, name: &str) -> Topic {
        let topic = wait_for("the topic to be described", || {
            let found = self.call(&requests::metadata(&[name])).topics.remove(0);
            let partitions = found.partitions.len() as i32;
            (found.error_code == 0).then(|| Topic {
                name: name.to_owned(),
                id: found.topic_id,
                partitions,
            })
        });
        let ends =
            requests::list_offsets(&topic, (0..topic.partitions).map(|index| (index, LATEST)));
        wait_until("the partitions to be served", || {
            self.call(&ends).topics[0]
                .partitions
                .iter()
                .all(|end| end.error_code == 0)
        });
        topic
    }

    #[track_caller]
    pub fn delete_topic(&mut self, name: &str) {
        let request = requests::delete_topics(newest::<DeleteTopicsRequest>(), &[name]);
        assert_eq!(self.call(&request).responses[0].error_code, 0);
        self.await_deletion(name);
    }

    pub fn await_deletion(&mut self, name: &str) {
        wait_until("the topic to go", || {
            self.call(&requests::metadata(&[name])).topics[0].error_code != 0
        });
    }

    pub fn producer_id(&mut self) -> i64 {
        wait_for("a producer id", || {
            let answer = self.call(&requests::init_producer_id());
            (answer.error_code == 0).then_some(answer.producer_id.0)
        })
    }

    #[track_caller]
    pub fn produce(
        &mut self,
        topic: &Topic,
        partition: i32,
        batch: &Batch,
    ) -> PartitionProduceResponse {
        let request = requests::produce(topic, [(partition, batch.encode())]);
        self.call(&request)
            .responses
            .remove(0)
            .partition_responses
            .remove(0)
    }

    /// Sends records as one batch, which must land at the offsets they carry.
    #[track_caller]
    pub fn append(&mut self, topic: &Topic, partition: i32, records: &[Record]) {
        let answer = self.produce(topic, partition, &Batch::of(records));
        assert_eq!(
            (answer.error_code, answer.base_offset),
            (0, records[0].offset),
            "{answer:?}"
        );
    }

    #[track_caller]
    pub fn append_in_batches(
        &mut self,
        topic: &Topic,
        partition: i32,
        records: &[Record],
        per_batch: usize,
    ) {
        for batch in records.chunks(per_batch) {
            self.append(topic, partition, batch);
        }
    }

    #[track_caller]
    pub fn fetch(&mut self, topic: &Topic, partition: i32, offset: i64) -> PartitionData {
        let request = requests::fetch(topic, [(partition, offset)]);
        self.call(&request).responses.remove(0).partitions.remove(0)
    }

    /// Every batch from the log's start to its end.
    #[track_caller]
    pub fn batches(&mut self, topic: &Topic, partition: i32) -> Vec<Batch> {
        let mut offset = self.offset_at(topic, partition, EARLIEST);
        let mut batches = Vec::new();
        loop {
            let data = self.fetch(topic, partition, offset);
            assert_eq!(
                data.error_code, 0,
                "fetching {}-{partition} at {offset}",
                topic.name
            );
            if offset == data.high_watermark {
                return batches;
            }
            let more = batches_in(&data);
            offset = more
                .last()
                .expect("a batch below the high watermark")
                .next_offset();
            batches.extend(more);
        }
    }

    #[track_caller]
    pub fn records(&mut self, topic: &Topic, partition: i32) -> Vec<Record> {
        records_of(&self.batches(topic, partition))
    }

    #[track_caller]
    pub fn offset_at(&mut self, topic: &Topic, partition: i32, timestamp: i64) -> i64 {
        let request = requests::list_offsets(topic, [(partition, timestamp)]);
        let found = self.call(&request).topics.remove(0).partitions.remove(0);
        assert_eq!(found.error_code, 0, "{found:?}");
        found.offset
    }

    /// Waits until the group's coordinator exists and has loaded its offsets.
    pub fn await_coordinator(&mut self, group: &str) {
        let find = requests::find_coordinator(newest::<FindCoordinatorRequest>(), group);
        wait_until("a coordinator", || {
            self.call(&find).coordinators[0].error_code == 0
        });
        let all = requests::offset_fetch(newest::<OffsetFetchRequest>(), group, None);
        wait_until("the coordinator to load", || {
            self.call(&all).groups[0].error_code == 0
        });
    }

    #[track_caller]
    pub fn commit(&mut self, group: &str, topic: &Topic, partition: i32, offset: i64) {
        self.await_coordinator(group);
        let answer = self.call(&requests::offset_commit(
            group,
            topic,
            [(partition, offset)],
        ));
        assert_eq!(answer.topics[0].partitions[0].error_code, 0, "{answer:?}");
    }

    #[track_caller]
    pub fn committed(&mut self, group: &str, topic: &Topic, partition: i32) -> i64 {
        self.await_coordinator(group);
        let request = requests::offset_fetch(
            newest::<OffsetFetchRequest>(),
            group,
            Some((topic, &[partition])),
        );
        let found = self
            .call(&request)
            .groups
            .remove(0)
            .topics
            .remove(0)
            .partitions
            .remove(0);
        assert_eq!(found.error_code, 0, "{found:?}");
        found.committed_offset
    }
}

/// The whole batches in one partition's part of a fetch answer.
pub fn batches_in(data: &PartitionData) -> Vec<Batch> {
    Batch::split_all(&mut data.records.clone().expect("records are never null"))
}
