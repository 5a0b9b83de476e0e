//! Reads the image out of a store.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::{TryFutureExt, try_join, try_join5};

use super::{
    ACLS, AclChunks, BROKER_RECORDS, CLIENT_SETTINGS, LedgerError, PARTITIONS,
    PARTITIONS_PER_CHUNK, PRODUCER_IDS, SETTINGS, SettingsNode, TOPICS, TopicNode, chunk_path,
    damaged, decode,
};
use crate::controller::{Image, Record};
use crate::metadata::{Acl, PartitionState, Topic};
use crate::store::{Node, Store, StoreError, Version};

/// By whole path.
type Nodes = BTreeMap<String, Node>;

pub(super) struct Stored {
    pub image: Image,
    pub versions: BTreeMap<String, Version>,
    /// Chunks that belong to no topic.
    pub orphans: Vec<String>,
    pub acls: AclChunks,
}

/// While a controller writes, each topic and partition is as it was at some moment of the call.
pub async fn read_image(store: &dyn Store) -> Result<Image, LedgerError> {
    Ok(read(store).await?.image)
}

pub(super) async fn read(store: &dyn Store) -> Result<Stored, LedgerError> {
    let [topics, mut chunks, brokers, settings, acls, producer_ids] = read_nodes(store).await?;
    let all = [&topics, &chunks, &brokers, &settings, &acls, &producer_ids].into_iter();
    let versions = all
        .flatten()
        .map(|(path, node)| (path.clone(), node.version));
    let versions = versions.collect();

    let mut image = Image::default();
    for (path, node) in &producer_ids {
        let next = decode(path, node)?;
        image.apply(&Record::ProducerIds { next });
    }
    for (path, node) in &brokers {
        image.apply(&Record::Broker(decode(path, node)?));
    }
    for (path, node) in &settings {
        if path.starts_with(CLIENT_SETTINGS) {
            image.apply(&decode(path, node)?);
            continue;
        }
        let SettingsNode { scope, overrides } = decode(path, node)?;
        image.apply(&Record::Settings(scope, overrides));
    }
    let mut acl_chunks = AclChunks::default();
    for (path, node) in &acls {
        let number = path[ACLS.len() + 1..].parse();
        let number = number.map_err(|error| damaged(path, error))?;
        for acl in decode::<Vec<Arc<Acl>>>(path, node)? {
            acl_chunks.restore(number, &acl);
            image.apply(&Record::Acl(acl));
        }
    }
    for (path, node) in &topics {
        let record = match decode_topic(path, node, &mut chunks) {
            // Its chunks may have gone since it was read.
            Err(error) => match store.get(path).await? {
                Some(now) if now == *node => return Err(error),
                Some(now) => decode_topic(path, &now, &mut chunks)?,
                None => continue,
            },
            Ok(record) => record,
        };
        image.apply(&record);
    }
    Ok(Stored {
        image,
        versions,
        orphans: chunks.into_keys().collect(),
        acls: acl_chunks,
    })
}

/// Every node that holds records: topics, chunks, brokers, settings, ACLs and producer ids.
pub(super) async fn read_nodes(store: &dyn Store) -> Result<[Nodes; 6], StoreError> {
    // Chunks are written before their topic, so they are read after it.
    let (parent, topics, brokers, (settings, acls), producer_ids) = try_join5(
        store.get(TOPICS),
        nodes_under(store, TOPICS),
        nodes_under(store, BROKER_RECORDS),
        try_join(nodes_under(store, SETTINGS), nodes_under(store, ACLS)),
        (store.get(PRODUCER_IDS)).map_ok(|node| node.map(|node| (PRODUCER_IDS.to_owned(), node))),
    )
    .await?;
    // A store that has been wiped must not read as a cluster without topics.
    parent.ok_or_else(|| StoreError::NoNode(TOPICS.into()))?;
    let chunks = nodes_under(store, PARTITIONS).await?;
    Ok([
        topics,
        chunks,
        brokers,
        settings,
        acls,
        Nodes::from_iter(producer_ids),
    ])
}

async fn nodes_under(store: &dyn Store, parent: &str) -> Result<Nodes, StoreError> {
    let children = store.children(parent).await?.into_iter();
    Ok((children.map(|(name, node)| (format!("{parent}/{name}"), node))).collect())
}

/// Takes the topic's chunks out of `chunks`.
fn decode_topic(path: &str, node: &Node, chunks: &mut Nodes) -> Result<Record, LedgerError> {
    let id = path[TOPICS.len() + 1..]
        .parse()
        .map_err(|error| damaged(path, error))?;
    let (name, count, overrides) = match decode(path, node)? {
        TopicNode::Deleted(deletion) => return Ok(Record::TopicDeleted(id, deletion)),
        TopicNode::Live {
            name,
            partitions,
            overrides,
        } => (name, partitions, overrides),
    };
    let mut partitions: Vec<PartitionState> = Vec::new();
    for chunk in 0..count.div_ceil(PARTITIONS_PER_CHUNK) {
        let path = chunk_path(id, chunk);
        let node = chunks
            .remove(&path)
            .ok_or_else(|| damaged(&path, "it is missing"))?;
        let states: Vec<PartitionState> = decode(&path, &node)?;
        let due = PARTITIONS_PER_CHUNK.min(count - partitions.len());
        if states.len() < due {
            let reason = format!("it holds {} of {due} partitions", states.len());
            return Err(damaged(&path, reason));
        }
        partitions.extend(states.into_iter().take(due));
    }
    Ok(Record::Topic(Arc::new(Topic {
        name,
        id,
        partitions,
        overrides,
    })))
}
