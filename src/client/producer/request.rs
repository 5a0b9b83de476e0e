//! A Produce request in pieces, so that its batches go to the socket without being copied.

use bytes::{BufMut, Bytes, BytesMut};

use crate::protocol::Writer;
use crate::records::ValidBatch;

const FLEXIBLE_FROM: i16 = 9;
const ALL_REPLICAS: i16 = -1;

/// For versions that name topics. Each batch comes with its partition's index.
pub fn encode(
    version: i16,
    timeout_ms: i32,
    topic: &str,
    batches: &[(usize, ValidBatch)],
) -> Vec<Bytes> {
    let mut out = Writer {
        bytes: &mut BytesMut::new(),
        flexible: version >= FLEXIBLE_FROM,
    };
    let mut pieces = Vec::new();
    out.nullable_string(None); // The transactional id.
    out.bytes.put_i16(ALL_REPLICAS);
    out.bytes.put_i32(timeout_ms);
    out.count(Some(1));
    out.nullable_string(Some(topic));
    out.count(Some(batches.len()));
    for (index, batch) in batches {
        out.bytes.put_i32(*index as i32);
        out.count(Some(batch.header().size()));
        out.bytes.put_slice(batch.header().as_bytes());
        pieces.extend([out.bytes.split().freeze(), batch.body().clone()]);
        out.no_tagged_fields();
    }
    out.no_tagged_fields();
    out.no_tagged_fields();
    pieces.push(out.bytes.split().freeze());
    pieces
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ProduceRequest;
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::protocol::{Encodable, Message};

    use super::*;
    use crate::client::batches::NAMED_VERSION_MAX;
    use crate::client::topic_name;
    use crate::records::{BatchBuilder, Compression};

    #[test]
    fn every_version_agrees_with_the_generated_codec() {
        let mut builder = BatchBuilder::new(Compression::None);
        let batches = [0, 300].map(|index| {
            builder.push(0, None, Some(&vec![7; index]), &[]);
            (index, builder.finish())
        });
        let partitions = batches.iter().map(|(index, batch)| {
            let partition = PartitionProduceData::default().with_index(*index as i32);
            partition.with_records(Some(batch.to_bytes()))
        });
        let topic = TopicProduceData::default()
            .with_name(topic_name("orders"))
            .with_partition_data(partitions.collect());
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(500)
            .with_topic_data(vec![topic]);
        for version in ProduceRequest::VERSIONS.min..=NAMED_VERSION_MAX {
            let mut expected = Vec::new();
            request.encode(&mut expected, version).unwrap();
            assert_eq!(encode(version, 500, "orders", &batches).concat(), expected);
        }
    }
}
