use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::pipe::Pipe;
use super::{MESSAGE_BYTES_MAX, Wire};
use crate::metadata::{PartitionId, TopicId};

type Sample = (Vec<Result<PartitionId, ResponseError>>, Option<StrBytes>);

#[test]
fn a_message_is_read_whole_or_not_at_all() {
    let (topic, index) = (TopicId::generate(|| 7), 3);
    let results = vec![
        Ok(PartitionId { topic, index }),
        Err(ResponseError::ProducerFenced),
    ];
    let sample: Sample = (results, Some("orders".into()));
    let mut bytes = BytesMut::new();
    sample.put(&mut bytes);
    let bytes = bytes.freeze();
    assert_eq!(Sample::take_from(&mut bytes.clone()), Ok(sample));
    for length in 0..bytes.len() {
        assert!(Sample::take_from(&mut bytes.slice(..length)).is_err());
    }
}

#[test]
fn a_message_that_is_too_large_leaves_nothing_to_send() {
    let pipe = Pipe::default();
    assert!(!pipe.push(1, &Bytes::from(vec![0; MESSAGE_BYTES_MAX])));
    assert!(!pipe.is_full());
    assert!(pipe.push(2, &Bytes::from(vec![0; MESSAGE_BYTES_MAX - 4])));
    assert!(pipe.is_full());
}
