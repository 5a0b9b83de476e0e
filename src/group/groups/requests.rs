//! Takes each request to its group, creating the group or answering for it if there is none.

use kafka_protocol::ResponseError;

use super::{Groups, Key};
use crate::group::limits::APPENDING_BYTES_MAX;
use crate::group::step::Then;
use crate::group::stored::Stored;
use crate::group::{Commit, Effects, Fetch, Input, Join, Reply, Request, Ticket, classic};

impl Groups {
    pub fn on_request(
        &mut self,
        input: Input<'_>,
        ticket: Ticket,
        request: Request,
        out: &mut Effects,
    ) {
        if let Err(error) = self.admit(&request) {
            return out.replies.push((ticket, request.refuse(error)));
        }
        match (self.find(request.group_id()), request) {
            (key, Request::Join(join)) => self.join(key, input, ticket, join, out),
            (key, Request::Commit(commit)) => self.commit(key, input, ticket, &commit, out),
            (key, Request::Fetch(fetch)) => self.fetch(key, input, ticket, fetch, out),
            (Some(key), Request::Sync(request)) => {
                self.step(key, input, out, |group, step| {
                    group.classic.on_sync(step, ticket, &request)
                });
            }
            (Some(key), Request::Heartbeat(request)) => {
                self.step(key, input, out, |group, step| {
                    group.classic.on_heartbeat(step, ticket, &request)
                });
            }
            (Some(key), Request::Leave(request)) => {
                self.step(key, input, out, |group, step| {
                    group.classic.on_leave(step, ticket, &request)
                });
            }
            (None, Request::Leave(request)) => {
                let response =
                    classic::leave_response(&request, |_| Err(ResponseError::UnknownMemberId));
                out.replies.push((ticket, Reply::Leave(response)));
            }
            (None, request) => out
                .replies
                .push((ticket, request.refuse(ResponseError::UnknownMemberId))),
        }
    }

    /// The checks that need no group.
    fn admit(&self, request: &Request) -> Result<(), ResponseError> {
        // Kafka still takes offsets under the empty id.
        if request.group_id().is_empty()
            && !matches!(request, Request::Commit(_) | Request::Fetch(_))
        {
            return Err(ResponseError::InvalidGroupId);
        }
        if let Request::Join(join) = request {
            join.check(&self.config)?;
        }
        let may_write = matches!(
            request,
            Request::Join(_) | Request::Sync(_) | Request::Commit(_)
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
        join: Join,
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
                group.classic.on_join(step, ticket, &join)
            }),
            Err(error) => out
                .replies
                .push((ticket, Reply::join_error(join.request.member_id, error))),
        }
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
                plan.carry_out(step, ticket, commit, &mut group.classic, &group.stored);
            }),
            Err(error) => out.replies.push((ticket, plan.give_up(Err(error)))),
        }
    }

    fn fetch(
        &mut self,
        key: Option<Key>,
        input: Input<'_>,
        ticket: Ticket,
        fetch: Fetch,
        out: &mut Effects,
    ) {
        let stored = match key {
            // A commit that arrived first may yet succeed, and then this fetch must see it.
            Some(key) if self.groups[key].unfinished_writes > 0 => {
                return self.step(key, input, out, |_, step| {
                    step.write(Vec::new(), Then::Fetch(ticket, fetch))
                });
            }
            Some(key) => &self.groups[key].stored,
            None => &Stored::default(),
        };
        out.replies
            .push((ticket, Reply::Fetch(fetch.answer(stored, input.topics))));
    }
}
