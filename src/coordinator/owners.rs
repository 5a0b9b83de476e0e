//! Runs a piece of work for each of several partitions, on the shards that own them.

use std::rc::Rc;

use futures::future::join_all;
use kafka_protocol::ResponseError;

use crate::metadata::PartitionId;
use crate::shard::{ByOwner, Shard};

/// The results are in the order of `items`. Each piece starts before any later call to its owner.
pub async fn on_owners<T, R, Task>(
    shard: &Shard,
    items: Vec<(PartitionId, T)>,
    work: impl Fn(&Rc<Shard>, PartitionId, T) -> Task + Copy + Send + 'static,
) -> Vec<Result<R, ResponseError>>
where
    T: Send + 'static,
    R: Send + 'static,
    Task: Future<Output = Result<R, ResponseError>> + 'static,
{
    let mut results = Vec::with_capacity(items.len());
    let mut shares = ByOwner::new(&shard.mesh, items.len());
    for (place, (id, item)) in items.into_iter().enumerate() {
        results.push(Err(ResponseError::NotLeaderOrFollower));
        if let Some(owner) = (shard.route_table().by_id(id.topic)).and_then(|it| it.owner(id.index))
        {
            shares.push(owner, (place, id, item));
        }
    }
    let done = shares.call(&shard.mesh, move |owner, share| {
        join_all(share.into_iter().map(|(place, id, item)| {
            let task = work(&owner, id, item);
            async move { (place, task.await) }
        }))
    });
    for (place, result) in done.await {
        results[place] = result;
    }
    results
}
