//! Producers that send ready-made batches as fast as they are taken, and groups that count bytes.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use tailrace::records::BatchBuilder;

use crate::{ACK_BYTES, Options, WORD_BYTES};

/// Producers pause while a group is this far behind, so the journal still holds what it lacks.
const LAG_BYTES_MAX: usize = 64 << 20;
const REQUEST_BYTES_MAX: usize = 32 << 20;
const RECORD_OVERHEAD_BYTES: usize = 10;
const SILENCE_MAX: Duration = Duration::from_secs(60);

struct Producer {
    socket: TcpStream,
    request: Vec<u8>,
    /// The end of `request` that the socket has yet to take.
    unsent: usize,
    /// Bytes of acknowledgement that are due.
    awaited: usize,
    queued: bool,
}

struct Group {
    socket: TcpStream,
    prefix: Vec<u8>,
    answer_left: usize,
    received: usize,
}

pub struct Load {
    options: Options,
    poll: Poll,
    producers: Vec<Producer>,
    groups: Vec<Group>,
    /// Producers that may be able to send, in turn.
    ready: VecDeque<usize>,
    /// Where the partition numbers are in a request.
    slots: Vec<usize>,
    next_partition: usize,
    requests_started: usize,
    ack_bytes: usize,
    scratch: Vec<u8>,
}

impl Load {
    pub fn new(
        options: &Options,
        producers: Vec<std::net::TcpStream>,
        groups: Vec<std::net::TcpStream>,
    ) -> Result<Self> {
        let (request, slots) = build_request(options)?;
        let poll = Poll::new()?;
        let mut sockets = Vec::new();
        for (index, socket) in producers.into_iter().chain(groups).enumerate() {
            let mut socket = TcpStream::from_std(socket);
            let interest = Interest::READABLE | Interest::WRITABLE;
            poll.registry()
                .register(&mut socket, Token(index), interest)?;
            sockets.push(socket);
        }
        let groups = sockets
            .split_off(options.producers)
            .into_iter()
            .map(Group::new);
        let producers = sockets.into_iter().map(|socket| Producer {
            socket,
            request: request.clone(),
            unsent: 0,
            awaited: 0,
            queued: false,
        });
        Ok(Self {
            options: options.clone(),
            poll,
            producers: producers.collect(),
            groups: groups.collect::<io::Result<_>>()?,
            ready: VecDeque::new(),
            slots,
            next_partition: 0,
            requests_started: 0,
            ack_bytes: 0,
            scratch: vec![0; 256 << 10],
        })
    }

    pub fn request_bytes(&self) -> usize {
        self.producers[0].request.len()
    }

    /// How many records it takes to send `bytes`.
    pub fn records_in(&self, bytes: usize) -> usize {
        (bytes / self.request_bytes()).saturating_mul(self.options.records_per_request)
    }

    /// Returns how many records were acknowledged.
    pub fn run_for(&mut self, time: Duration, records_max: Option<usize>) -> Result<usize> {
        let (end, before) = (Instant::now() + time, self.records_acked());
        self.run_until(true, |load| {
            let records = load.records_acked() - before;
            Instant::now() >= end || records_max.is_some_and(|max| records >= max)
        })?;
        Ok(self.records_acked() - before)
    }

    fn records_acked(&self) -> usize {
        self.ack_bytes / ACK_BYTES * self.options.records_per_request
    }

    /// Fails unless every request is acknowledged and every group gets exactly what was sent.
    pub fn finish(mut self) -> Result<()> {
        let (acks, sent) = (
            self.requests_started * ACK_BYTES,
            self.batch_bytes_started(),
        );
        self.run_until(false, |load| {
            load.ack_bytes == acks && load.groups.iter().all(|group| group.received == sent)
        })
    }

    fn batch_bytes_started(&self) -> usize {
        self.requests_started * (self.request_bytes() - WORD_BYTES * (1 + self.slots.len()))
    }

    fn run_until(&mut self, producing: bool, done: impl Fn(&Self) -> bool) -> Result<()> {
        let mut events = Events::with_capacity(1024);
        while !done(self) {
            match self.poll.poll(&mut events, Some(SILENCE_MAX)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            ensure!(!events.is_empty(), "the server stopped answering");
            for event in &events {
                let index = event.token().0;
                match index.checked_sub(self.producers.len()) {
                    None => self.on_producer_event(index)?,
                    Some(group) => self.groups[group].read(&mut self.scratch)?,
                }
            }
            if producing {
                self.produce()?;
            }
        }
        Ok(())
    }

    fn on_producer_event(&mut self, index: usize) -> Result<()> {
        let producer = &mut self.producers[index];
        // One read takes them all, since the scratch is larger than all that can be due.
        let bytes = read_some(&producer.socket, &mut self.scratch)?;
        producer.awaited -= bytes;
        self.ack_bytes += bytes;
        producer.write()?;
        if !std::mem::replace(&mut producer.queued, true) {
            self.ready.push_back(index);
        }
        Ok(())
    }

    fn produce(&mut self) -> io::Result<()> {
        let slowest = self.groups.iter().map(|group| group.received).min();
        let limit = slowest.unwrap_or(0) + LAG_BYTES_MAX;
        while self.batch_bytes_started() < limit
            && let Some(index) = self.ready.pop_front()
        {
            let producer = &mut self.producers[index];
            let in_flight = producer.awaited.div_ceil(ACK_BYTES);
            if producer.unsent > 0 || in_flight == self.options.in_flight {
                producer.queued = false;
                continue;
            }
            for &slot in &self.slots {
                put_word(&mut producer.request[slot..], self.next_partition);
                self.next_partition = (self.next_partition + 1) % self.options.partitions;
            }
            producer.unsent = producer.request.len();
            producer.awaited += ACK_BYTES;
            self.requests_started += 1;
            producer.write()?;
            self.ready.push_back(index);
        }
        Ok(())
    }
}

impl Producer {
    fn write(&mut self) -> io::Result<()> {
        while self.unsent > 0 {
            match self
                .socket
                .write(&self.request[self.request.len() - self.unsent..])
            {
                Ok(bytes) => self.unsent -= bytes,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Group {
    fn new(mut socket: TcpStream) -> io::Result<Self> {
        socket.write_all(&[0])?;
        Ok(Self {
            socket,
            prefix: Vec::new(),
            answer_left: 0,
            received: 0,
        })
    }

    /// Reads up to the end of an answer, and then asks for the next.
    fn read(&mut self, scratch: &mut [u8]) -> Result<()> {
        while let bytes @ 1.. = read_some(&self.socket, scratch)? {
            let of_prefix = (WORD_BYTES - self.prefix.len()).min(bytes);
            self.prefix.extend_from_slice(&scratch[..of_prefix]);
            let Some(&size) = self.prefix.first_chunk() else {
                continue;
            };
            if of_prefix > 0 {
                self.answer_left = u32::from_be_bytes(size) as usize;
            }
            self.answer_left -= bytes - of_prefix;
            self.received += bytes - of_prefix;
            if self.answer_left == 0 {
                self.prefix.clear();
                return Ok(self.socket.write_all(&[0])?);
            }
        }
        Ok(())
    }
}

/// Returns 0 if nothing has arrived.
fn read_some(mut socket: &TcpStream, buffer: &mut [u8]) -> Result<usize> {
    match socket.read(buffer) {
        Ok(0) => bail!("the server hung up"),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        read => Ok(read?),
    }
}

fn put_word(at: &mut [u8], word: usize) {
    at[..WORD_BYTES].copy_from_slice(&(word as u32).to_be_bytes());
}

/// A request, and the places of its partition numbers.
fn build_request(options: &Options) -> Result<(Vec<u8>, Vec<usize>)> {
    let (records, batches) = (options.records_per_request, options.batches_per_request);
    ensure!(
        records >= batches,
        "a request needs a record for each of its batches"
    );
    ensure!(
        records * (options.record_bytes + RECORD_OVERHEAD_BYTES) <= REQUEST_BYTES_MAX,
        "a request may hold at most {REQUEST_BYTES_MAX} bytes of records"
    );
    let mut rng = fastrand::Rng::with_seed(0);
    let mut builder = BatchBuilder::new(options.compression);
    let (mut request, mut slots, mut value) = (vec![0; WORD_BYTES], Vec::new(), Vec::new());
    for batch in 0..batches {
        for _ in (batch..records).step_by(batches) {
            options
                .payload
                .fill(&mut value, options.record_bytes, &mut rng);
            builder.push(0, None, Some(&value), &[]);
        }
        slots.push(request.len());
        request.extend_from_slice(&[0; WORD_BYTES]);
        request.extend_from_slice(&builder.finish().to_bytes());
    }
    let size = request.len() - WORD_BYTES;
    put_word(&mut request, size);
    Ok((request, slots))
}
