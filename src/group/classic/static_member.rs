//! A static member that comes back without an id takes over its instance's place under a new one.
//!
//! The log learns the new id before the member does. Otherwise a restart would bring back the old
//! id, and fence the only process that is alive.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::join::need_room;
use super::roster::Member;
use super::{Classic, ParkedJoin, Phase};
use crate::group::record::GroupMetadata;
use crate::group::step::{Renamed, Step, Then};
use crate::group::{Join, Reply, Ticket};

const SKIP_ASSIGNMENT_VERSION: i16 = 9;

impl Classic {
    pub(super) fn replace_static_member(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        join: &Join,
        old_id: &StrBytes,
    ) -> Result<(), ResponseError> {
        let terms = join.terms();
        need_room(
            step,
            terms
                .bytes()
                .saturating_sub(self.roster[old_id].terms.bytes()),
        )?;
        let id = join.new_member_id();
        let renamed = self.renamed(join, &id);
        if self.is_leader(old_id) {
            self.leader = Some(id.clone());
        }
        let old = self.remove(step, old_id, ResponseError::FencedInstanceId);
        self.roster.insert(
            id.clone(),
            Member {
                terms,
                ..old.expect("the instance is a member")
            },
        );
        self.renew_session(step, &id);

        let keeps_generation =
            self.phase == Phase::Stable && self.roster.elect_protocol() == self.protocol;
        if keeps_generation {
            self.write(step, self.snapshot(step.wall_ms), Then::Rename(renamed));
        }
        let awaits_log = keeps_generation || self.rename_in_log(step, join, &id);
        self.joins.insert(
            id,
            ParkedJoin {
                ticket,
                is_new: false,
                awaits_log,
            },
        );
        if !keeps_generation {
            self.rebalance(step);
        }
        Ok(())
    }

    /// If the generation in the log knows this instance, writes it again with the new id.
    pub(super) fn rename_in_log(
        &mut self,
        step: &mut Step<'_>,
        join: &Join,
        id: &StrBytes,
    ) -> bool {
        let (Some(written), instance_id @ Some(_)) =
            (&self.written, &join.request.group_instance_id)
        else {
            return false;
        };
        let Some(index) = written
            .members
            .iter()
            .position(|member| member.instance_id == *instance_id)
        else {
            return false;
        };
        let mut metadata = GroupMetadata::clone(written);
        let old_id = std::mem::replace(&mut metadata.members[index].member_id, id.clone());
        if metadata.leader == Some(old_id) {
            metadata.leader = Some(id.clone());
        }
        self.write(step, metadata, Then::Rename(self.renamed(join, id)));
        true
    }

    fn renamed(&self, join: &Join, id: &StrBytes) -> Renamed {
        Renamed {
            member_id: id.clone(),
            previous_leader: self.leader.clone().unwrap_or_default(),
            can_skip_assignment: join.version >= SKIP_ASSIGNMENT_VERSION,
        }
    }

    pub fn on_rename_stored(
        &mut self,
        step: &mut Step<'_>,
        renamed: Renamed,
        outcome: Result<(), ResponseError>,
    ) {
        let id = &renamed.member_id;
        let Some(join) = self.joins.get_mut(id) else {
            return;
        };
        join.awaits_log = false;
        if let Err(error) = outcome {
            return self.answer_join(step, id, Reply::join_error(StrBytes::new(), error));
        }
        if self.phase.takes_joins() {
            return;
        }
        let mut response = self.join_response(id);
        // A stable group wants no new assignment. A client too old to be told so must not learn
        // that it leads.
        if self.phase == Phase::Stable && self.is_leader(id) {
            if renamed.can_skip_assignment {
                response.skip_assignment = true;
            } else {
                response.leader = renamed.previous_leader;
                response.members.clear();
            }
        }
        self.answer_join(step, id, Reply::Join(response));
    }
}
