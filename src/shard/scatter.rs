//! Splits a request's work by owning shard, so that it costs one call for each owner and not one
//! for each partition.

use std::rc::Rc;

use super::Shard;
use crate::io::{Mesh, ShardId};

/// Items keep their order within each owner's share.
pub struct ByOwner<T> {
    /// Sorted by owner.
    shares: Vec<(ShardId, Vec<T>)>,
    share_capacity: usize,
}

impl<T: Send + 'static> ByOwner<T> {
    /// For about `count` items.
    pub fn new(mesh: &Mesh, count: usize) -> ByOwner<T> {
        ByOwner {
            shares: Vec::new(),
            share_capacity: count.div_ceil(mesh.shard_count()),
        }
    }

    pub fn push(&mut self, owner: ShardId, item: T) {
        let place = self
            .shares
            .binary_search_by_key(&owner, |(owner, _)| *owner)
            .unwrap_or_else(|place| {
                self.shares
                    .insert(place, (owner, Vec::with_capacity(self.share_capacity)));
                place
            });
        self.shares[place].1.push(item);
    }

    /// Starts `task` on every owner with its share, as [`Mesh::call`] does, and joins the results.
    pub fn call<F, Task, R>(
        self,
        mesh: &Mesh,
        task: F,
    ) -> impl Future<Output = Vec<R>> + use<T, F, Task, R>
    where
        F: FnOnce(Rc<Shard>, Vec<T>) -> Task + Copy + Send + 'static,
        Task: Future<Output = Vec<R>> + 'static,
        R: Send + 'static,
    {
        let start = |(owner, share)| mesh.call(owner, move |shard| task(shard, share));
        let calls: Vec<_> = self.shares.into_iter().map(start).collect();
        async move {
            let mut calls = calls.into_iter();
            let mut results = match calls.next() {
                Some(first) => first.await,
                None => Vec::new(),
            };
            for call in calls {
                results.append(&mut call.await);
            }
            results
        }
    }

    /// Runs `action` on every owner with its share, and expects no answer.
    pub fn tell(self, mesh: &Mesh, action: impl FnOnce(Rc<Shard>, Vec<T>) + Copy + Send + 'static) {
        for (owner, share) in self.shares {
            mesh.tell(owner, move |shard| action(shard, share));
        }
    }
}
