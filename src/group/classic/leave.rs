//! LeaveGroup: removes members, by their own wish or an administrator's.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::{Classic, Phase};
use crate::group::message::error_code;
use crate::group::step::{Step, Then};
use crate::group::{Reply, Ticket};

impl Classic {
    pub fn on_leave(&mut self, step: &mut Step<'_>, ticket: Ticket, request: &LeaveGroupRequest) {
        let response = leave_response(request, |leaver| self.leave(step, leaver));
        if self.phase != Phase::Empty
            && response.members.iter().any(|member| member.error_code == 0)
        {
            self.rebalance(step);
        }
        // The last one out waits until the log says that the group is empty.
        match step.writes.last_mut() {
            Some(write) => write.then = Then::Reply(ticket, Reply::Leave(response)),
            None => step.reply(ticket, Reply::Leave(response)),
        }
    }

    fn leave(&mut self, step: &mut Step<'_>, leaver: &MemberIdentity) -> Result<(), ResponseError> {
        let instance_id = leaver.group_instance_id.as_ref();
        let id = if leaver.member_id.is_empty() {
            let id = instance_id.and_then(|instance_id| self.roster.id_of_instance(instance_id));
            id.cloned().ok_or(ResponseError::UnknownMemberId)?
        } else if self.pending.contains(&leaver.member_id) {
            leaver.member_id.clone()
        } else {
            self.identify(&leaver.member_id, instance_id)?
        };
        self.evict(step, &id);
        Ok(())
    }
}

pub fn leave_response(
    request: &LeaveGroupRequest,
    mut leave: impl FnMut(&MemberIdentity) -> Result<(), ResponseError>,
) -> LeaveGroupResponse {
    let members = request.members.iter().map(|leaver| {
        MemberResponse::default()
            .with_member_id(leaver.member_id.clone())
            .with_group_instance_id(leaver.group_instance_id.clone())
            .with_error_code(error_code(leave(leaver)))
    });
    LeaveGroupResponse::default().with_members(members.collect())
}
