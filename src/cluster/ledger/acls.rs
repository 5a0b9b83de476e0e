//! Packs the ACLs into nodes. An ACL stays in the node that it was first put in, so a reader that
//! passes while a controller writes never misses one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{ACLS, encode};
use crate::metadata::Acl;

/// A node takes no more ACLs once it has this much. One change rewrites its node.
const CHUNK_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct AclChunks {
    chunks: BTreeMap<usize, Chunk>,
    places: BTreeMap<Arc<Acl>, usize>,
    /// The chunks that have room.
    open: BTreeSet<usize>,
    changed: BTreeSet<usize>,
}

#[derive(Default)]
struct Chunk {
    acls: BTreeSet<Arc<Acl>>,
    bytes: usize,
}

impl AclChunks {
    /// For what a node already holds.
    pub fn restore(&mut self, number: usize, acl: &Arc<Acl>) {
        let chunk = self.chunks.entry(number).or_default();
        chunk.acls.insert(acl.clone());
        chunk.bytes += encode(acl).len();
        self.places.insert(acl.clone(), number);
        match chunk.bytes < CHUNK_BYTES {
            true => self.open.insert(number),
            false => self.open.remove(&number),
        };
    }

    pub fn add(&mut self, acl: &Arc<Acl>) {
        let next = || self.chunks.last_key_value().map_or(0, |(last, _)| last + 1);
        let number = self.open.first().copied().unwrap_or_else(next);
        self.restore(number, acl);
        self.changed.insert(number);
    }

    pub fn remove(&mut self, acl: &Arc<Acl>) {
        let Some(number) = self.places.remove(acl) else {
            return;
        };
        let chunk = self.chunks.entry(number).or_default();
        chunk.acls.remove(acl);
        chunk.bytes -= encode(acl).len();
        if chunk.bytes < CHUNK_BYTES {
            self.open.insert(number);
        }
        self.changed.insert(number);
    }

    /// The path of each node that has changed, and its data unless it is now empty.
    pub fn take_changed(&mut self) -> Vec<(String, Option<Vec<u8>>)> {
        let node = |number: usize| {
            let acls = Some(&self.chunks[&number].acls).filter(|acls| !acls.is_empty());
            (format!("{ACLS}/{number}"), acls.map(encode))
        };
        let changed = std::mem::take(&mut self.changed);
        changed.into_iter().map(node).collect()
    }
}
