//! The driver for Linux: the ring for whatever may wait, and plain system calls for what cannot.
#![allow(unsafe_code)]

use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Instant, SystemTime};

use bytes::BytesMut;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};
use memmap2::{MmapOptions, MmapRaw};
use nix::sys::sendfile::sendfile64;
use nix::sys::statvfs::statvfs;
use socket2::{Domain, SockRef, Socket, Type};

use super::background::Background;
use super::descriptor::adopt;
use super::ring::Ring;
use super::{helpers, mapping};
use crate::io::{Burden, DirEntry, Driver, Handle, Job, Op, Space, Token};

/// `cachestat` has this number on every architecture, and no name in libc on most.
const SYS_CACHESTAT: libc::c_long = 451;

pub struct LinuxDriver {
    pub ring: Ring,
    pub background: Background,
}

fn borrow(handle: &Handle) -> BorrowedFd<'_> {
    // SAFETY: the descriptor stays open for as long as its handle lives.
    unsafe { BorrowedFd::borrow_raw(handle.raw()) }
}

impl Driver for LinuxDriver {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn wall_ms(&self) -> i64 {
        SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |since| since.as_millis() as i64)
    }

    fn random(&self) -> u128 {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("Linux always has random bytes");
        u128::from_ne_bytes(bytes)
    }

    fn submit(&self, token: Token, op: Op) {
        self.ring.submit(token, op);
    }

    fn abandon(&self, token: Token) {
        self.ring.abandon(token);
    }

    fn spawn_background(&self, task: LocalBoxFuture<'static, ()>) {
        self.background.spawn(task);
    }

    fn offload(&self, burden: Burden, job: Job) {
        helpers::offload(burden, job);
    }

    fn send(&self, socket: &Handle, parts: &[IoSlice<'_>], more: bool) -> io::Result<usize> {
        let flags = libc::MSG_NOSIGNAL | if more { libc::MSG_MORE } else { 0 };
        let socket = borrow(socket);
        match parts {
            [only] => SockRef::from(&socket).send_with_flags(only, flags),
            _ => SockRef::from(&socket).send_vectored_with_flags(parts, flags),
        }
    }

    fn send_file(&self, socket: &Handle, file: &Handle, range: Range<u64>) -> io::Result<usize> {
        let (mut position, len) = (range.start as i64, (range.end - range.start) as usize);
        Ok(sendfile64(
            borrow(socket),
            borrow(file),
            Some(&mut position),
            len,
        )?)
    }

    fn peer_address(&self, socket: &Handle) -> io::Result<SocketAddr> {
        let address = SockRef::from(&borrow(socket)).peer_addr()?;
        address.as_socket().ok_or(io::ErrorKind::Unsupported.into())
    }

    fn resolve(&self, host: &str, port: u16) -> LocalBoxFuture<'static, io::Result<SocketAddr>> {
        if let Ok(address) = host.parse::<IpAddr>() {
            return ready(Ok((address, port).into())).boxed_local();
        }
        let name = (host.to_owned(), port);
        helpers::off_thread(move || {
            name.to_socket_addrs()?
                .next()
                .ok_or(io::ErrorKind::AddrNotAvailable.into())
        })
    }

    fn connect(&self, address: SocketAddr) -> io::Result<Handle> {
        let socket = Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        socket.set_tcp_nodelay(true)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(adopt(socket.into())),
        }
    }

    fn take_error(&self, socket: &Handle) -> io::Result<()> {
        SockRef::from(&borrow(socket))
            .take_error()?
            .map_or(Ok(()), Err)
    }

    fn is_cached(&self, file: &Handle, range: Range<u64>) -> bool {
        let asked = [range.start, range.end - range.start];
        let mut counts = [0_u64; 5];
        // SAFETY: the arrays have the layouts of `cachestat_range` and `cachestat`.
        let result = unsafe {
            libc::syscall(
                SYS_CACHESTAT,
                file.raw(),
                asked.as_ptr(),
                counts.as_mut_ptr(),
                0,
            )
        };
        // SAFETY: the call only reads a constant.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        let pages = range.end.div_ceil(page) - range.start / page;
        let readable = |at: u64| self.read_cached(file, at..at + 1, &mut BytesMut::new()) == 1;
        // Before Linux 6.5 there is no count, and the two ends have to stand for the range.
        let present = if result == 0 {
            counts[0] == pages
        } else {
            readable(range.start)
        };
        // Pages that are still being read ahead are counted. They arrive in order, so try the last.
        present && readable(range.end - 1)
    }

    fn read_cached(&self, file: &Handle, range: Range<u64>, buffer: &mut BytesMut) -> usize {
        let len = (range.end - range.start) as usize;
        buffer.reserve(len);
        let vector = libc::iovec {
            iov_base: buffer.spare_capacity_mut().as_mut_ptr().cast(),
            iov_len: len,
        };
        // SAFETY: the vector covers spare capacity of the buffer, and the kernel fills as many bytes
        // of that as it reports.
        unsafe {
            let result = libc::preadv2(
                file.raw(),
                &vector,
                1,
                range.start as libc::off_t,
                libc::RWF_NOWAIT,
            );
            // The caller reads the rest through the ring, which reports any error that lasts.
            let count = usize::try_from(result).unwrap_or(0);
            buffer.set_len(buffer.len() + count);
            count
        }
    }

    fn map(&self, file: &Handle, len: usize, has_failed: Arc<AtomicBool>) -> io::Result<MmapRaw> {
        let mapped = MmapOptions::new().len(len).map_raw(file.raw())?;
        mapping::guard(&mapped, has_failed)?;
        Ok(mapped)
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let usage = statvfs(dir)?;
        Ok(Space {
            free_bytes: usage.blocks_available() * usage.fragment_size(),
            total_bytes: usage.blocks() * usage.fragment_size(),
        })
    }

    fn list_dir(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let describe = |entry: io::Result<std::fs::DirEntry>| {
            let entry = entry?;
            let metadata = std::fs::metadata(entry.path()).or_else(|_| entry.metadata())?;
            Ok(DirEntry {
                name: entry.file_name().to_string_lossy().into_owned(),
                len: metadata.len(),
                is_dir: metadata.is_dir(),
            })
        };
        std::fs::read_dir(dir)?.map(describe).collect()
    }

    /// The ring can do this only from Linux 6.9.
    fn truncate(&self, file: &Handle, len: u64) -> LocalBoxFuture<'static, io::Result<()>> {
        let file = file.clone();
        helpers::off_thread(move || Ok(nix::unistd::ftruncate(borrow(&file), len as libc::off_t)?))
    }

    fn remove_tree(&self, dir: PathBuf) {
        helpers::remove_tree(dir);
    }
}
