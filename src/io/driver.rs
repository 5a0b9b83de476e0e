//! What a shard asks of the operating system.

use std::fmt::Debug;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use bytes::BytesMut;
use futures::future::LocalBoxFuture;
use memmap2::MmapRaw;

use super::buffer::{Hold, Span};

/// A driver's own record of an open file or socket. Dropping it closes that without blocking.
pub trait Descriptor: Debug + Send + Sync {
    fn raw(&self) -> i32;
}

/// An open file or socket, usable from any shard.
pub type Handle = Arc<dyn Descriptor>;

/// Names a submitted operation until it is done.
pub type Token = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    Existing,
    /// Creates the file if it is missing.
    Create,
    /// Creates the file, or empties it.
    Replace,
    Directory,
}

/// An operation that may wait. It owns its buffers and handles until it is done, so that abandoning
/// it never lets the kernel touch memory or a descriptor that has been reused.
#[derive(Debug)]
pub enum Op {
    Accept {
        listener: Handle,
    },
    /// Fills the buffer's spare capacity. `drained` says that the socket is probably empty.
    Receive {
        socket: Handle,
        buffer: BytesMut,
        drained: bool,
    },
    AwaitWritable {
        socket: Handle,
    },
    Open {
        path: PathBuf,
        mode: OpenMode,
    },
    /// Appends at most `len` bytes to the buffer, which has room for them.
    Read {
        file: Handle,
        position: u64,
        len: usize,
        buffer: BytesMut,
    },
    Write {
        file: Handle,
        position: u64,
        spans: Vec<Span>,
    },
    /// `fdatasync`, of a range or of the whole file.
    Sync {
        file: Handle,
        range: Option<Range<u64>>,
    },
    Allocate {
        file: Handle,
        len: u64,
    },
    /// Drops a range's clean pages from the page cache.
    Uncache {
        file: Handle,
        range: Range<u64>,
    },
    /// Takes a chunk's write faults, so that its writer does not have to.
    Prefault {
        chunk: Hold,
    },
    /// Takes a chunk out of the process's resident memory. The file keeps its contents.
    Evict {
        chunk: Hold,
    },
    MakeDir {
        path: PathBuf,
    },
    Rename {
        from: PathBuf,
        to: PathBuf,
    },
    Unlink {
        path: PathBuf,
    },
}

/// What a finished operation gives back.
#[derive(Debug)]
pub enum Done {
    Count(usize),
    Opened(Handle),
    /// The buffer of a receive or a read, and how many bytes it gained.
    Filled(BytesMut, usize),
}

#[derive(Debug)]
pub struct DirEntry {
    pub name: String,
    pub len: u64,
    pub is_dir: bool,
}

/// Of a file system.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

/// Why a job may not run on a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Burden {
    /// It keeps a core busy for a millisecond or more. A few threads take such jobs in turn.
    Computes,
    /// It waits. Each such job gets a thread.
    Blocks,
}

pub type Job = Box<dyn FnOnce() + Send>;

/// Nothing here blocks, except `list_dir`, which a shard calls only before it serves.
pub trait Driver {
    fn now(&self) -> Instant;
    /// Milliseconds since the Unix epoch.
    fn wall_ms(&self) -> i64;
    /// Fit for secrets.
    fn random(&self) -> u128;

    /// Starts `op`. Its result comes back through [`Reactor::complete`](super::Reactor::complete).
    fn submit(&self, token: Token, op: Op);
    /// Nobody waits for the result any more. It must still be delivered.
    fn abandon(&self, token: Token);
    /// Runs a task with a smaller share of the core than the data path has.
    fn spawn_background(&self, task: LocalBoxFuture<'static, ()>);
    /// Runs a job on a thread that is no shard. If there can be no such thread, it is dropped.
    fn offload(&self, burden: Burden, job: Job);

    /// Sends what the socket has room for. `more` says that more bytes follow at once.
    fn send(&self, socket: &Handle, parts: &[IoSlice<'_>], more: bool) -> io::Result<usize>;
    /// Sends what the socket has room for from a range that [`Driver::is_cached`].
    fn send_file(&self, socket: &Handle, file: &Handle, range: Range<u64>) -> io::Result<usize>;
    fn peer_address(&self, socket: &Handle) -> io::Result<SocketAddr>;
    fn resolve(&self, host: &str, port: u16) -> LocalBoxFuture<'static, io::Result<SocketAddr>>;
    /// Starts connecting. Once the socket is writable, [`Driver::take_error`] has the outcome.
    fn connect(&self, address: SocketAddr) -> io::Result<Handle>;
    fn take_error(&self, socket: &Handle) -> io::Result<()>;

    /// Whether the range can be read without waiting for the disk.
    fn is_cached(&self, file: &Handle, range: Range<u64>) -> bool;
    /// Appends to `buffer` as much of the range's start as can be read without waiting.
    fn read_cached(&self, file: &Handle, range: Range<u64>, buffer: &mut BytesMut) -> usize;
    /// Maps a file shared and writable, for the life of the process. Once `has_failed` is raised,
    /// writes may not reach the file, and what the file system has lost reads as zeros.
    fn map(&self, file: &Handle, len: usize, has_failed: Arc<AtomicBool>) -> io::Result<MmapRaw>;
    fn space(&self, dir: &Path) -> io::Result<Space>;

    /// Blocks.
    fn list_dir(&self, dir: &Path) -> io::Result<Vec<DirEntry>>;
    fn truncate(&self, file: &Handle, len: u64) -> LocalBoxFuture<'static, io::Result<()>>;
    /// Removes a directory and all in it, in the background.
    fn remove_tree(&self, dir: PathBuf);
}
