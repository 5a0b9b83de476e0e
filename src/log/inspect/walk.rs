//! Goes through one log's batches in order, from its segments and from the journals.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use super::indexes::IndexCheck;
use super::journals::{Entries, Placed};
use super::layout::{Layout, SegmentFiles};
use super::{Batch, BrokerState, Event, Finding, Visit};
use crate::log::journal::ENTRY_HEADER_BYTES;
use crate::metadata::LogEnd;
use crate::records::{BatchError, BatchHeader, Decoder, HEADER_BYTES};
use crate::replica::NO_EPOCH;

const READ_BYTES: usize = 256 << 10;
/// With this many bad batches, the rest of a segment is not read.
const FAULTS_PER_SEGMENT_MAX: usize = 20;

/// How the reading of a segment ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Whole,
    /// The batch at this position has no end, as after a crash.
    Unfinished(u64),
    /// Where the log ends is not known.
    Damaged,
}

pub struct Walk<'a> {
    state: Option<BrokerState>,
    visit: Visit<'a>,
    decoder: Decoder,
    body: Vec<u8>,
    end: LogEnd,
}

impl<'a> Walk<'a> {
    pub fn new(state: Option<BrokerState>, visit: Visit<'a>) -> Self {
        Self {
            state,
            visit,
            decoder: Decoder::new(),
            body: Vec::new(),
            end: start_at(0),
        }
    }

    fn report(&mut self, finding: Finding) -> io::Result<()> {
        (self.visit)(Event::Finding(finding))
    }

    fn may_be_unfinished(&self) -> bool {
        self.state.is_some_and(|it| it != BrokerState::Stopped)
    }

    pub fn log(&mut self, mut layout: Layout, entries: Entries) -> io::Result<()> {
        (self.visit)(Event::Log(&layout.name))?;
        if let Some((path, facts)) = &layout.checkpoint {
            (self.visit)(Event::Checkpoint(path, *facts))?;
        }
        for finding in std::mem::take(&mut layout.findings) {
            self.report(finding)?;
        }
        self.end = start_at(0);
        let (mut ending, mut is_first) = (Ending::Whole, true);
        for (place, segment) in layout
            .segments
            .iter()
            .enumerate()
            .filter(|it| it.1.is_chosen)
        {
            let (expected, base_offset) = (self.end.offset, segment.base_offset);
            if !is_first && ending != Ending::Damaged && base_offset != expected {
                if base_offset < expected && layout.is_compacted && segment.listed.is_none() {
                    let what = "compaction merged it into the one before, and a start removes it";
                    self.report(Finding::warning(&segment.path, None, what))?;
                    continue;
                }
                let what = format!(
                    "it starts at offset {base_offset}, and the log before it ends at {expected}"
                );
                self.report(Finding::damage(&segment.path, Some(0), what))?;
            }
            (self.end.offset, is_first) = (base_offset, false);
            ending = self.segment(segment, layout.is_compacted)?;
            let next = layout.segments.get(place + 1);
            let limit = next.map_or(i64::MAX, |next| next.base_offset);
            let has_gone_on = ending != Ending::Damaged && self.replay(&entries.whole, limit)?;
            if let Ending::Unfinished(position) = ending
                && !has_gone_on
                && self.state != Some(BrokerState::Running)
            {
                let what = "a crash left this batch unfinished, and a start cuts it off";
                self.report(Finding::warning(&segment.path, Some(position), what))?;
            }
        }
        if layout.segments.is_empty() {
            self.replay(&entries.whole, i64::MAX)?;
        }
        let has_seen_the_end = layout.segments.last().is_none_or(|it| it.is_chosen);
        if has_seen_the_end && self.state != Some(BrokerState::Running) {
            // A replica that moved away leaves entries too, but then nothing comes before them.
            let is_here = ending != Ending::Damaged && (self.end.offset > 0 || !layout.is_blank());
            self.account_for(&entries, is_here)?;
        }
        Ok(())
    }

    fn segment(&mut self, segment: &SegmentFiles, is_compacted: bool) -> io::Result<Ending> {
        let check = |file| IndexCheck::new(file, segment.base_offset, self.may_be_unfinished());
        let mut indexes = Vec::from_iter(segment.indexes.iter().map(check));
        let (position, ending) = self.batches(segment, is_compacted, &mut indexes)?;
        let listed_size = segment.listed.map_or(0, |it| it.size.into());
        let fault = match ending {
            Ending::Damaged => None,
            _ if position < listed_size => Some(format!(
                "its whole batches end here, and the checkpoint says that {listed_size} bytes were on the disk"
            )),
            Ending::Unfinished(_) if !self.may_be_unfinished() => {
                Some("the file ends inside this batch".to_owned())
            }
            _ => None,
        };
        let ending = if fault.is_some() {
            Ending::Damaged
        } else {
            ending
        };
        if let Some(what) = fault {
            self.report(Finding::damage(&segment.path, Some(position), what))?;
        }
        for index in indexes {
            index.finish(ending != Ending::Damaged, self.visit)?;
        }
        Ok(ending)
    }

    /// Gives the position after the last batch that was read, too.
    fn batches(
        &mut self,
        segment: &SegmentFiles,
        is_compacted: bool,
        indexes: &mut [IndexCheck],
    ) -> io::Result<(u64, Ending)> {
        let path = &segment.path;
        // Outside a data directory, nothing may tell that it was compacted.
        let may_skip = segment
            .listed
            .map_or(is_compacted || self.state.is_none(), |it| it.has_gaps);
        let mut file = match File::open(path) {
            Ok(file) => BufReader::with_capacity(READ_BYTES, file),
            Err(error) => return self.give_up(path, 0, error),
        };
        let (mut position, mut faults) = (0, 0);
        while position < segment.len && faults < FAULTS_PER_SEGMENT_MAX {
            let header = match self.read_batch(&mut file, segment.len - position) {
                Ok(Some(header)) => header,
                Ok(None) if faults == 0 => return Ok((position, Ending::Unfinished(position))),
                Ok(None) => break,
                Err(error) => return self.give_up(path, position, error),
            };
            // The checksum leaves out the base offset and the epoch, so those are checked apart.
            let (base_offset, expected) = (header.base_offset(), self.end.offset);
            let fault = match check_records(&mut self.decoder, &header, &self.body) {
                Err(error) => Some(error.to_string()),
                Ok(()) if faults > 0 => None,
                Ok(()) if base_offset < expected || (base_offset > expected && !may_skip) => Some(
                    format!("the batch starts at offset {base_offset}, where {expected} is next"),
                ),
                Ok(()) if header.leader_epoch() < self.end.last_epoch => Some(format!(
                    "the batch has leader epoch {}, and the one before has {}",
                    header.leader_epoch(),
                    self.end.last_epoch
                )),
                Ok(()) => None,
            };
            if let Some(what) = fault {
                faults += 1;
                self.end.last_epoch = NO_EPOCH;
                self.report(Finding::damage(path, Some(position), what))?;
            } else {
                let (header, body) = (&header, &self.body[..]);
                indexes
                    .iter_mut()
                    .for_each(|it| it.on_batch(position, header, body));
                self.end = end_of(header);
                let batch = Batch {
                    file: path,
                    position,
                    header,
                    body,
                    is_journaled: false,
                };
                (self.visit)(Event::Batch(batch))?;
            }
            position += header.size() as u64;
        }
        Ok((
            position,
            if faults == 0 {
                Ending::Whole
            } else {
                Ending::Damaged
            },
        ))
    }

    /// `None` if the batch needs more than the `left` bytes.
    fn read_batch(&mut self, file: &mut impl Read, left: u64) -> io::Result<Option<BatchHeader>> {
        let mut header = [0; HEADER_BYTES];
        if left < HEADER_BYTES as u64 {
            return Ok(None);
        }
        file.read_exact(&mut header)?;
        let header = BatchHeader::parse(&header).map_err(io::Error::other)?;
        if left < header.size() as u64 {
            return Ok(None);
        }
        self.body.resize(header.size() - HEADER_BYTES, 0);
        file.read_exact(&mut self.body)?;
        Ok(Some(header))
    }

    fn give_up(
        &mut self,
        path: &Path,
        position: u64,
        error: io::Error,
    ) -> io::Result<(u64, Ending)> {
        let what = format!("no batch can be read from here on: {error}");
        self.report(Finding::damage(path, Some(position), what))?;
        Ok((position, Ending::Damaged))
    }

    /// Carries the log on up to `limit`, as a start would. True if it grew.
    fn replay(&mut self, entries: &[Placed], limit: i64) -> io::Result<bool> {
        let before = self.end.offset;
        let from = entries.partition_point(|it| it.entry.header.base_offset() < before);
        for placed in
            (entries[from..].iter()).take_while(|it| it.entry.header.base_offset() < limit)
        {
            if placed.cut_off_at.is_some() || !placed.entry.follows(self.end) {
                continue;
            }
            let (file, header, body) = (&*placed.file, &placed.entry.header, &placed.entry.body);
            let position = placed.position + ENTRY_HEADER_BYTES as u64;
            self.end = end_of(header);
            (self.visit)(match check_records(&mut self.decoder, header, body) {
                Ok(()) => Event::Batch(Batch {
                    file,
                    position,
                    header,
                    body,
                    is_journaled: true,
                }),
                Err(error) => Event::Finding(Finding::damage(file, Some(position), error)),
            })?;
        }
        Ok(self.end.offset > before)
    }

    /// Explains the entries past the log's end, which a start would drop.
    fn account_for(&mut self, entries: &Entries, is_here: bool) -> io::Result<()> {
        let end = self.end.offset;
        let newest = entries.whole.iter().map(|it| it.entry.generation).max();
        let dropped = Vec::from_iter(entries.whole.iter().filter(|it| {
            it.entry.header.base_offset() >= end && Some(it.entry.generation) == newest
        }));
        let records: i64 = dropped
            .iter()
            .map(|it| i64::from(it.entry.header.record_count()))
            .sum();
        let broken = entries.broken.iter().find(|it| it.base_offset == end);
        let cut_off = dropped
            .iter()
            .find_map(|it| Some((&it.file, it.cut_off_at?)));
        let cause = (broken.map(|it| (&it.file, it.position))).or(cut_off.filter(|_| is_here));
        let finding = match (dropped.first(), cause) {
            (None, None) => return Ok(()),
            (None, Some((file, position))) => {
                let what = format!(
                    "the batch at offset {end} is unfinished or damaged, and a start drops it"
                );
                Finding::warning(file, Some(position), what)
            }
            (Some(_), Some((file, position))) => {
                let what = format!(
                    "the entry cannot be read, so a start ends the log at offset {end}, and drops {records} later records"
                );
                Finding::damage(file, Some(position), what)
            }
            (Some(first), None) => {
                let what = format!(
                    "{records} records from offset {} on do not follow the log's end at {end}, and a start drops them",
                    first.entry.header.base_offset()
                );
                Finding::warning(&first.file, Some(first.position), what)
            }
        };
        self.report(finding)
    }
}

fn start_at(offset: i64) -> LogEnd {
    LogEnd {
        last_epoch: NO_EPOCH,
        offset,
    }
}

fn end_of(header: &BatchHeader) -> LogEnd {
    LogEnd {
        last_epoch: header.leader_epoch(),
        offset: header.last_offset().wrapping_add(1),
    }
}

fn check_records(
    decoder: &mut Decoder,
    header: &BatchHeader,
    body: &[u8],
) -> Result<(), BatchError> {
    if !header.crc_matches(body) {
        return Err(BatchError::Crc);
    }
    decoder
        .records(header, body)?
        .try_for_each(|it| it.map(drop))
}
