//! Writes `throttle_time_ms` into a response that is already encoded, so that no handler has to.

use std::time::Duration;

use kafka_protocol::messages::ApiKey;

use super::{RequestHeader, ResponseFrames};

/// How far into `body` the field lies, if the response has it.
fn offset(request: &RequestHeader, body: &[u8]) -> Option<usize> {
    use ApiKey::*;
    let first_version = match request.key {
        SaslHandshake | SaslAuthenticate | WriteTxnMarkers => return None,
        Metadata | OffsetCommit | OffsetFetch => 3,
        JoinGroup | ListOffsets => 2,
        ApiVersions | FindCoordinator | Heartbeat | LeaveGroup | SyncGroup | DescribeGroups
        | ListGroups => 1,
        _ => 0,
    };
    // An error code has 2 bytes. There are fewer than 127 APIs, so their count needs one.
    (request.version >= first_version).then(|| match request.key {
        OffsetDelete => 2,
        ApiVersions if request.version < 3 => body.len() - 4,
        ApiVersions => 2 + 1 + 7 * (usize::from(body[2]) - 1),
        _ => 0,
    })
}

impl RequestHeader {
    /// Whether the client goes on at once unless its response is held back.
    pub fn ignores_throttle_time(&self) -> bool {
        match self.key {
            ApiKey::Produce => self.version < 6,
            ApiKey::Fetch => self.version < 8,
            _ => false,
        }
    }
}

impl ResponseFrames {
    /// Changes the response that was added last, unless it has been taken.
    pub fn set_throttle_time(&mut self, request: &RequestHeader, time: Duration) {
        let ms = i32::try_from(time.as_micros().div_ceil(1000)).unwrap_or(i32::MAX);
        if let Some(body) = self.marked_text()
            && let Some(at) = offset(request, body)
        {
            body[at..at + 4].copy_from_slice(&ms.to_be_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::*;
    use kafka_protocol::protocol::{Encodable, Request};

    use super::{Duration, RequestHeader, ResponseFrames};

    fn check<R: Request<Response: Encodable>>(response: impl Fn(i32) -> R::Response) {
        for version in R::VERSIONS.min..=R::VERSIONS.max {
            let header = RequestHeader {
                key: ApiKey::try_from(R::KEY).unwrap(),
                version,
                correlation_id: 5,
            };
            let (mut ours, mut theirs) = (ResponseFrames::default(), ResponseFrames::default());
            for (frames, time) in [(&mut ours, 0), (&mut theirs, 1234)] {
                frames.push(&header, &response(0)).unwrap();
                frames.push(&header, &response(time)).unwrap();
            }
            ours.set_throttle_time(&header, Duration::from_micros(1_233_001));
            assert_eq!(ours.take_bytes(), theirs.take_bytes(), "{header:?}");
        }
    }

    macro_rules! check_all {
        ($($request:ty)*) => {$(
            check::<$request>(|ms| {
                <$request as Request>::Response::default().with_throttle_time_ms(ms)
            });
        )*};
    }

    #[test]
    fn the_time_lands_where_the_generated_encoder_puts_it() {
        check_all! {
            FetchRequest ListOffsetsRequest MetadataRequest OffsetCommitRequest OffsetFetchRequest
            FindCoordinatorRequest JoinGroupRequest HeartbeatRequest LeaveGroupRequest
            SyncGroupRequest DescribeGroupsRequest ListGroupsRequest ApiVersionsRequest
            CreateTopicsRequest DeleteTopicsRequest DeleteRecordsRequest InitProducerIdRequest
            OffsetForLeaderEpochRequest AddPartitionsToTxnRequest AddOffsetsToTxnRequest
            EndTxnRequest TxnOffsetCommitRequest DescribeAclsRequest CreateAclsRequest
            DeleteAclsRequest DescribeConfigsRequest AlterConfigsRequest DescribeLogDirsRequest
            CreatePartitionsRequest DeleteGroupsRequest ElectLeadersRequest
            IncrementalAlterConfigsRequest AlterPartitionReassignmentsRequest
            ListPartitionReassignmentsRequest OffsetDeleteRequest DescribeClientQuotasRequest
            AlterClientQuotasRequest DescribeUserScramCredentialsRequest
            AlterUserScramCredentialsRequest DescribeClusterRequest DescribeProducersRequest
            DescribeTransactionsRequest ListTransactionsRequest ConsumerGroupHeartbeatRequest
            ConsumerGroupDescribeRequest ListConfigResourcesRequest DescribeTopicPartitionsRequest
        }
        check::<ApiVersionsRequest>(|ms| {
            let response = ApiVersionsResponse::default().with_throttle_time_ms(ms);
            response.with_api_keys(vec![Default::default(); 100])
        });
        check::<SaslHandshakeRequest>(|_| Default::default());
        check::<SaslAuthenticateRequest>(|_| Default::default());
        check::<WriteTxnMarkersRequest>(|_| Default::default());
    }
}
