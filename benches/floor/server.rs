//! One thread that waits in its own ring and works in turns: reap, append, commit, answer.

#![expect(unsafe_code, reason = "operations lend their buffers to the ring")]

use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::os::fd::AsRawFd;

use anyhow::{Result, ensure};
use io_uring::squeue::{Entry, Flags};
use io_uring::types::Fd;
use io_uring::{IoUring, opcode};
use tailrace::records::{BatchHeader, Decoder, HEADER_BYTES};

use crate::log::Log;
use crate::outbox::Outbox;
use crate::{ACK_BYTES, IN_FLIGHT_MAX, WORD_BYTES};

static ACKS: [u8; ACK_BYTES * IN_FLIGHT_MAX] = [0; _];

/// Small requests are received several at once, and large ones while they still fit the cache.
const RECEIVE_BYTES_MIN: usize = 64 << 10;

/// An acknowledgement completes only by failing. Other operations carry their connection's index,
/// with the groups after the producers.
const ACK_FAILED: u64 = u64::MAX;

struct Producer {
    socket: TcpStream,
    /// Leaked, like a group's, since the ring may still hold it when the server ends.
    buffer: &'static mut [u8],
    filled: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Fetch {
    Awaited,
    Parked,
    Blocked,
    Writable,
}

struct Group {
    socket: TcpStream,
    buffer: &'static mut [u8],
    fetch: Fetch,
    outbox: Outbox,
}

struct Server {
    ring: Ring,
    log: Log,
    decoder: Decoder,
    producers: Vec<Producer>,
    groups: Vec<Group>,
    /// Producers, and how many of their requests this turn appended.
    owed: Vec<(usize, usize)>,
}

/// Serves until the load hangs up.
pub fn serve(
    log: Log,
    producers: Vec<TcpStream>,
    groups: Vec<TcpStream>,
    request_bytes: usize,
) -> Result<()> {
    let mut server = Server {
        ring: Ring::new(2 * producers.len() + groups.len())?,
        log,
        decoder: Decoder::new(),
        producers: Vec::from_iter(producers.into_iter().map(|socket| Producer {
            socket,
            buffer: vec![0; request_bytes.max(RECEIVE_BYTES_MIN)].leak(),
            filled: 0,
        })),
        groups: Vec::from_iter(groups.into_iter().map(|socket| Group {
            socket,
            buffer: vec![0].leak(),
            fetch: Fetch::Awaited,
            outbox: Outbox::default(),
        })),
        owed: Vec::new(),
    };
    for index in 0..server.producers.len() + server.groups.len() {
        server.receive(index);
    }
    match server.run() {
        Err(error) if error.downcast_ref().is_some_and(is_hang_up) => Ok(()),
        ended => ended,
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    )
}

impl Server {
    fn run(&mut self) -> Result<()> {
        let mut completions = Vec::new();
        loop {
            self.ring.wait(&mut completions)?;
            for (tag, result) in completions.drain(..) {
                if result == 0 {
                    return Ok(());
                }
                let bytes =
                    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))?;
                ensure!(tag != ACK_FAILED, "an acknowledgement was cut short");
                match (tag as usize).checked_sub(self.producers.len()) {
                    None => self.on_produced(tag as usize, bytes)?,
                    Some(group) => {
                        let fetch = &mut self.groups[group].fetch;
                        *fetch = match fetch {
                            Fetch::Blocked => Fetch::Writable,
                            _ => Fetch::Parked,
                        };
                    }
                }
            }
            self.acknowledge()?;
            (0..self.groups.len()).try_for_each(|group| self.answer(group))?;
        }
    }

    fn receive(&mut self, index: usize) {
        let (socket, room) = match index.checked_sub(self.producers.len()) {
            None => {
                let producer = &mut self.producers[index];
                (&producer.socket, &mut producer.buffer[producer.filled..])
            }
            Some(group) => {
                let group = &mut self.groups[group];
                (&group.socket, &mut *group.buffer)
            }
        };
        let receive = opcode::Recv::new(fd(socket), room.as_mut_ptr(), room.len() as u32);
        // SAFETY: the buffer is never freed, and is not touched again until this completes.
        unsafe { self.ring.push(&receive.build().user_data(index as u64)) }
    }

    fn on_produced(&mut self, index: usize, bytes: usize) -> Result<()> {
        let producer = &mut self.producers[index];
        producer.filled += bytes;
        let mut input = &producer.buffer[..producer.filled];
        let mut requests = 0;
        while let Some((size, rest)) = split_word(input)
            && let Some((mut request, rest)) = rest.split_at_checked(size)
        {
            while let Some((partition, batches)) = split_word(request) {
                let header = BatchHeader::parse(batches)?;
                let batch;
                (batch, request) = batches.split_at(header.size());
                let body = &batch[HEADER_BYTES..];
                ensure!(header.crc_matches(body), "a batch was damaged");
                // This decompresses. The records are not walked.
                drop(self.decoder.records(&header, body)?);
                let slice = self.log.append(partition, batch)?;
                for group in &mut self.groups {
                    group.outbox.push(slice.clone());
                }
            }
            (input, requests) = (rest, requests + 1);
        }
        if requests > 0 {
            let partial = producer.filled - input.len()..producer.filled;
            producer.filled = partial.len();
            producer.buffer.copy_within(partial, 0);
            self.owed.push((index, requests));
        }
        self.receive(index);
        Ok(())
    }

    fn acknowledge(&mut self) -> io::Result<()> {
        if !self.owed.is_empty() {
            self.log.commit()?;
        }
        for (index, requests) in self.owed.drain(..) {
            let (socket, acks) = (&self.producers[index].socket, &ACKS[..requests * ACK_BYTES]);
            let send = opcode::Send::new(fd(socket), acks.as_ptr(), acks.len() as u32).build();
            // SAFETY: the bytes are static.
            unsafe {
                self.ring
                    .push(&send.flags(Flags::SKIP_SUCCESS).user_data(ACK_FAILED))
            }
        }
        Ok(())
    }

    fn answer(&mut self, group: usize) -> io::Result<()> {
        let index = self.producers.len() + group;
        let group = &mut self.groups[group];
        let ready = match group.fetch {
            Fetch::Parked => group.outbox.start_answer(),
            Fetch::Writable => true,
            Fetch::Awaited | Fetch::Blocked => false,
        };
        if !ready {
            return Ok(());
        }
        match group.outbox.send(&group.socket, &self.log.journal) {
            Ok(()) => {
                group.fetch = Fetch::Awaited;
                self.receive(index);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                group.fetch = Fetch::Blocked;
                let poll = opcode::PollAdd::new(fd(&group.socket), libc::POLLOUT as u32);
                // SAFETY: a poll has no buffer.
                unsafe { self.ring.push(&poll.build().user_data(index as u64)) }
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn split_word(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let (word, rest) = bytes.split_first_chunk::<WORD_BYTES>()?;
    Some((u32::from_be_bytes(*word) as usize, rest))
}

fn fd(socket: &TcpStream) -> Fd {
    Fd(socket.as_raw_fd())
}

struct Ring(IoUring);

impl Ring {
    fn new(operations_per_turn: usize) -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_single_issuer().setup_defer_taskrun();
        builder.build(operations_per_turn as u32).map(Self)
    }

    /// # Safety
    /// The operation's buffer must stay valid, and unchanged by the caller, until it completes.
    unsafe fn push(&mut self, operation: &Entry) {
        // SAFETY: the caller's promise.
        unsafe { self.0.submission().push(operation) }.expect("the ring holds a whole turn");
    }

    fn wait(&mut self, completions: &mut Vec<(u64, i32)>) -> io::Result<()> {
        match self.0.submit_and_wait(1) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => completions.extend(
                self.0
                    .completion()
                    .map(|done| (done.user_data(), done.result())),
            ),
        }
        Ok(())
    }
}
