//! Who may commit and fetch a consumer group's offsets, and which of them are in use.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::protocol::StrBytes;

use super::Consumer;
use super::members::Member;
use super::pattern::Progress;
use crate::group::step::Step;
use crate::group::{Commit, Usage, copy_text};
use crate::metadata::PartitionId;

const MEMBER_EPOCH_VERSION: i16 = 9;

impl Consumer {
    /// An epoch that is behind will do for partitions that the member has had ever since, so a
    /// commit that crosses a heartbeat succeeds, and a former owner's does not.
    pub fn check_commit(
        &self,
        commit: &Commit,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ResponseError> {
        let epoch = commit.request.generation_id_or_member_epoch;
        if epoch < 0 && self.is_empty() {
            return Ok(());
        }
        let member = self.member(&commit.request.member_id)?;
        if member.profile.classic.is_none() && commit.version < MEMBER_EPOCH_VERSION {
            return Err(ResponseError::UnsupportedVersion);
        }
        let current = &member.current;
        let has_had = |id| current.epoch_of(&id).is_some_and(|since| since <= epoch);
        if epoch == current.epoch || (epoch < current.epoch && partitions.all(has_had)) {
            Ok(())
        } else {
            Err(wrong_epoch(member))
        }
    }

    /// Anyone may read who does not claim to be a member.
    pub fn check_fetch(&self, request: &OffsetFetchRequestGroup) -> Result<(), ResponseError> {
        if request.member_id.is_none() && request.member_epoch < 0 {
            return Ok(());
        }
        let member = self.member(request.member_id.as_ref().unwrap_or(&StrBytes::new()))?;
        if request.member_epoch == member.current.epoch {
            Ok(())
        } else {
            Err(wrong_epoch(member))
        }
    }

    fn member(&self, id: &StrBytes) -> Result<&Member, ResponseError> {
        self.members.get(id).ok_or(ResponseError::UnknownMemberId)
    }

    /// For a group with no members: when the last one left.
    pub fn emptied_ms(&self) -> i64 {
        self.target.timestamp_ms
    }

    pub fn usage(&mut self, step: &Step<'_>) -> Usage {
        if self.is_empty() {
            return Usage::None {
                since_ms: self.emptied_ms(),
            };
        }
        let is_known = self
            .members
            .subscriptions
            .catch_up(step.topics, step.room_bytes)
            == Progress::Current;
        let topics = self.members.subscriptions.topics().map(copy_text);
        Usage::Consumers {
            topics: is_known.then(|| topics.collect()),
            is_rebalancing: !self.has_fresh_target(),
        }
    }
}

fn wrong_epoch(member: &Member) -> ResponseError {
    match member.profile.classic {
        Some(_) => ResponseError::IllegalGeneration,
        None => ResponseError::StaleMemberEpoch,
    }
}
