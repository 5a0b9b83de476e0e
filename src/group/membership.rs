//! Who is in one group: takes each request to the protocol that the group has, and changes that
//! protocol when a member of the other kind arrives, or the last one goes.

use std::collections::BTreeSet;
use std::mem::take;
use std::rc::Rc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{HeartbeatRequest, LeaveGroupRequest, SyncGroupRequest};
use kafka_protocol::protocol::StrBytes;

use super::backlog::Backlog;
use super::classic::Classic;
use super::consumer::{Consumer, Denial, Records};
use super::record::GroupMetadata;
use super::step::Step;
use super::{Commit, ConsumerHeartbeat, Fetch, Join, Reply, Ticket};
use crate::metadata::PartitionId;

#[derive(Default)]
pub struct Membership {
    /// Empty while there is a consumer group.
    pub classic: Classic,
    pub consumer: Option<Box<Consumer>>,
    pub backlog: Backlog,
}

/// Who needs a group's offsets.
pub enum Usage {
    None {
        /// When the last member left.
        since_ms: i64,
    },
    Consumers {
        /// `None` while any topic could be among them.
        topics: Option<BTreeSet<StrBytes>>,
        is_rebalancing: bool,
    },
    /// Members whose metadata means nothing to the broker.
    Opaque,
}

impl Membership {
    /// An upgrade removes the classic record in the write that adds the others, so where the log
    /// has both, the rest is left over from before a downgrade.
    pub fn restore(
        &mut self,
        step: &mut Step<'_>,
        classic: Option<&Rc<GroupMetadata>>,
        records: Records,
    ) {
        if let Some(metadata) = classic {
            self.classic.restore(step, metadata);
            self.backlog.add(records.into_keys());
        } else if !records.is_empty() {
            self.consumer = Some(Consumer::restore(step, records).into());
        }
    }

    pub fn on_consumer_heartbeat(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        beat: &ConsumerHeartbeat,
    ) {
        match self.consumer_heartbeat(step, beat) {
            Ok(reply) => self.backlog.reply(ticket, reply),
            Err(denial) => step.reply(ticket, denial.into_reply()),
        }
    }

    fn consumer_heartbeat(
        &mut self,
        step: &mut Step<'_>,
        beat: &ConsumerHeartbeat,
    ) -> Result<Reply, Denial> {
        match &mut self.consumer {
            Some(consumer) if beat.leaves() => {
                let before = consumer.len();
                let reply = consumer.on_leaving_heartbeat(beat)?;
                self.after_leaving(step, before);
                Ok(reply)
            }
            Some(consumer) => {
                let admission = consumer.admit_heartbeat(step, beat)?;
                Ok(consumer.on_heartbeat(step, beat, admission))
            }
            None if beat.joins() => {
                let consumer = Consumer::upgrade(step, &self.classic)?;
                let mut admission = consumer.admit_heartbeat(step, beat)?;
                admission.is_upgrade = !self.classic.is_empty();
                take(&mut self.classic).dissolve(step);
                self.backlog.replace_classic();
                let consumer = self.consumer.insert(consumer.into());
                Ok(consumer.on_heartbeat(step, beat, admission))
            }
            None => Err(ResponseError::GroupIdNotFound.into()),
        }
    }

    pub fn on_join(&mut self, step: &mut Step<'_>, ticket: Ticket, join: &Join) {
        let Some(consumer) = self.consumer.as_mut().filter(|it| !it.is_empty()) else {
            self.classic.on_join(step, ticket, join);
            if !self.classic.is_vacant()
                && let Some(consumer) = &self.consumer
            {
                self.classic.succeed_empty(step, consumer.emptied_ms());
                self.drop_consumer();
            }
            return;
        };
        match consumer.on_classic_join(step, join) {
            Ok(mut response) => {
                // A static member can take the place of the last one of the consumer protocol.
                let is_settled = consumer.is_stable();
                if response.error_code == 0 && self.downgrade(step, is_settled) {
                    response.generation_id = self.classic.generation();
                    response.protocol_name = self.classic.protocol().cloned();
                }
                self.backlog.reply(ticket, Reply::Join(response));
            }
            Err(error) => step.reply(ticket, Reply::join_error(StrBytes::new(), error)),
        }
    }

    pub fn on_sync(&mut self, step: &mut Step<'_>, ticket: Ticket, request: &SyncGroupRequest) {
        let Some(consumer) = &mut self.consumer else {
            return self.classic.on_sync(step, ticket, request);
        };
        match consumer.on_classic_sync(step, request) {
            Ok(response) => self.backlog.reply(ticket, Reply::Sync(response)),
            Err(error) => step.reply(ticket, Reply::sync_error(error)),
        }
    }

    pub fn on_heartbeat(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        request: &HeartbeatRequest,
    ) {
        let outcome = match &mut self.consumer {
            Some(consumer) => consumer.on_classic_heartbeat(step, request),
            None => self.classic.on_heartbeat(step, request),
        };
        step.reply(ticket, Reply::heartbeat(outcome));
    }

    pub fn on_leave(&mut self, step: &mut Step<'_>, ticket: Ticket, request: &LeaveGroupRequest) {
        let Some(consumer) = &mut self.consumer else {
            return self.classic.on_leave(step, ticket, request);
        };
        let before = consumer.len();
        let response = consumer.on_leave(request);
        self.after_leaving(step, before);
        self.backlog.reply(ticket, Reply::Leave(response));
    }

    /// Whether the sender may commit offsets for these partitions.
    pub fn on_commit(
        &mut self,
        step: &Step<'_>,
        commit: &Commit,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ResponseError> {
        match &self.consumer {
            _ if commit.is_from_producer_alone() => Ok(()),
            Some(consumer) => consumer.check_commit(commit, partitions),
            None => self.classic.on_commit(step, commit),
        }
    }

    pub fn check_fetch(&self, fetch: &Fetch) -> Result<(), ResponseError> {
        let consumer = self.consumer.as_ref();
        consumer.map_or(Ok(()), |consumer| consumer.check_fetch(&fetch.request))
    }

    pub fn on_time(&mut self, step: &mut Step<'_>) {
        let Some(consumer) = &mut self.consumer else {
            return self.classic.on_time(step);
        };
        let before = consumer.len();
        consumer.on_time(step);
        self.after_leaving(step, before);
    }

    fn after_leaving(&mut self, step: &mut Step<'_>, members_before: usize) {
        if self
            .consumer
            .as_ref()
            .is_some_and(|it| it.len() < members_before)
            && !self.downgrade(step, false)
            && let Some(consumer) = &mut self.consumer
        {
            consumer.on_departure(step);
        }
    }

    fn downgrade(&mut self, step: &mut Step<'_>, is_settled: bool) -> bool {
        let Some(classic) = self
            .consumer
            .as_ref()
            .and_then(|it| it.downgrade(step, is_settled))
        else {
            return false;
        };
        self.classic = classic;
        self.drop_consumer();
        true
    }

    pub fn drop_consumer(&mut self) {
        if let Some(mut consumer) = self.consumer.take() {
            self.backlog.add(consumer.take_changed());
            self.backlog.add(consumer.keys());
        }
    }

    /// Ends every event.
    pub fn flush(&mut self, step: &mut Step<'_>) {
        if let Some(consumer) = &mut self.consumer {
            self.backlog.add(consumer.take_changed());
        }
        self.backlog.flush(step, self.consumer.as_deref());
    }

    pub fn usage(&mut self, step: &Step<'_>) -> Usage {
        match &mut self.consumer {
            Some(consumer) => consumer.usage(step),
            None => self.classic.usage(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.classic.is_empty() && self.consumer.as_ref().is_none_or(|it| it.is_empty())
    }

    /// Empty, and with nobody on the way in.
    pub fn is_vacant(&self) -> bool {
        self.classic.is_vacant() && self.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let own = match &self.consumer {
            Some(consumer) => consumer.next_deadline(),
            None => self.classic.next_deadline(),
        };
        own.into_iter().chain(self.backlog.next_deadline()).min()
    }

    pub fn bytes(&self) -> usize {
        let consumer = self.consumer.as_ref().map_or(0, |it| it.bytes());
        self.classic.bytes() + consumer + self.backlog.bytes()
    }
}
