//! The [`Driver`] of a simulated thread. An operation takes effect some time after it is submitted,
//! and completes some time after that, so any two may swap.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use bytes::BytesMut;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{LocalBoxFuture, ready};
use memmap2::MmapRaw;

use super::descriptors::Opened;
use super::disk::Node;
use super::file::{File, SECTOR};
use super::network::Socket;
use super::process::Kernel;
use crate::io::{Burden, DirEntry, Done, Doorbell, Driver, Handle, Job, Op, Space, Token};
use crate::sim::world::World;

const FILE_OP_US: u64 = 100;
const SYNC_US: u64 = 1000;
const REMOVAL_US: u64 = 20_000;

pub struct SimDriver {
    this: Weak<SimDriver>,
    kernel: Rc<Kernel>,
    doorbell: Arc<Doorbell>,
    /// Operations that wait on a socket.
    parked: RefCell<BTreeMap<Token, (Socket, Op)>>,
    pub completed: RefCell<Vec<(Token, io::Result<Done>)>>,
    pub background: RefCell<Vec<LocalBoxFuture<'static, ()>>>,
    /// A check is reading, so files are read whole and at once.
    pub is_observed: Cell<bool>,
}

impl SimDriver {
    pub fn new(kernel: Rc<Kernel>, doorbell: Arc<Doorbell>) -> Rc<SimDriver> {
        Rc::new_cyclic(|this| SimDriver {
            this: this.clone(),
            kernel,
            doorbell,
            parked: RefCell::default(),
            completed: RefCell::default(),
            background: RefCell::default(),
            is_observed: Cell::new(false),
        })
    }

    fn world(&self) -> &World {
        &self.kernel.world
    }

    /// What a process had asked for, but had not got done, dies with it.
    fn later(&self, usual_us: u64, event: impl FnOnce(&SimDriver) + 'static) {
        let this = self.this.clone();
        self.world().after(self.world().delay(usual_us), move || {
            if let Some(driver) = this.upgrade() {
                event(&driver);
            }
        });
    }

    fn complete(&self, token: Token, result: io::Result<Done>) {
        self.completed.borrow_mut().push((token, result));
        self.doorbell.ring();
    }

    fn file(&self, handle: &Handle) -> Rc<RefCell<File>> {
        match self.kernel.descriptors.get(handle) {
            Opened::Node(Node::File(file)) => file,
            _ => panic!("a directory or a socket is used as a file"),
        }
    }

    /// Completes a socket's operation, or parks it until the socket changes.
    fn attempt(&self, token: Token, socket: Socket, mut op: Op) {
        let (network, descriptors) = (&self.kernel.network, &self.kernel.descriptors);
        let result = match &mut op {
            Op::Accept { .. } => (network.try_accept(socket))
                .map(|end| Ok(Done::Opened(descriptors.add(Opened::Socket(end))))),
            Op::Receive { buffer, .. } => (network.try_receive(socket, buffer))
                .map(|count| Ok(Done::Filled(std::mem::take(buffer), count?))),
            _ => (!matches!(network.room(socket), Ok(0))).then_some(Ok(Done::Count(0))),
        };
        if let Some(result) = result {
            return self.complete(token, result);
        }
        self.parked.borrow_mut().insert(token, (socket, op));
        let this = self.this.clone();
        network.watch(socket, move || {
            let Some(driver) = this.upgrade() else { return };
            // The token may be another operation's by now.
            if driver.parked.borrow().get(&token).map(|parked| parked.0) == Some(socket) {
                let (_, op) = driver.parked.borrow_mut().remove(&token).unwrap();
                driver.attempt(token, socket, op);
            }
        });
    }

    fn perform(&self, op: Op) -> io::Result<Done> {
        let (mut disk, descriptors) = (self.kernel.disk.borrow_mut(), &self.kernel.descriptors);
        match op {
            Op::Open { path, mode } => {
                let opened = Opened::Node(disk.open(&path, mode)?);
                return Ok(Done::Opened(descriptors.add(opened)));
            }
            Op::Read {
                file,
                position,
                len,
                mut buffer,
            } => {
                let end = position + self.world().count(len) as u64;
                let bytes = self.file(&file).borrow().read(position..end);
                buffer.extend_from_slice(&bytes);
                return Ok(Done::Filled(buffer, bytes.len()));
            }
            Op::Write {
                file,
                position,
                spans,
            } => {
                let parts: Vec<&[u8]> = spans.iter().map(|span| &**span).collect();
                let bytes = parts.concat();
                // Linux copies a page at a time, so a write that is cut short ends on a boundary.
                let end = position + self.world().count(bytes.len()) as u64;
                let count = (end.next_multiple_of(SECTOR) - position) as usize;
                let bytes = &bytes[..count.min(bytes.len())];
                self.world().witness(bytes);
                self.file(&file).borrow_mut().write(position, bytes);
                return Ok(Done::Count(bytes.len()));
            }
            Op::Sync { file, range } => match descriptors.get(&file) {
                Opened::Node(Node::Dir(dir)) => disk.sync_dir(dir),
                _ => self.file(&file).borrow_mut().sync(range),
            },
            Op::Allocate { file, len } => {
                let file = self.file(&file);
                let size = file.borrow().size().max(len);
                file.borrow_mut().set_size(size);
            }
            Op::MakeDir { path } => disk.make_dir(&path)?,
            Op::Rename { from, to } => disk.rename(&from, &to)?,
            Op::Unlink { path } => disk.unlink(&path)?,
            Op::Uncache { .. } | Op::Prefault { .. } | Op::Evict { .. } => {}
            Op::Accept { .. } | Op::Receive { .. } | Op::AwaitWritable { .. } => {
                unreachable!("those are attempted")
            }
        }
        Ok(Done::Count(0))
    }

    /// Sends the start of `len` bytes, which `take` gives once it is known how many fit.
    fn send_some(
        &self,
        socket: &Handle,
        len: usize,
        take: impl FnOnce(usize) -> Vec<u8>,
    ) -> io::Result<usize> {
        let (network, socket) = (&self.kernel.network, self.kernel.descriptors.socket(socket));
        let room = network.room(socket)?;
        if room == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        let bytes = take(self.world().count(len.min(room)));
        let count = bytes.len();
        if count > 0 {
            network.send(socket, bytes.into());
        }
        Ok(count)
    }
}

impl Driver for SimDriver {
    fn now(&self) -> Instant {
        self.world().instant()
    }

    fn wall_ms(&self) -> i64 {
        self.world().wall_ms()
    }

    fn random(&self) -> u128 {
        self.world().rng().u128(..)
    }

    fn submit(&self, token: Token, op: Op) {
        let usual_us = match &op {
            Op::Accept { listener: socket }
            | Op::Receive { socket, .. }
            | Op::AwaitWritable { socket } => {
                return self.attempt(token, self.kernel.descriptors.socket(socket), op);
            }
            _ if self.is_observed.get() => return self.complete(token, self.perform(op)),
            Op::Sync { .. } => SYNC_US,
            _ => FILE_OP_US,
        };
        self.later(usual_us, move |driver| {
            let result = driver.perform(op);
            driver.later(usual_us, move |driver| driver.complete(token, result));
        });
    }

    fn abandon(&self, token: Token) {
        if self.parked.borrow_mut().remove(&token).is_some() {
            self.complete(token, Err(ErrorKind::Interrupted.into()));
        }
    }

    fn spawn_background(&self, task: LocalBoxFuture<'static, ()>) {
        self.background.borrow_mut().push(task);
        self.doorbell.ring();
    }

    fn offload(&self, _: Burden, job: Job) {
        job();
    }

    fn resolve(&self, host: &str, port: u16) -> LocalBoxFuture<'static, io::Result<SocketAddr>> {
        let address = host.parse().map(|ip| SocketAddr::new(ip, port));
        ready(address.map_err(io::Error::other)).boxed_local()
    }

    fn connect(&self, address: SocketAddr) -> io::Result<Handle> {
        let socket = self.kernel.network.connect(self.kernel.host, address);
        Ok(self.kernel.descriptors.add(Opened::Socket(socket)))
    }

    fn take_error(&self, socket: &Handle) -> io::Result<()> {
        let socket = self.kernel.descriptors.socket(socket);
        self.kernel.network.error(socket)
    }

    fn send(&self, socket: &Handle, parts: &[IoSlice<'_>], _: bool) -> io::Result<usize> {
        self.send_some(socket, parts.iter().map(|part| part.len()).sum(), |count| {
            let mut bytes = Vec::with_capacity(count);
            for part in parts {
                bytes.extend_from_slice(&part[..part.len().min(count - bytes.len())]);
            }
            bytes
        })
    }

    fn send_file(&self, socket: &Handle, file: &Handle, range: Range<u64>) -> io::Result<usize> {
        self.send_some(socket, (range.end - range.start) as usize, |count| {
            let range = range.start..range.start + count as u64;
            self.file(file).borrow().read(range)
        })
    }

    fn peer_address(&self, socket: &Handle) -> io::Result<SocketAddr> {
        let socket = self.kernel.descriptors.socket(socket);
        Ok(self.kernel.network.peer_address(socket))
    }

    fn is_cached(&self, _: &Handle, _: Range<u64>) -> bool {
        self.is_observed.get() || !self.world().chance(self.world().weather.get().cache_misses)
    }

    fn read_cached(&self, file: &Handle, range: Range<u64>, buffer: &mut BytesMut) -> usize {
        if !self.is_cached(file, range.clone()) {
            return 0;
        }
        let bytes = self.file(file).borrow().read(range);
        buffer.extend_from_slice(&bytes);
        bytes.len()
    }

    fn map(&self, file: &Handle, len: usize, _: Arc<AtomicBool>) -> io::Result<MmapRaw> {
        self.file(file).borrow_mut().map(len)
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Ok(Space {
            free_bytes: 1 << 40,
            total_bytes: 1 << 40,
        })
    }

    fn list_dir(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let mut entries = self.kernel.disk.borrow().list(dir)?;
        self.world().rng().shuffle(&mut entries);
        Ok(entries)
    }

    fn truncate(&self, file: &Handle, len: u64) -> LocalBoxFuture<'static, io::Result<()>> {
        let (file, (done, is_done)) = (self.file(file), oneshot::channel());
        self.later(FILE_OP_US, move |driver| {
            // What is cut off can come back only if it had reached the disk.
            if driver.world().chance(500) {
                file.borrow_mut().sync(None);
            }
            file.borrow_mut().set_size(len);
            done.send(()).ok();
        });
        is_done.map(|_| Ok(())).boxed_local()
    }

    fn remove_tree(&self, path: PathBuf) {
        self.later(REMOVAL_US, move |driver| {
            driver.kernel.disk.borrow_mut().remove_tree(&path).ok();
        });
    }
}
