//! A shard's io_uring ring, and the operations that the kernel holds.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use nix::sys::eventfd::EventFd;

use super::descriptor::{adopt, take_dropped};
use crate::io::{Done, Handle, Op, OpenMode, Token};

/// `user_data` of entries whose result nobody needs, and of the poll on the interrupt.
const IGNORED: u64 = u64::MAX;
const INTERRUPT: u64 = u64::MAX - 1;

/// Kernel threads for file operations. Syncs hold theirs for long, and must leave some for writes.
const FILE_WORKERS: u32 = 64;

/// `IORING_RECVSEND_POLL_FIRST`: do not try a socket that is known to be empty.
const POLL_FIRST: u16 = 1;

const HERE: Fd = Fd(libc::AT_FDCWD);

pub enum Wait {
    No,
    AtMost(Duration),
    Forever,
}

/// An operation and whatever else its entry points to. All of that is on the heap, so moving this
/// moves nothing that the kernel reads.
struct InFlight {
    op: Op,
    vectors: Vec<libc::iovec>,
    paths: Vec<CString>,
}

/// It must never be dropped with operations in flight, which holds because shards never end.
pub struct Ring {
    ring: RefCell<IoUring>,
    in_flight: RefCell<Vec<Option<InFlight>>>,
    interrupt: Arc<EventFd>,
}

impl Ring {
    /// Checks that this process may use io_uring, and that it has all that a shard needs.
    pub fn probe() -> io::Result<()> {
        // The flags that it is built with are newer than any operation in use.
        build(2).map(drop)
    }

    /// Its kernel workers run on `cpu`. A write to `interrupt` ends the ring's wait.
    pub fn new(depth: u32, cpu: Option<usize>, interrupt: Arc<EventFd>) -> io::Result<Ring> {
        let ring = build(depth)?;
        ring.submitter()
            .register_iowq_max_workers(&mut [FILE_WORKERS, 0])?;
        if let Some(cpu) = cpu {
            // SAFETY: all zeroes is the empty set, and `CPU_SET` checks its index.
            let cpus = unsafe {
                let mut cpus = std::mem::zeroed();
                libc::CPU_SET(cpu, &mut cpus);
                cpus
            };
            ring.submitter().register_iowq_aff(&cpus)?;
        }
        let ring = Ring {
            ring: RefCell::new(ring),
            in_flight: RefCell::default(),
            interrupt,
        };
        ring.watch_interrupt();
        Ok(ring)
    }

    /// The poll fires at every write, so the counter never has to be read.
    fn watch_interrupt(&self) {
        let poll = opcode::PollAdd::new(Fd(self.interrupt.as_raw_fd()), libc::POLLIN as u32);
        // SAFETY: the entry points to nothing.
        unsafe { self.push(&poll.multi(true).build().user_data(INTERRUPT)) };
    }

    pub fn submit(&self, token: Token, op: Op) {
        let mut held = InFlight {
            op,
            vectors: Vec::new(),
            paths: Vec::new(),
        };
        let entry = held.entry().user_data(token as u64);
        let mut in_flight = self.in_flight.borrow_mut();
        if in_flight.len() <= token {
            in_flight.resize_with(token + 1, || None);
        }
        assert!(in_flight[token].replace(held).is_none());
        // SAFETY: all that the entry refers to stays in `in_flight` until its completion is reaped.
        unsafe { self.push(&entry) };
    }

    /// Ends a wait on a socket. File operations end by themselves, and are left to.
    pub fn abandon(&self, token: Token) {
        if let Some(held) = &self.in_flight.borrow()[token]
            && matches!(
                held.op,
                Op::Accept { .. } | Op::Receive { .. } | Op::AwaitWritable { .. }
            )
        {
            // Entries start in order, so this cannot hit a later operation that reuses the token.
            let cancel = opcode::AsyncCancel::new(token as u64).build();
            // SAFETY: the entry points to nothing.
            unsafe { self.push(&cancel.user_data(IGNORED)) };
        }
    }

    /// # Safety
    /// Whatever the entry refers to must stay valid until its completion is reaped.
    unsafe fn push(&self, entry: &squeue::Entry) {
        let mut ring = self.ring.borrow_mut();
        // SAFETY: the caller's promise.
        while unsafe { ring.submission().push(entry) }.is_err() {
            check_entered(ring.submit());
        }
    }

    /// Submits everything queued, and waits for a completion.
    pub fn enter(&self, wait: Wait) {
        for descriptor in take_dropped() {
            let close = opcode::Close::new(Fd(descriptor.into_raw_fd())).build();
            // SAFETY: the entry points to nothing, and owns the descriptor.
            unsafe { self.push(&close.flags(squeue::Flags::ASYNC).user_data(IGNORED)) };
        }
        let mut ring = self.ring.borrow_mut();
        let queued = ring.submission().len() as u32;
        let submitter = ring.submitter();
        check_entered(match wait {
            // Deferred completions are posted only when asked for, which `submit` does not do.
            // SAFETY: the call has no argument, and the queued entries are valid as `push` demands.
            Wait::No => unsafe {
                submitter.enter::<libc::sigset_t>(queued, 0, EnterFlags::GETEVENTS.bits(), None)
            },
            Wait::AtMost(limit) => {
                submitter.submit_with_args(1, &SubmitArgs::new().timespec(&Timespec::from(limit)))
            }
            Wait::Forever => submitter.submit_and_wait(1),
        });
    }

    /// Hands over the finished operations, and counts the completions.
    pub fn reap(&self, mut deliver: impl FnMut(Token, io::Result<Done>)) -> usize {
        let mut count = 0;
        let mut interrupt_lapsed = false;
        for entry in self.ring.borrow_mut().completion() {
            count += 1;
            match entry.user_data() {
                IGNORED => {}
                INTERRUPT => interrupt_lapsed |= !cqueue::more(entry.flags()),
                token => {
                    let held = self.in_flight.borrow_mut()[token as Token].take();
                    let held = held.expect("a completion has its operation");
                    // SAFETY: this is the kernel's result for that operation.
                    deliver(token as Token, unsafe { held.finish(entry.result()) });
                }
            }
        }
        if interrupt_lapsed {
            self.watch_interrupt();
        }
        count
    }
}

fn build(depth: u32) -> io::Result<IoUring> {
    IoUring::builder()
        .setup_single_issuer()
        .setup_defer_taskrun()
        .setup_submit_all()
        .build(depth)
}

fn check_entered(result: io::Result<usize>) {
    if let Err(error) = result {
        let passing = [libc::ETIME, libc::EINTR, libc::EAGAIN, libc::EBUSY].map(Some);
        assert!(
            passing.contains(&error.raw_os_error()),
            "io_uring_enter failed: {error}"
        );
    }
}

impl InFlight {
    fn entry(&mut self) -> squeue::Entry {
        let fd = |handle: &Handle| Fd(handle.raw());
        let length = |len: usize| u32::try_from(len).unwrap_or(u32::MAX);
        let paths = &mut self.paths;
        let mut keep = |path: &Path| {
            paths.push(CString::new(path.as_os_str().as_bytes()).expect("paths hold no NUL"));
            paths[paths.len() - 1].as_ptr()
        };
        match &mut self.op {
            Op::Accept { listener } => {
                opcode::Accept::new(fd(listener), std::ptr::null_mut(), std::ptr::null_mut())
                    .flags(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)
                    .build()
            }
            Op::Receive {
                socket,
                buffer,
                drained,
            } => {
                let spare = buffer.spare_capacity_mut();
                opcode::Recv::new(fd(socket), spare.as_mut_ptr().cast(), length(spare.len()))
                    .ioprio(if *drained { POLL_FIRST } else { 0 })
                    .build()
            }
            Op::AwaitWritable { socket } => {
                opcode::PollAdd::new(fd(socket), libc::POLLOUT as u32).build()
            }
            Op::Open { path, mode } => {
                let flags = match mode {
                    OpenMode::Existing => libc::O_RDWR,
                    OpenMode::Create => libc::O_RDWR | libc::O_CREAT,
                    OpenMode::Replace => libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC,
                    OpenMode::Directory => libc::O_RDONLY | libc::O_DIRECTORY,
                };
                opcode::OpenAt::new(HERE, keep(path))
                    .flags(flags | libc::O_CLOEXEC)
                    .mode(0o644)
                    .build()
            }
            Op::Read {
                file,
                position,
                len,
                buffer,
            } => {
                let spare = &mut buffer.spare_capacity_mut()[..*len];
                // Starting read-ahead can wait for the disk, so it is left to a worker.
                opcode::Read::new(fd(file), spare.as_mut_ptr().cast(), length(spare.len()))
                    .offset(*position)
                    .build()
                    .flags(squeue::Flags::ASYNC)
            }
            Op::Write {
                file,
                position,
                spans,
            } => {
                self.vectors.extend(spans.iter().map(|span| libc::iovec {
                    iov_base: span.as_ptr().cast_mut().cast(),
                    iov_len: span.len(),
                }));
                opcode::Writev::new(fd(file), self.vectors.as_ptr(), length(self.vectors.len()))
                    .offset(*position)
                    .build()
            }
            Op::Sync { file, range } => {
                let range = range.clone().unwrap_or(0..0);
                opcode::Fsync::new(fd(file))
                    .flags(FsyncFlags::DATASYNC)
                    .offset(range.start)
                    .len(length((range.end - range.start) as usize))
                    .build()
            }
            Op::Allocate { file, len } => opcode::Fallocate::new(fd(file), *len).build(),
            Op::Uncache { file, range } => opcode::Fadvise::new(
                fd(file),
                (range.end - range.start) as libc::off_t,
                libc::POSIX_FADV_DONTNEED,
            )
            .offset(range.start)
            .build(),
            Op::Prefault { chunk } => advise(chunk.addresses(), libc::MADV_POPULATE_WRITE),
            Op::Evict { chunk } => advise(chunk.addresses(), libc::MADV_DONTNEED),
            Op::MakeDir { path } => opcode::MkDirAt::new(HERE, keep(path)).mode(0o755).build(),
            Op::Rename { from, to } => {
                opcode::RenameAt::new(HERE, keep(from), HERE, keep(to)).build()
            }
            Op::Unlink { path } => opcode::UnlinkAt::new(HERE, keep(path)).build(),
        }
    }

    /// # Safety
    /// `result` must be what the kernel answered to this operation's entry.
    unsafe fn finish(self, result: i32) -> io::Result<Done> {
        let count = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))?;
        Ok(match self.op {
            Op::Accept { .. } | Op::Open { .. } => {
                // SAFETY: the result is a new descriptor that nothing else owns.
                Done::Opened(adopt(unsafe { OwnedFd::from_raw_fd(result) }))
            }
            Op::Receive { mut buffer, .. } | Op::Read { mut buffer, .. } => {
                // SAFETY: the kernel wrote that many bytes at the start of the spare capacity.
                unsafe { buffer.set_len(buffer.len() + count) };
                Done::Filled(buffer, count)
            }
            _ => Done::Count(count),
        })
    }
}

/// Chunks lie in shared file mappings, whose contents neither kind of advice changes.
fn advise(addresses: std::ops::Range<usize>, advice: i32) -> squeue::Entry {
    let start = std::ptr::without_provenance(addresses.start);
    opcode::Madvise::new(start, addresses.len() as libc::off_t, advice).build()
}
