//! Puts a compacted segment in the place of those that it was made from.
//!
//! Its files are first synced under names that carry a random *token*. The checkpoint that lists the
//! segment and that token commits the swap. Only then are the files renamed and the old ones removed,
//! which a start finishes if it has to.

use std::io;
use std::path::Path;
use std::rc::Rc;

use crate::io::{DirEntry, Handle, Io, OpenMode};
use crate::log::Log;
use crate::log::segment::{FileKind, Segment};
use crate::log::upkeep::{Chore, ChoreError};

/// Tells a start that finds no checkpoint that gaps in the offsets are not damage.
pub const MARKER_FILE_NAME: &str = "compacted";
const STAGED_SUFFIX: &str = ".cleaned";

pub struct Swap {
    /// Never 0.
    pub token: u64,
    pub segment: Segment,
    /// Base offsets. The first is the new segment's too.
    pub replaced: Vec<i64>,
    /// What [`Log::rewrites`] gave while those were read.
    pub rewrites: u64,
}

pub fn staged_ending(token: u64) -> String {
    format!(".{token:016x}{STAGED_SUFFIX}")
}

pub fn staged_name(base_offset: i64, kind: FileKind, token: u64) -> String {
    kind.file_name(base_offset) + &staged_ending(token)
}

/// At a start, renames the files of the swap that has `token`, and removes those of any other.
/// True if `entries` are now out of date.
pub async fn finish_swap(
    io: &Io,
    dir: &Path,
    entries: &[DirEntry],
    token: u64,
) -> io::Result<bool> {
    let names = entries.iter().map(|entry| entry.name.as_str());
    let staged: Vec<_> = names.filter(|name| name.ends_with(STAGED_SUFFIX)).collect();
    if !staged.is_empty() {
        // The checkpoint may be only in the page cache.
        io.sync_dir(dir).await?;
    }
    for name in &staged {
        match name.strip_suffix(&staged_ending(token)) {
            Some(proper) => io.rename(&dir.join(name), &dir.join(proper)).await?,
            None => io.unlink(&dir.join(name)).await?,
        }
    }
    Ok(!staged.is_empty())
}

impl Log {
    /// False if it was not committed, or the log has failed since.
    pub(super) async fn swap_in(self: &Rc<Self>, swap: Swap) -> bool {
        let token = swap.token;
        self.cleaning.staged.replace(Some(Box::new(swap)));
        self.finish(Chore::Swap).await;
        self.cleaning.staged.take();
        self.state.borrow().swap_token == token
    }

    /// A chore, so that neither retention nor a truncation runs beside it.
    pub(in crate::log) async fn swap_staged(self: &Rc<Self>) -> Result<(), ChoreError> {
        let is_current = |swap: &Swap| {
            swap.rewrites == self.rewrites()
                && swap.segment.base_offset >= self.first_offset()
                && self.may_compact()
        };
        let Some(swap) = self.cleaning.staged.take().filter(|swap| is_current(swap)) else {
            return Ok(());
        };
        let (io, dir) = (self.io(), &self.spec.dir);
        if self.state.borrow().swap_token == 0 {
            io.open(&dir.join(MARKER_FILE_NAME), OpenMode::Create)
                .await?;
        }
        // While it is open, the rename that readers wait for does not have to free its blocks.
        let old = self.file(swap.segment.base_offset, FileKind::Log, OpenMode::Existing);
        let _old = old.await?;
        let dir = io.open(dir, OpenMode::Directory).await?;
        self.sync_file(dir.clone()).await?;
        self.checkpoint_with(Some(&swap)).await?;
        self.complete(*swap, dir).await.map_err(ChoreError::Fault)
    }

    async fn complete(&self, swap: Swap, dir: Handle) -> io::Result<()> {
        self.io().sync(dir).await?;
        let (base_offset, token) = (swap.segment.base_offset, swap.token);
        let indexes = swap.segment.index_kinds();
        let has_aborts = swap.segment.aborts.is_some();
        self.state_of(|state| {
            let index = state.segment_index(base_offset);
            state.segments.drain(index + 1..index + swap.replaced.len());
            state.segments[index] = swap.segment;
            state.swap_token = token;
        });
        // Reads that are under way start again. Responses go on from the old files, which they hold.
        self.rewrites.update(|rewrites| rewrites + 1);
        self.close_files(base_offset);
        self.cleaning.renaming.set(Some(base_offset));
        let renamed = async {
            if !has_aborts {
                self.io()
                    .unlink(&self.path(base_offset, FileKind::AbortIndex))
                    .await?;
            }
            for kind in indexes.chain([FileKind::Log]) {
                let staged = self.spec.dir.join(staged_name(base_offset, kind, token));
                (self.io().rename(&staged, &self.path(base_offset, kind))).await?;
            }
            io::Result::Ok(())
        };
        let renamed = renamed.await.inspect_err(|error| self.fail(error));
        self.cleaning.renaming.set(None);
        self.changed.notify();
        renamed?;
        for &base_offset in &swap.replaced[1..] {
            self.remove_files(base_offset).await?;
        }
        Ok(())
    }
}
