//! SyncGroup: stores the leader's assignment, then hands each member its share.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Classic, Phase};
use crate::group::step::{Step, Then};
use crate::group::{Reply, Ticket, copy_bytes};

impl Classic {
    pub fn on_sync(&mut self, step: &mut Step<'_>, ticket: Ticket, request: &SyncGroupRequest) {
        let id = match self.check_sync(request) {
            Ok(id) => id,
            Err(error) => return step.reply(ticket, Reply::sync_error(error)),
        };
        if self.unsynced.remove(&id) && self.unsynced.is_empty() {
            self.phase_deadline = None;
        }
        if self.phase == Phase::Stable {
            return step.reply(ticket, self.share_of(&id));
        }
        if let Some(superseded) = self.syncs.insert(id.clone(), ticket) {
            step.reply(
                superseded,
                Reply::sync_error(ResponseError::RebalanceInProgress),
            );
        }
        // Only the leader's first assignment counts, or the log and the members could get different ones.
        if self.phase == Phase::Completing && self.is_leader(&id) {
            self.store_assignment(step, request);
        }
    }

    fn check_sync(&self, request: &SyncGroupRequest) -> Result<StrBytes, ResponseError> {
        let id = self.identify_in(
            request.generation_id,
            &request.member_id,
            request.group_instance_id.as_ref(),
        )?;
        let differ = |theirs: &Option<StrBytes>, ours| {
            theirs.as_ref().zip(ours).is_some_and(|(a, b)| a != b)
        };
        if differ(&request.protocol_type, Some(&self.protocol_type))
            || differ(&request.protocol_name, self.protocol.as_ref())
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if self.phase.takes_joins() {
            Err(ResponseError::RebalanceInProgress)
        } else {
            Ok(id)
        }
    }

    fn store_assignment(&mut self, step: &mut Step<'_>, request: &SyncGroupRequest) {
        let shares = request
            .assignments
            .iter()
            .filter(|share| self.roster.id(&share.member_id).is_some());
        let shares: BTreeMap<&StrBytes, &Bytes> = shares
            .map(|share| (&share.member_id, &share.assignment))
            .collect();
        let old_bytes: usize = self
            .roster
            .iter()
            .map(|(_, member)| member.assignment.len())
            .sum();
        let new_bytes: usize = shares.values().map(|share| share.len()).sum();
        if !step.has_room(new_bytes.saturating_sub(old_bytes)) {
            return self.abandon_assignment(step, ResponseError::MessageTooLarge);
        }
        self.roster.assign(|id| {
            shares
                .get(id)
                .map(|share| copy_bytes(share))
                .unwrap_or_default()
        });
        self.phase = Phase::Storing;
        self.write(
            step,
            self.snapshot(step.wall_ms),
            Then::Assign {
                generation: self.generation,
            },
        );
    }

    pub fn on_assignment_stored(
        &mut self,
        step: &mut Step<'_>,
        generation: i32,
        outcome: Result<(), ResponseError>,
    ) {
        // Another rebalance may have begun while the log was busy.
        if self.phase != Phase::Storing || self.generation != generation {
            return;
        }
        match outcome {
            Ok(()) => {
                self.phase = Phase::Stable;
                self.answer_syncs(step, Ok(()));
            }
            Err(error) => self.abandon_assignment(step, error),
        }
    }

    fn abandon_assignment(&mut self, step: &mut Step<'_>, error: ResponseError) {
        self.answer_syncs(step, Err(error));
        self.start_rebalance(step);
    }

    pub(super) fn answer_syncs(&mut self, step: &mut Step<'_>, outcome: Result<(), ResponseError>) {
        for (id, ticket) in std::mem::take(&mut self.syncs) {
            step.reply(
                ticket,
                outcome.map_or_else(Reply::sync_error, |()| self.share_of(&id)),
            );
            self.renew_session(step, &id);
        }
    }

    fn share_of(&self, id: &StrBytes) -> Reply {
        Reply::Sync(
            SyncGroupResponse::default()
                .with_protocol_type(Some(self.protocol_type.clone()))
                .with_protocol_name(self.protocol.clone())
                .with_assignment(self.roster[id].assignment.clone()),
        )
    }
}
