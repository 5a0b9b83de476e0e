//! Members that speak the classic protocol in a consumer group.
//!
//! Each has a rebalance of its own, with its member epoch for a generation. Its join says what it
//! owns and is answered at once, its sync fetches its partitions, and nobody is the leader.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse, SyncGroupRequest,
    SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::reconcile::Report;
use super::{Consumer, convert};
use crate::group::classic::leave_response;
use crate::group::embedded::{self, PROTOCOL_TYPE};
use crate::group::limits::ID_BYTES_MAX;
use crate::group::record::MemberState;
use crate::group::step::Step;
use crate::group::{Join, copy_text};

impl Consumer {
    pub fn on_classic_join(
        &mut self,
        step: &mut Step<'_>,
        join: &Join,
    ) -> Result<JoinGroupResponse, ResponseError> {
        let (request, config) = (&join.request, &step.config.consumer);
        let mut names = request.protocols.iter().map(|protocol| &protocol.name);
        if !(config.may_upgrade || config.may_downgrade)
            || request.protocol_type != *PROTOCOL_TYPE
            || !names.any(|name| self.members.all_classic_offer(name))
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if join.must_ask_for_id() {
            // Any id is let in, so this one need not be remembered.
            return Ok(JoinGroupResponse::default()
                .with_error_code(ResponseError::MemberIdRequired.code())
                .with_member_id(join.new_member_id()));
        }
        let (id, known) = self.identify_joiner(join)?;
        let joiner = join.new_member();
        let protocol = joiner.terms.protocols[0].name.clone();
        let (mut profile, owned) =
            convert::profile_of(step, &joiner).ok_or(ResponseError::InconsistentGroupProtocol)?;
        if let Some(known) = &known {
            let instance_id = &self.members[known].profile.instance_id;
            profile.instance_id.clone_from(instance_id);
        }
        let admission = self.admit(step, id.clone(), known, profile);
        let is_resubscribed = self.enrol(step, admission.map_err(|denial| denial.error)?);
        let report = Report {
            epoch: self.members[&id].current.epoch,
            owned: Some(&owned),
            is_resubscribed,
        };
        self.reconcile(step, &id, &report);
        self.start_rebalance_timeout(step, &id);
        Ok(JoinGroupResponse::default()
            .with_generation_id(self.members[&id].current.epoch)
            .with_protocol_type(Some(PROTOCOL_TYPE.into()))
            .with_protocol_name(Some(protocol))
            .with_member_id(id))
    }

    /// Its id, and the member whose place it has.
    fn identify_joiner(&self, join: &Join) -> Result<(StrBytes, Option<StrBytes>), ResponseError> {
        let (member_id, instance_id) = (&join.request.member_id, &join.request.group_instance_id);
        if member_id.is_empty() {
            let holder = instance_id
                .as_ref()
                .and_then(|id| self.members.id_of_instance(id));
            return Ok((join.new_member_id(), holder.cloned()));
        }
        match self.identify(member_id, instance_id.as_ref()) {
            Ok(id) => Ok((id.clone(), Some(id))),
            // An id that was handed out is a client id with a suffix.
            Err(_) if instance_id.is_none() && member_id.len() <= 2 * ID_BYTES_MAX => {
                Ok((copy_text(member_id), None))
            }
            Err(error) => Err(error),
        }
    }

    fn identify_classic(
        &self,
        generation: i32,
        member_id: &StrBytes,
        instance_id: Option<&StrBytes>,
    ) -> Result<StrBytes, ResponseError> {
        let id = self.identify(member_id, instance_id)?;
        let member = &self.members[&id];
        if member.profile.classic.is_none() {
            Err(ResponseError::UnknownMemberId)
        } else if member.current.epoch != generation {
            Err(ResponseError::IllegalGeneration)
        } else {
            Ok(id)
        }
    }

    pub fn on_classic_sync(
        &mut self,
        step: &Step<'_>,
        request: &SyncGroupRequest,
    ) -> Result<SyncGroupResponse, ResponseError> {
        let instance_id = request.group_instance_id.as_ref();
        let id = self.identify_classic(request.generation_id, &request.member_id, instance_id)?;
        let member = &self.members[&id];
        let (current, protocol) = (&member.current, &member.profile.protocols()[0]);
        let differs =
            |theirs: &Option<StrBytes>, ours: &str| theirs.as_ref().is_some_and(|it| *it != *ours);
        if differs(&request.protocol_type, PROTOCOL_TYPE)
            || differs(&request.protocol_name, &protocol.name)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        // One that owes a revocation has to learn of it from this reply.
        if current.epoch != self.target.epoch && current.state != MemberState::Unrevoked {
            return Err(self.ask_to_join(step, &id));
        }
        let share = embedded::assignment(current.assigned_ids(), &protocol.metadata, step.topics);
        self.rebalances.cancel(&id);
        self.renew_session(step, &id);
        Ok(SyncGroupResponse::default()
            .with_protocol_type(request.protocol_type.clone())
            .with_protocol_name(request.protocol_name.clone())
            .with_assignment(share))
    }

    pub fn on_classic_heartbeat(
        &mut self,
        step: &mut Step<'_>,
        request: &HeartbeatRequest,
    ) -> Result<(), ResponseError> {
        let instance_id = request.group_instance_id.as_ref();
        let id = self.identify_classic(request.generation_id, &request.member_id, instance_id)?;
        self.renew_session(step, &id);
        self.update_target(step);
        let member = &self.members[&id];
        if member.current.epoch != self.target.epoch
            || member.current.state == MemberState::Unrevoked
            || self.is_released(member)
        {
            return Err(self.ask_to_join(step, &id));
        }
        Ok(())
    }

    fn ask_to_join(&mut self, step: &Step<'_>, id: &StrBytes) -> ResponseError {
        if !self.rebalances.contains(id) {
            self.start_rebalance_timeout(step, id);
        }
        ResponseError::RebalanceInProgress
    }

    /// An administrator removes members of either protocol this way.
    pub fn on_leave(&mut self, request: &LeaveGroupRequest) -> LeaveGroupResponse {
        leave_response(request, |leaver| self.leave(leaver))
    }

    fn leave(&mut self, leaver: &MemberIdentity) -> Result<(), ResponseError> {
        let instance_id = leaver.group_instance_id.as_ref();
        let holder = instance_id.and_then(|id| self.members.id_of_instance(id));
        let id = match holder {
            Some(holder) if leaver.member_id.is_empty() => holder.clone(),
            _ => self.identify(&leaver.member_id, instance_id)?,
        };
        self.remove(&id);
        Ok(())
    }
}
