//! A file's bytes, as the page cache has them and as the disk has them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use fastrand::Rng;
use memmap2::{MmapOptions, MmapRaw};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Whence, lseek};

/// The most that a disk writes as a whole.
const SECTOR_BYTES: usize = 512;
pub const SECTOR: u64 = SECTOR_BYTES as u64;

/// Sparse, and cheap to copy. What is missing, or lies past the length, is zero.
#[derive(Clone, Default)]
struct Sectors {
    len: u64,
    filled: BTreeMap<u64, Rc<[u8; SECTOR_BYTES]>>,
}

/// Each sector that `range` touches, the part of it, and where that part is in the range.
fn split(range: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    (range.start / SECTOR..range.end.div_ceil(SECTOR)).map(move |index| {
        let base = index * SECTOR;
        let (start, end) = (range.start.max(base), range.end.min(base + SECTOR));
        let from = |origin: u64| (start - origin) as usize..(end - origin) as usize;
        (index, from(base), from(range.start))
    })
}

impl Sectors {
    fn write(&mut self, position: u64, bytes: &[u8]) {
        let end = position + bytes.len() as u64;
        for (index, part, source) in split(position..end) {
            let sector = self.filled.entry(index);
            let sector = sector.or_insert_with(|| Rc::new([0; SECTOR_BYTES]));
            Rc::make_mut(sector)[part].copy_from_slice(&bytes[source]);
        }
        self.len = self.len.max(end);
    }

    /// `out` holds zeroes.
    fn read(&self, position: u64, out: &mut [u8]) {
        for (index, part, target) in split(position..position + out.len() as u64) {
            if let Some(sector) = self.filled.get(&index) {
                out[target].copy_from_slice(&sector[part]);
            }
        }
    }

    fn set_len(&mut self, len: u64) {
        self.filled.split_off(&len.div_ceil(SECTOR));
        if let Some(last) = self.filled.get_mut(&(len / SECTOR)) {
            Rc::make_mut(last)[(len % SECTOR) as usize..].fill(0);
        }
        self.len = len;
    }
}

enum Cache {
    Plain(Sectors),
    /// A write to a mapping passes no driver, so the bytes are in memory that the kernel shares.
    Mapped {
        memory: fs::File,
        len: u64,
    },
}

pub struct File {
    cache: Cache,
    durable: Sectors,
}

impl File {
    pub fn new() -> File {
        File {
            cache: Cache::Plain(Sectors::default()),
            durable: Sectors::default(),
        }
    }

    pub fn size(&self) -> u64 {
        match &self.cache {
            Cache::Plain(sectors) => sectors.len,
            Cache::Mapped { len, .. } => *len,
        }
    }

    /// As much of `range` as the file has.
    pub fn read(&self, range: Range<u64>) -> Vec<u8> {
        let mut bytes = vec![0; range.end.min(self.size()).saturating_sub(range.start) as usize];
        match &self.cache {
            Cache::Plain(sectors) => sectors.read(range.start, &mut bytes),
            Cache::Mapped { memory, .. } => memory.read_exact_at(&mut bytes, range.start).unwrap(),
        }
        bytes
    }

    pub fn write(&mut self, position: u64, bytes: &[u8]) {
        match &mut self.cache {
            Cache::Plain(sectors) => sectors.write(position, bytes),
            Cache::Mapped { memory, len } => {
                memory.write_all_at(bytes, position).unwrap();
                *len = (*len).max(position + bytes.len() as u64);
            }
        }
    }

    pub fn set_size(&mut self, size: u64) {
        match &mut self.cache {
            Cache::Plain(sectors) => sectors.set_len(size),
            Cache::Mapped { memory, len } => {
                memory.set_len(size).unwrap();
                *len = size;
            }
        }
    }

    pub fn map(&mut self, bytes: usize) -> io::Result<MmapRaw> {
        match &self.cache {
            Cache::Mapped { memory, .. } => MmapOptions::new().len(bytes).map_raw(memory),
            Cache::Plain(sectors) => {
                let memory = fs::File::from(memfd_create("journal", MFdFlags::MFD_CLOEXEC)?);
                let filled = sectors.filled.iter();
                let filled: Vec<_> = filled.map(|(index, bytes)| (*index, &bytes[..])).collect();
                for run in filled.chunk_by(|left, right| left.0 + 1 == right.0) {
                    let parts: Vec<_> = run.iter().map(|(_, bytes)| *bytes).collect();
                    memory.write_all_at(&parts.concat(), run[0].0 * SECTOR)?;
                }
                let len = sectors.len;
                memory.set_len(len)?;
                self.cache = Cache::Mapped { memory, len };
                self.map(bytes)
            }
        }
    }

    fn cached(&self) -> Sectors {
        let (memory, len) = match &self.cache {
            Cache::Plain(sectors) => return sectors.clone(),
            Cache::Mapped { memory, len } => (memory, *len),
        };
        let mut sectors = Sectors::default();
        while let Ok(start) = lseek(memory, sectors.len as i64, Whence::SeekData) {
            let end = lseek(memory, start, Whence::SeekHole).unwrap();
            sectors.write(start as u64, &self.read(start as u64..end as u64));
        }
        sectors.len = len;
        sectors
    }

    pub fn sync(&mut self, range: Option<Range<u64>>) {
        let Some(range) = range else {
            return self.durable = self.cached();
        };
        let start = range.start - range.start % SECTOR;
        let bytes = self.read(start..range.end.next_multiple_of(SECTOR));
        self.durable.write(start, &bytes);
        self.durable.set_len(self.size());
    }

    /// The kernel writes each unsynced sector with odds of `percent`, in no order, and moves the
    /// length on the disk some of the way to the new one.
    pub fn write_back(&mut self, rng: &mut Rng, percent: u32) {
        let (cached, durable) = (self.cached(), &mut self.durable);
        let indexes = cached.filled.keys().chain(durable.filled.keys());
        for index in indexes.copied().collect::<BTreeSet<_>>() {
            match (rng.u32(..100) < percent, cached.filled.get(&index)) {
                (true, Some(sector)) => drop(durable.filled.insert(index, sector.clone())),
                (true, None) => drop(durable.filled.remove(&index)),
                (false, _) => {}
            }
        }
        let len = match (rng.u32(..100) < percent, rng.bool()) {
            (false, _) => durable.len,
            (true, true) if cached.len > durable.len => rng.u64(durable.len..=cached.len),
            (true, _) => cached.len,
        };
        durable.set_len(len);
    }

    pub fn lose_cache(&mut self) {
        self.cache = Cache::Plain(self.durable.clone());
    }
}
