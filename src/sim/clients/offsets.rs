//! A client that commits offsets and reads them back. Each commit is of a group of its own, so that
//! a late copy of one cannot replace another.

use std::rc::Rc;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest, OffsetFetchResponse,
};

use super::{Clients, Connection};
use crate::client::topic_name;
use crate::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::sim::check::Invariant;
use crate::sim::machine::Host;

/// It has no records and is never deleted, which would take its offsets along.
pub const TOPIC: &str = "marks";

fn group(number: i64) -> GroupId {
    GroupId(format!("g{number}").into())
}

pub fn fetch_offset(group: GroupId) -> OffsetFetchRequest {
    let topic = OffsetFetchRequestTopic::default()
        .with_name(topic_name(TOPIC))
        .with_partition_indexes(vec![0]);
    OffsetFetchRequest::default()
        .with_group_id(group)
        .with_topics(Some(vec![topic]))
}

pub fn offset_in(clients: &Clients, answer: &OffsetFetchResponse) -> Option<i64> {
    clients.check("OffsetFetch", answer.error_code, &[])?;
    let partition = &answer.topics[0].partitions[0];
    clients.check("OffsetFetch", partition.error_code, &[])?;
    Some(partition.committed_offset)
}

impl Clients {
    /// Group N commits offset N.
    pub(super) async fn commit_offsets(self: Rc<Self>) {
        self.clone().create(TOPIC.to_owned()).await;
        let (mut kept, mut committed, mut failures) = (None, 0, 0);
        loop {
            let is_last = self.is_winding_down.get();
            if self.round(&mut kept, committed, is_last).await.is_none() {
                self.back_off(&mut failures).await;
            } else if is_last {
                return;
            } else {
                (committed, failures) = (committed + 1, 0);
                self.pause().await;
            }
        }
    }

    pub fn is_left_alone(topic: &str) -> bool {
        [TOPIC, OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&topic)
    }

    async fn round(&self, kept: &mut Option<Connection>, next: i64, is_last: bool) -> Option<()> {
        let host = match kept {
            Some(kept) => kept.host,
            None => {
                let request = FindCoordinatorRequest::default().with_key(group(next).0);
                let answer = self.ask_any(3, &request).await?;
                self.check("FindCoordinator", answer.error_code, &[])?;
                answer.node_id.0 as Host
            }
        };
        let first = if is_last { 0 } else { 0.max(next - 1) };
        for number in first..next {
            let talk = async |to: &mut Connection| self.read_back(to, number).await;
            (self.with_connection(kept, host, self.load.request_timeout, talk)).await?;
        }
        let talk = async |to: &mut Connection| self.commit(to, next).await;
        (self.with_connection(kept, host, self.load.request_timeout, talk)).await
    }

    async fn commit(&self, connection: &mut Connection, number: i64) -> Option<()> {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(number);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic_name(TOPIC))
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default()
            .with_group_id(group(number))
            .with_generation_id_or_member_epoch(-1)
            .with_topics(vec![topic]);
        let answer = connection.call(8, &request).await?;
        let code = answer.topics[0].partitions[0].error_code;
        self.check("OffsetCommit", code, &[])
    }

    async fn read_back(&self, connection: &mut Connection, number: i64) -> Option<()> {
        let history = self.offsets_history.borrow().clone()?;
        let must_know = history.is_up_to_date(connection.host);
        let answer = connection.call(7, &fetch_offset(group(number))).await?;
        let (offset, host) = (offset_in(self, &answer)?, connection.host);
        if offset != number && must_know {
            let detail = format!("gives {offset} for group {number} on broker {host}");
            history.fail(Invariant::OffsetsStand, detail);
        }
        (offset == number).then_some(())
    }
}
