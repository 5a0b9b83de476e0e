//! A consumer of one partition, which reads from the leader or from any follower.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, OffsetOutOfRange};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, FetchRequest, ListOffsetsRequest};

use super::{Clients, Connection, Route};
use crate::client::topic_name;
use crate::records::batches;
use crate::sim::check::{History, Invariant};

const FETCH_WAIT: Duration = Duration::from_millis(500);
const LATEST: i64 = -1;

impl Clients {
    pub(super) async fn consume(
        self: Rc<Self>,
        history: Rc<History>,
        position: Rc<Cell<i64>>,
        is_read_committed: bool,
    ) {
        let isolation = i8::from(is_read_committed);
        let (mut kept, mut failures) = (None, 0);
        while !history.is_over() {
            if self
                .poll(&mut kept, &history, &position, isolation)
                .await
                .is_some()
            {
                failures = 0;
                self.pause().await;
            } else {
                self.back_off(&mut failures).await;
            }
        }
    }

    async fn poll(
        &self,
        kept: &mut Option<Connection>,
        history: &History,
        position: &Cell<i64>,
        isolation: i8,
    ) -> Option<()> {
        let route = self.route(history.id)?;
        let is_new = kept.is_none();
        let host = match kept {
            Some(kept) => kept.host,
            None if self.world.chance(700) => route.leader,
            None => self.world.pick(&route.replicas)?,
        };
        let talk = async |connection: &mut Connection| {
            if host == route.leader && is_new {
                self.check_end(connection, history, &route, position.get(), isolation)
                    .await?;
            }
            self.fetch(connection, history, &route, position, isolation)
                .await
        };
        let timeout = FETCH_WAIT + self.load.request_timeout;
        self.with_connection(kept, host, timeout, talk).await
    }

    /// `None` if nothing came, since another broker may have more.
    async fn fetch(
        &self,
        connection: &mut Connection,
        history: &History,
        route: &Route,
        position: &Cell<i64>,
        isolation: i8,
    ) -> Option<()> {
        let from = position.get();
        let partition = FetchPartition::default()
            .with_partition(history.id.index)
            .with_current_leader_epoch(route.leader_epoch)
            .with_fetch_offset(from)
            .with_partition_max_bytes(self.world.pick(&[1000, 1 << 20, 1 << 20])?);
        let topic = FetchTopic::default()
            .with_topic_id(history.id.topic.0)
            .with_partitions(vec![partition]);
        let request = FetchRequest::default()
            .with_max_wait_ms(FETCH_WAIT.as_millis() as i32)
            .with_min_bytes(1)
            .with_isolation_level(isolation)
            .with_topics(vec![topic]);
        let response = connection.call(16, &request).await?;
        let answer = response.responses.first()?.partitions.first()?;
        if ResponseError::try_from_code(answer.error_code) == Some(OffsetOutOfRange) {
            if from < history.start_offset() {
                position.set(history.start_offset());
            } else if connection.host == route.leader {
                let detail = format!("calls {from} out of range on {}", connection.host);
                history.fail(Invariant::OffsetsStand, detail);
            }
        }
        self.check("Fetch", answer.error_code, &[OffsetOutOfRange])?;
        if answer.high_watermark > history.end_offset() {
            let detail = format!("reports a high watermark of {}", answer.high_watermark);
            history.fail(Invariant::ReadsAreCommitted, detail);
        }
        if isolation == 1 {
            let aborted = answer.aborted_transactions.iter().flatten();
            let aborted = Vec::from_iter(aborted.map(|it| (it.producer_id.0, it.first_offset)));
            history.on_read_committed(answer.records.as_ref()?, &aborted, connection.host);
        }
        for (header, body) in batches(answer.records.as_ref()?).map_while(Result::ok) {
            history.on_consumed(&header, body, position.get());
            position.set(header.last_offset() + 1);
        }
        (position.get() > from).then_some(())
    }

    /// The leader must not report an end below what has been read in its epoch or an earlier one.
    async fn check_end(
        &self,
        connection: &mut Connection,
        history: &History,
        route: &Route,
        read: i64,
        isolation: i8,
    ) -> Option<()> {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(history.id.index)
            .with_current_leader_epoch(route.leader_epoch)
            .with_timestamp(LATEST);
        let topic = ListOffsetsTopic::default()
            .with_name(topic_name(&history.topic))
            .with_partitions(vec![partition]);
        let request = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_isolation_level(isolation)
            .with_topics(vec![topic]);
        let response = connection.call(7, &request).await?;
        let answer = &response.topics[0].partitions[0];
        self.check("ListOffsets", answer.error_code, &[])?;
        // It asks by name, so a broker that is behind may answer for a deleted namesake.
        let is_sure = self.deletions.borrow().is_empty();
        // Retention may have moved another replica's last stable offset into an open transaction.
        let read = if isolation == 1 && history.start_offset() > 0 {
            0
        } else {
            read
        };
        if is_sure && !(read..=history.end_offset()).contains(&answer.offset) {
            let detail = format!("is said to end at {}, once read to {read}", answer.offset);
            history.fail(Invariant::OffsetsStand, detail);
        }
        Some(())
    }
}
