//! A shard's open segment files, within its share of the process's descriptors.

use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::segment::FileKind;
use crate::io::{Descriptor, Handle};
use crate::metadata::PartitionId;

/// A partition, a segment's base offset, and which of its files.
pub type FileKey = (PartitionId, i64, FileKind);

pub struct OpenFiles {
    cache: LruCache<FileKey, Handle, FxBuildHasher>,
    /// Files that left the cache while a response still had to be sent from them.
    lingering: Vec<Weak<dyn Descriptor>>,
    lingering_max: usize,
}

impl OpenFiles {
    pub fn new(files_max: usize) -> OpenFiles {
        let lingering_max = files_max / 16 + 1;
        let mut cache = LruCache::unbounded_with_hasher(FxBuildHasher);
        cache.resize(
            NonZeroUsize::new(files_max.saturating_sub(lingering_max)).unwrap_or(NonZeroUsize::MIN),
        );
        OpenFiles {
            cache,
            lingering: Vec::new(),
            lingering_max,
        }
    }

    pub fn get(&mut self, key: &FileKey) -> Option<Handle> {
        self.cache.get(key).cloned()
    }

    pub fn insert(&mut self, key: FileKey, file: Handle) {
        let displaced = self.cache.push(key, file);
        self.let_go(displaced.map(|(_, file)| file));
    }

    pub fn remove(&mut self, key: &FileKey) {
        let removed = self.cache.pop(key);
        self.let_go(removed);
    }

    /// Whether responses hold so many files open that no more may.
    pub fn is_exhausted(&mut self) -> bool {
        if self.lingering.len() >= self.lingering_max {
            self.lingering.retain(|file| file.strong_count() > 0);
        }
        self.lingering.len() >= self.lingering_max
    }

    fn let_go(&mut self, file: Option<Handle>) {
        if let Some(file) = file.filter(|file| Arc::strong_count(file) > 1) {
            self.is_exhausted();
            self.lingering.push(Arc::downgrade(&file));
        }
    }
}
