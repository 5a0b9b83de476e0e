//! A journal: a mapped file that takes small batches of all a shard's partitions in one directory.
//!
//! A copy into the mapping is a write that outlives the process, and costs no system call. The file
//! is divided into chunks. The lowest free chunk is filled next, so a shard with few partitions keeps
//! reusing the same few, and one with many spreads over the whole file. Each filling is a *lap*.
//!
//! ```text
//! file header:  magic (8)  version (4)  salt (8)  crc32c (4)          in the first page
//! deletions:    topic id (16), for the latest topics to be deleted    from there to the first chunk
//! entry:        crc32c (4)  topic id (16)  partition (4)  generation (8)  previous epoch (4)  batch
//! ```
//!
//! Entries run from a chunk's start. A checksum covers the salt, the fields and the batch's header,
//! which has the checksum of the rest.
//! Every start replays the journal and then picks a new salt, which voids all entries.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};

use bytes::{BufMut, Bytes};
use futures::future::try_join_all;

use crate::io::buffer::{Chunk, Hold};
use crate::io::{Handle, Io, Op, OpenMode, ShardId, Span};
use crate::metadata::{PartitionId, TopicId};
use crate::records::{BatchHeader, HEADER_BYTES};

/// No partition's directory can have such a name, since those end in a number.
pub(super) const FILE_SUFFIX: &str = ".journal";
pub(super) const MAGIC: &[u8; 8] = b"TRJOURNL";
pub(super) const VERSION: u32 = 1;
pub(super) const FILE_HEADER_BYTES: usize = 24;
/// The largest page size in use, so that chunks start on a page.
const FIRST_CHUNK_START: usize = 64 * 1024;
pub(super) const DELETIONS: Range<u64> = 4096..FIRST_CHUNK_START as u64;
pub(super) const CHUNK_BYTES: usize = 1024 * 1024;
pub(super) const ENTRY_HEADER_BYTES: usize = 36;
/// A larger batch is cheaper to write straight to its segment.
const BATCH_MAX_BYTES: usize = 128 * 1024;
/// Chunks kept ready, so that a burst does not outrun the worker that prepares them.
const CHUNKS_AHEAD: usize = 4;

pub fn journal_path(data_dir: &Path, shard: ShardId) -> PathBuf {
    data_dir.join(format!("shard-{shard}{FILE_SUFFIX}"))
}

pub(super) fn chunk_ranges(file_bytes: usize) -> impl Iterator<Item = Range<usize>> {
    (0..file_bytes / CHUNK_BYTES)
        .map(|index| (index * CHUNK_BYTES).max(FIRST_CHUNK_START)..(index + 1) * CHUNK_BYTES)
}

pub(super) fn file_header(salt: u64) -> Bytes {
    let mut header = MAGIC.to_vec();
    header.put_u32(VERSION);
    header.put_u64(salt);
    header.put_u32(crc32c::crc32c(&header));
    header.into()
}

async fn write_file_header(io: &Io, file: &Handle, salt: u64) -> io::Result<()> {
    io.write(file, 0, vec![file_header(salt).into()]).await?;
    let range = Some(0..FILE_HEADER_BYTES as u64);
    io.run(Op::Sync {
        file: file.clone(),
        range,
    })
    .await
}

/// Which log an entry is of, and which history of that log.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub id: PartitionId,
    pub generation: u64,
    /// The leader epoch of the batch before this one.
    pub previous_epoch: i32,
}

pub(super) fn entry_header(
    salt: u64,
    origin: Origin,
    batch: &BatchHeader,
) -> [u8; ENTRY_HEADER_BYTES] {
    let mut covered = [0; 4 + ENTRY_HEADER_BYTES + HEADER_BYTES];
    let mut rest = &mut covered[..];
    rest.put_u64(salt);
    rest.put_slice(origin.id.topic.0.as_bytes());
    rest.put_i32(origin.id.index);
    rest.put_u64(origin.generation);
    rest.put_i32(origin.previous_epoch);
    rest.put_slice(batch.as_bytes());
    let mut header = [0; ENTRY_HEADER_BYTES];
    header[..4].copy_from_slice(&crc32c::crc32c(&covered).to_be_bytes());
    header[4..].copy_from_slice(&covered[8..4 + ENTRY_HEADER_BYTES]);
    header
}

/// A batch that the journal has taken.
pub struct Journaled {
    pub batch: Span,
    pub lap: u64,
    /// For a durable entry: to be held until its segment is synced.
    pub chunk: Option<Hold>,
}

pub struct Journal {
    io: Io,
    file: Handle,
    salt: u64,
    chunks: RefCell<Chunks>,
    lap: Cell<u64>,
    /// The bytes of deletions written so far.
    deletions: Cell<u64>,
    /// After an error, batches go straight to their segments.
    broken: Cell<bool>,
    dir_has_failed: Arc<AtomicBool>,
}

struct Chunks {
    all: Vec<Chunk>,
    /// Those that are being prepared, are ready, or are being filled.
    claimed: Vec<bool>,
    preparing: usize,
    /// The first is being filled.
    ready: VecDeque<usize>,
    /// All from here on are out of the process's resident memory.
    resident: usize,
    /// What a sync has to cover: for each chunk, up to its last durable entry.
    unsynced: Vec<Range<u64>>,
    /// Up to where the chunk being filled is synced or listed in `unsynced`.
    listed_to: Option<u64>,
}

impl Journal {
    /// Makes the file at `path` an empty journal. Whatever it held must have been replayed.
    pub async fn reset(
        io: &Io,
        path: &Path,
        bytes: usize,
        salt: u64,
        dir_has_failed: Arc<AtomicBool>,
    ) -> io::Result<Rc<Journal>> {
        let file = io.open(path, OpenMode::Create).await?;
        // With its blocks in place, a write to the mapping needs no space on ext4 or XFS.
        io.run(Op::Allocate {
            file: file.clone(),
            len: bytes as u64,
        })
        .await?;
        write_file_header(io, &file, salt).await?;
        io.driver().truncate(&file, bytes as u64).await?;
        io.sync_dir(path.parent().expect("a journal is in a data directory"))
            .await?;

        let mapping = io.driver().map(&file, bytes, dir_has_failed.clone())?;
        let all = Chunk::split(mapping, chunk_ranges(bytes));
        let journal = Rc::new(Journal {
            io: io.clone(),
            file,
            salt,
            chunks: RefCell::new(Chunks {
                claimed: vec![false; all.len()],
                all,
                preparing: 0,
                ready: VecDeque::new(),
                resident: 0,
                unsynced: Vec::new(),
                listed_to: None,
            }),
            lap: Cell::new(0),
            deletions: Cell::new(0),
            broken: Cell::new(false),
            dir_has_failed,
        });
        journal.prepare_chunks();
        Ok(journal)
    }

    /// Voids every entry. Nothing may be appended afterwards.
    pub async fn void(&self) -> io::Result<()> {
        write_file_header(&self.io, &self.file, self.salt.wrapping_add(1)).await
    }

    /// Voids a topic's entries, which may outlast the controller's memory of its deletion.
    pub async fn note_deleted(&self, topic: TopicId) -> io::Result<()> {
        let id = Bytes::copy_from_slice(topic.0.as_bytes());
        let written = self
            .deletions
            .replace(self.deletions.get() + id.len() as u64);
        let position = DELETIONS.start + written % (DELETIONS.end - DELETIONS.start);
        self.io.write(&self.file, position, vec![id.into()]).await
    }

    /// Entries of this lap or older should be stored now, or the journal may run out of chunks.
    pub fn pressing_lap(&self) -> Option<u64> {
        let count = self.chunks.borrow().all.len();
        self.lap.get().checked_sub((count * 3 / 4) as u64)
    }

    /// `None` if the batch is too large, or if there is no room for it just now.
    pub fn append(
        self: &Rc<Self>,
        origin: Origin,
        header: &BatchHeader,
        body: &[u8],
        is_durable: bool,
    ) -> Option<Journaled> {
        if header.size() > BATCH_MAX_BYTES || self.broken.get() {
            return None;
        }
        let size = ENTRY_HEADER_BYTES + header.size();
        if !self.chunks.borrow().has_room(size) {
            self.retire_chunk();
        }
        let chunks = &mut *self.chunks.borrow_mut();
        let chunk = &mut chunks.all[*chunks.ready.front()?];
        let listed_to = *chunks.listed_to.get_or_insert(chunk.position());
        let entry = chunk.append(&[
            &entry_header(self.salt, origin, header),
            header.as_bytes(),
            body,
        ]);
        // If the copy faulted, the flag is up by now, and the entry is only in memory.
        compiler_fence(Ordering::SeqCst);
        if self.dir_has_failed.load(Ordering::Relaxed) {
            self.broken.set(true);
            return None;
        }
        if is_durable {
            // Replay finds an entry by walking from the chunk's start, so those before it count too.
            match chunks.unsynced.last_mut() {
                Some(last) if last.end == listed_to => last.end = chunk.position(),
                _ => chunks.unsynced.push(listed_to..chunk.position()),
            }
            chunks.listed_to = Some(chunk.position());
        }
        Some(Journaled {
            batch: entry.narrow(ENTRY_HEADER_BYTES..size),
            lap: self.lap.get(),
            chunk: is_durable.then(|| chunk.hold()),
        })
    }

    fn retire_chunk(self: &Rc<Self>) {
        let mut chunks = self.chunks.borrow_mut();
        if let Some(full) = chunks.ready.pop_front() {
            chunks.claimed[full] = false;
            chunks.listed_to = None;
            self.lap.set(self.lap.get() + 1);
        }
        drop(chunks);
        self.prepare_chunks();
    }

    /// A first write to a clean page faults, and the fault can wait for the disk. So a kernel worker
    /// takes those faults just before the shard needs the chunk.
    fn prepare_chunks(self: &Rc<Self>) {
        let chunks = &mut *self.chunks.borrow_mut();
        while chunks.preparing + chunks.ready.len() < CHUNKS_AHEAD.min(chunks.all.len() / 4 + 1) {
            let Some(index) = (0..chunks.all.len())
                .find(|&index| !chunks.claimed[index] && chunks.all[index].try_clear())
            else {
                return;
            };
            chunks.claimed[index] = true;
            chunks.preparing += 1;
            chunks.resident = chunks.resident.max(index + 1);
            let prefault = self.io.submit(Op::Prefault {
                chunk: chunks.all[index].hold(),
            });
            let journal = self.clone();
            self.io.spawn(async move {
                if let Err(error) = prefault.await {
                    return journal.give_up(&error);
                }
                let mut chunks = journal.chunks.borrow_mut();
                chunks.preparing -= 1;
                chunks.ready.push_back(index);
            });
        }
    }

    fn give_up(&self, error: &io::Error) {
        if !self.broken.replace(true) {
            tracing::error!(
                "a journal has failed, so writes are slower until the broker restarts: {error}"
            );
        }
    }

    /// Takes the chunks that a burst left behind out of the process's resident memory.
    pub fn shrink(&self) {
        let chunks = &mut *self.chunks.borrow_mut();
        for index in CHUNKS_AHEAD..std::mem::take(&mut chunks.resident) {
            if chunks.claimed[index] {
                chunks.resident = index + 1;
            } else {
                drop(self.io.submit(Op::Evict {
                    chunk: chunks.all[index].hold(),
                }));
            }
        }
    }

    /// Flushes every durable entry appended so far. One call at a time.
    pub async fn sync(&self) -> io::Result<()> {
        let ranges = std::mem::take(&mut self.chunks.borrow_mut().unsynced);
        // An earlier sync may have lost entries that the walk to later ones depends on.
        if self.broken.get() {
            return Err(io::Error::other("the journal has failed"));
        }
        let sync = |range| {
            self.io.run(Op::Sync {
                file: self.file.clone(),
                range: Some(range),
            })
        };
        let result = try_join_all(ranges.into_iter().map(sync)).await;
        result.map(drop).inspect_err(|error| self.give_up(error))
    }
}

impl Chunks {
    fn has_room(&self, size: usize) -> bool {
        self.ready
            .front()
            .is_some_and(|&index| self.all[index].room() >= size)
    }
}
