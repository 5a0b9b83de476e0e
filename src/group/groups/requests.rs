//! Takes each request to its group, creating the group or answering for it if there is none.

use kafka_protocol::ResponseError;

use super::{Groups, Key};
use crate::group::consumer::Denial;
use crate::group::limits::APPENDING_BYTES_MAX;
use crate::group::staged::Staged;
use crate::group::step::Then;
use crate::group::stored::Stored;
use crate::group::{
    Commit, ConsumerHeartbeat, Effects, Fetch, Input, Join, Reply, Request, Ticket, classic,
};

impl Groups {
    pub fn on_request(
        &mut self,
        input: Input<'_>,
        ticket: Ticket,
        request: &Request,
        out: &mut Effects,
    ) {
        if let Err(error) = self.admit(request) {
            return out.replies.push((ticket, request.refuse(error)));
        }
        match (self.find(request.group_id()), request) {
            (key, Request::Join(join)) => self.join(key, input, ticket, join, out),
            (key, Request::Commit(commit)) => self.commit(key, input, ticket, commit, out),
            (key, Request::Fetch(fetch)) => self.fetch(key, input, ticket, fetch, out),
            (key, Request::ConsumerHeartbeat(beat)) => {
                if let Err(denial) = self.consumer_heartbeat(key, input, ticket, beat, out) {
                    out.replies.push((ticket, denial.into_reply()));
                }
            }
            (key, Request::Describe(describe)) => {
                let described = self.describe(key, describe);
                out.replies.push((ticket, Reply::Describe(described)));
            }
            (key, Request::DescribeConsumer(describe)) => {
                let described = self.describe_consumer(key, describe, input.topics);
                out.replies
                    .push((ticket, Reply::DescribeConsumer(described)));
            }
            (Some(key), Request::Delete(_)) => self.delete(key, input, ticket, out),
            (Some(key), Request::DeleteOffsets(request)) => {
                self.delete_offsets(key, input, ticket, request, out);
            }
            (None, request @ (Request::Delete(_) | Request::DeleteOffsets(_))) => {
                let refusal = request.refuse(ResponseError::GroupIdNotFound);
                out.replies.push((ticket, refusal));
            }
            (Some(key), Request::Sync(request)) => {
                self.step(key, input, out, |group, step| {
                    group.membership.on_sync(step, ticket, request)
                });
            }
            (Some(key), Request::Heartbeat(request)) => {
                self.step(key, input, out, |group, step| {
                    group.membership.on_heartbeat(step, ticket, request)
                });
            }
            (Some(key), Request::Leave(request)) => {
                self.step(key, input, out, |group, step| {
                    group.membership.on_leave(step, ticket, request)
                });
            }
            (None, Request::Leave(request)) => {
                let response =
                    classic::leave_response(request, |_| Err(ResponseError::UnknownMemberId));
                out.replies.push((ticket, Reply::Leave(response)));
            }
            (None, request) => out
                .replies
                .push((ticket, request.refuse(ResponseError::UnknownMemberId))),
        }
    }

    /// The checks that need no group.
    fn admit(&self, request: &Request) -> Result<(), ResponseError> {
        // Kafka still takes offsets under the empty id, and has another error for it in a heartbeat.
        let takes_any_id = matches!(
            request,
            Request::Commit(_)
                | Request::Fetch(_)
                | Request::Describe(_)
                | Request::Delete(_)
                | Request::ConsumerHeartbeat(_)
        );
        if request.group_id().is_empty() && !takes_any_id {
            return Err(ResponseError::InvalidGroupId);
        }
        if let Request::Join(join) = request {
            join.check(&self.config)?;
        }
        let may_write = matches!(
            request,
            Request::Join(_)
                | Request::Sync(_)
                | Request::Commit(_)
                | Request::Delete(_)
                | Request::DeleteOffsets(_)
        );
        if may_write && self.appending_bytes >= APPENDING_BYTES_MAX {
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        Ok(())
    }

    fn join(
        &mut self,
        key: Option<Key>,
        input: Input<'_>,
        ticket: Ticket,
        join: &Join,
        out: &mut Effects,
    ) {
        let request = &join.request;
        let key = match key {
            Some(key) => Ok(key),
            None if request.member_id.is_empty() => {
                self.create(&request.group_id, ResponseError::GroupMaxSizeReached)
            }
            None => Err(ResponseError::UnknownMemberId),
        };
        match key {
            Ok(key) => self.step(key, input, out, |group, step| {
                group.membership.on_join(step, ticket, join)
            }),
            Err(error) => out
                .replies
                .push((ticket, Reply::join_error(request.member_id.clone(), error))),
        }
    }

    fn consumer_heartbeat(
        &mut self,
        found: Option<Key>,
        input: Input<'_>,
        ticket: Ticket,
        beat: &ConsumerHeartbeat,
        out: &mut Effects,
    ) -> Result<(), Denial> {
        beat.check(&self.config)?;
        let key = match found {
            Some(key) => key,
            None if beat.joins() => {
                self.create(&beat.request.group_id, ResponseError::GroupMaxSizeReached)?
            }
            None => return Err(ResponseError::GroupIdNotFound.into()),
        };
        self.step(key, input, out, |group, step| {
            if found.is_none() {
                // A refused join leaves no group behind.
                group.forget_at = Some(step.now);
            }
            group.membership.on_consumer_heartbeat(step, ticket, beat);
        });
        Ok(())
    }

    fn commit(
        &mut self,
        key: Option<Key>,
        input: Input<'_>,
        ticket: Ticket,
        commit: &Commit,
        out: &mut Effects,
    ) {
        let plan = commit.plan(input, &self.config);
        if !plan.names_a_partition {
            return out.replies.push((ticket, plan.give_up(Ok(()))));
        }
        let key = match key {
            Some(key) => Ok(key),
            None if commit.may_create_group() => self.create(
                &commit.request.group_id,
                ResponseError::InvalidCommitOffsetSize,
            ),
            None => Err(commit.missing_group_error()),
        };
        match key {
            Ok(key) => self.step(key, input, out, |group, step| {
                plan.carry_out(step, ticket, commit, &mut group.membership, &group.stored);
            }),
            Err(error) => out.replies.push((ticket, plan.give_up(Err(error)))),
        }
    }

    fn fetch(
        &mut self,
        key: Option<Key>,
        input: Input<'_>,
        ticket: Ticket,
        fetch: &Fetch,
        out: &mut Effects,
    ) {
        if let Some(Err(error)) = key.map(|key| self.groups[key].membership.check_fetch(fetch)) {
            return out
                .replies
                .push((ticket, Reply::Fetch(fetch.refuse(error))));
        }
        let (stored, staged) = match key {
            // A commit that arrived first may yet succeed, and then this fetch must see it.
            Some(key) if self.groups[key].unfinished_writes > 0 => {
                return self.step(key, input, out, |_, step| {
                    step.write(Vec::new(), Then::Fetch(ticket, fetch.clone()))
                });
            }
            Some(key) => (&self.groups[key].stored, &self.groups[key].staged),
            None => (&Stored::default(), &Staged::default()),
        };
        out.replies.push((
            ticket,
            Reply::Fetch(fetch.answer(stored, staged, input.topics)),
        ));
    }
}
