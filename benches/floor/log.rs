//! Partitions: small batches pass through the journal and reach segments in large aligned writes.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, IoSlice, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::Options;
use crate::journal::{Journal, Span};

/// Segments are written in pieces that end at a multiple of this. A batch of half as much gains
/// too little from that to pay for the copy into the journal.
const WRITE_BYTES: usize = 256 << 10;

/// Where a batch can be sent from.
#[derive(Clone)]
pub enum Slice {
    Journal(Span),
    Segment(Rc<File>, Range<usize>),
}

pub struct Log {
    pub journal: Journal,
    partitions: Vec<Partition>,
    options: Options,
}

impl Log {
    pub fn create(dir: &Path, options: &Options) -> io::Result<Self> {
        let partitions =
            (0..options.partitions).map(|n| Partition::create(dir.join(n.to_string())));
        Ok(Self {
            journal: Journal::create(&dir.join("journal"))?,
            partitions: partitions.collect::<io::Result<_>>()?,
            options: options.clone(),
        })
    }

    pub fn append(&mut self, partition: usize, batch: &[u8]) -> io::Result<Slice> {
        let direct = batch.len() >= WRITE_BYTES / 2 && !self.options.durable;
        if !direct && let Some(reused) = self.journal.make_room(batch.len()) {
            self.release(reused)?;
        }
        let partition = &mut self.partitions[partition];
        if partition.end >= self.options.segment_bytes {
            partition.roll(&self.journal, &self.options)?;
        }
        let start = partition.end;
        partition.end += batch.len();
        if direct {
            partition.write_up_to(start, &self.journal)?;
            (&*partition.file).write_all(batch)?;
            partition.written = partition.end;
            return Ok(Slice::Segment(partition.file.clone(), start..partition.end));
        }
        let span = self.journal.push(batch);
        partition.pending.push_back(span.clone());
        partition.unsynced_from.get_or_insert(span.start);
        partition.write_up_to(partition.end / WRITE_BYTES * WRITE_BYTES, &self.journal)?;
        Ok(Slice::Journal(span))
    }

    /// Does what must come between appends and their acknowledgements.
    pub fn commit(&self) -> io::Result<()> {
        if self.options.durable {
            self.journal.sync()
        } else {
            Ok(())
        }
    }

    /// Ends every partition's need of the journal below `position`.
    fn release(&mut self, position: usize) -> io::Result<()> {
        for partition in &mut self.partitions {
            let needed_from = if self.options.durable {
                partition.unsynced_from
            } else {
                partition.pending.front().map(|span| span.start)
            };
            if needed_from.is_some_and(|start| start < position) {
                partition.settle(&self.journal, self.options.durable)?;
            }
        }
        Ok(())
    }
}

struct Partition {
    dir: PathBuf,
    segment: usize,
    file: Rc<File>,
    /// The segment's size, with and without the pending bytes.
    end: usize,
    written: usize,
    pending: VecDeque<Span>,
    unsynced_from: Option<usize>,
}

impl Partition {
    fn create(dir: PathBuf) -> io::Result<Self> {
        fs::create_dir(&dir)?;
        Ok(Self {
            file: File::create_new(dir.join("0"))?.into(),
            dir,
            segment: 0,
            end: 0,
            written: 0,
            pending: VecDeque::new(),
            unsynced_from: None,
        })
    }

    fn write_up_to(&mut self, end: usize, journal: &Journal) -> io::Result<()> {
        while self.written < end {
            let mut left = end - self.written;
            let pieces = self.pending.iter().map_while(|span| {
                let bytes = span.len().min(left);
                left -= bytes;
                (bytes > 0).then(|| IoSlice::new(&journal.get(span)[..bytes]))
            });
            let mut done = (&*self.file).write_vectored(&pieces.collect::<Vec<_>>())?;
            self.written += done;
            while let Some(span) = self.pending.pop_front_if(|span| span.len() <= done) {
                done -= span.len();
            }
            if let Some(span) = self.pending.front_mut() {
                span.start += done;
            }
        }
        Ok(())
    }

    fn settle(&mut self, journal: &Journal, durable: bool) -> io::Result<()> {
        self.write_up_to(self.end, journal)?;
        self.unsynced_from = None;
        if durable {
            self.file.sync_data()
        } else {
            Ok(())
        }
    }

    fn roll(&mut self, journal: &Journal, options: &Options) -> io::Result<()> {
        self.settle(journal, options.durable)?;
        self.segment += 1;
        self.file = File::create_new(self.dir.join(self.segment.to_string()))?.into();
        (self.end, self.written) = (0, 0);
        let kept = options.retention_bytes.div_ceil(options.segment_bytes);
        match self.segment.checked_sub(kept + 1) {
            Some(oldest) => fs::remove_file(self.dir.join(oldest.to_string())),
            None => Ok(()),
        }
    }
}
