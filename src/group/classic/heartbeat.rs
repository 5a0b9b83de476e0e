//! The requests that show a member is alive: Heartbeat, and the membership half of OffsetCommit.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::HeartbeatRequest;

use super::{Classic, Phase};
use crate::group::Commit;
use crate::group::step::Step;

/// A commit renews a session only to gain this much, since some members commit after every record.
const RENEWAL_MIN: Duration = Duration::from_millis(100);

impl Classic {
    pub fn on_heartbeat(
        &mut self,
        step: &Step<'_>,
        request: &HeartbeatRequest,
    ) -> Result<(), ResponseError> {
        let id = self.identify_in(
            request.generation_id,
            &request.member_id,
            request.group_instance_id.as_ref(),
        )?;
        self.renew_session(step, &id);
        if self.phase.takes_joins() {
            Err(ResponseError::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    /// Whether the sender may commit. While a group has members, only they may, and only in the
    /// current generation, so that a partition's former owner cannot move its offset.
    pub fn on_commit(&mut self, step: &Step<'_>, commit: &Commit) -> Result<(), ResponseError> {
        let request = &commit.request;
        let generation = request.generation_id_or_member_epoch;
        if generation < 0 && self.phase == Phase::Empty {
            return Ok(());
        }
        let id = self.identify_in(
            generation,
            &request.member_id,
            request.group_instance_id.as_ref(),
        )?;
        // It comes from a producer, which neither waits for an assignment nor shows a sign of life.
        if commit.producer.is_some() {
            return Ok(());
        }
        if self.phase.awaits_assignment() {
            return Err(ResponseError::RebalanceInProgress);
        }
        let renewed = step.now + self.roster[&id].session_timeout();
        if self
            .sessions
            .get(&id)
            .is_none_or(|end| end + RENEWAL_MIN <= renewed)
        {
            self.sessions.set(&id, renewed);
        }
        Ok(())
    }
}
