//! JoinGroup: admits a member, or takes its new terms, and parks it until the next generation.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::roster::{Member, Terms};
use super::{Classic, ParkedJoin, Phase, timeout};
use crate::config::GroupConfig;
use crate::group::limits::{
    ID_BYTES_MAX, MEMBER_METADATA_BYTES_MAX, MEMBERS_MAX, NEW_MEMBER_TIMEOUT, PENDING_MEMBER_BYTES,
    PENDING_MEMBERS_MAX, PROTOCOLS_MAX,
};
use crate::group::record::Protocol;
use crate::group::step::Step;
use crate::group::{Join, Reply, Ticket, copy_bytes, copy_text};

const REBALANCE_TIMEOUT_VERSION: i16 = 1;
const MEMBER_ID_REQUIRED_VERSION: i16 = 4;

impl Join {
    /// The checks that need no group.
    pub(in crate::group) fn check(&self, config: &GroupConfig) -> Result<(), ResponseError> {
        let request = &self.request;
        let allowed = config.min_session_timeout..=config.max_session_timeout;
        if request.session_timeout_ms < 0 || !allowed.contains(&timeout(request.session_timeout_ms))
        {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        let names = request.protocols.iter().map(|protocol| &protocol.name);
        let mut ids = names
            .chain([&request.protocol_type])
            .chain(&request.group_instance_id);
        if request.protocols.len() > PROTOCOLS_MAX || ids.any(|id| id.len() > ID_BYTES_MAX) {
            return Err(ResponseError::InvalidRequest);
        }
        let metadata_bytes: usize = request
            .protocols
            .iter()
            .map(|protocol| protocol.metadata.len())
            .sum();
        if metadata_bytes > MEMBER_METADATA_BYTES_MAX {
            return Err(ResponseError::MessageTooLarge);
        }
        Ok(())
    }

    pub(super) fn terms(&self) -> Terms {
        let request = &self.request;
        let mut protocols: Vec<Protocol> = Vec::with_capacity(request.protocols.len());
        for offered in &request.protocols {
            if protocols
                .iter()
                .all(|protocol| protocol.name != offered.name)
            {
                protocols.push(Protocol {
                    name: copy_text(&offered.name),
                    metadata: copy_bytes(&offered.metadata),
                });
            }
        }
        let rebalance_timeout_ms = if self.version >= REBALANCE_TIMEOUT_VERSION {
            request.rebalance_timeout_ms
        } else {
            request.session_timeout_ms
        };
        Terms {
            rebalance_timeout_ms,
            session_timeout_ms: request.session_timeout_ms,
            protocols,
        }
    }

    pub(in crate::group) fn must_ask_for_id(&self) -> bool {
        self.request.member_id.is_empty()
            && self.request.group_instance_id.is_none()
            && self.version >= MEMBER_ID_REQUIRED_VERSION
    }

    pub(in crate::group) fn new_member_id(&self) -> StrBytes {
        let instance_id = self.request.group_instance_id.clone();
        let prefix = instance_id.unwrap_or_else(|| self.client.id());
        format!("{prefix}-{}", self.nonce).into()
    }

    pub(in crate::group) fn new_member(&self) -> Member {
        Member {
            instance_id: self.request.group_instance_id.as_deref().map(copy_text),
            client_id: self.client.id(),
            client_host: self.client.host(),
            terms: self.terms(),
            assignment: Bytes::new(),
        }
    }
}

pub(super) fn members_max(step: &Step<'_>) -> usize {
    step.config.max_size.min(MEMBERS_MAX)
}

pub(super) fn need_room(step: &mut Step<'_>, bytes: usize) -> Result<(), ResponseError> {
    if step.has_room(bytes) {
        Ok(())
    } else {
        Err(ResponseError::GroupMaxSizeReached)
    }
}

impl Classic {
    pub fn on_join(&mut self, step: &mut Step<'_>, ticket: Ticket, join: &Join) {
        let id = &join.request.member_id;
        if !self.has_place_for(step, id) {
            step.reply(
                ticket,
                Reply::join_error(StrBytes::new(), ResponseError::GroupMaxSizeReached),
            );
            self.evict(step, id);
            self.complete_join_if_ready(step);
        } else if let Err(error) = self.join(step, ticket, join) {
            step.reply(ticket, Reply::join_error(id.clone(), error));
        }
    }

    /// During a rebalance the places go to whoever joins first, members or not.
    fn has_place_for(&self, step: &Step<'_>, id: &StrBytes) -> bool {
        if self.phase.takes_joins() {
            self.joins.contains_key(id) || self.joins.len() < members_max(step)
        } else {
            self.roster.id(id).is_some() || self.roster.len() < members_max(step)
        }
    }

    fn join(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        join: &Join,
    ) -> Result<(), ResponseError> {
        let request = &join.request;
        if !self.is_compatible(request) {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let instance_id = request.group_instance_id.as_ref();
        if request.member_id.is_empty() {
            return match instance_id.map(|id| self.roster.id_of_instance(id).cloned()) {
                Some(Some(old_id)) => self.replace_static_member(step, ticket, join, &old_id),
                _ if join.must_ask_for_id() => self.hand_out_id(step, ticket, join),
                _ => self.add_member(step, ticket, join, join.new_member_id()),
            };
        }
        match self.pending.get(&request.member_id) {
            Some(id) if instance_id.is_none() => self.add_member(step, ticket, join, id.clone()),
            _ => {
                let id = self.identify(&request.member_id, instance_id)?;
                self.rejoin(step, ticket, join.terms(), id)
            }
        }
    }

    fn is_compatible(&self, request: &JoinGroupRequest) -> bool {
        let same_type = match self.phase {
            Phase::Empty => !request.protocol_type.is_empty(),
            _ => request.protocol_type == self.protocol_type,
        };
        same_type
            && request
                .protocols
                .iter()
                .any(|protocol| self.roster.all_offer(&protocol.name))
    }

    /// A client that learns its id before it waits cannot leave a ghost member behind each retry.
    fn hand_out_id(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        join: &Join,
    ) -> Result<(), ResponseError> {
        if self.pending.len() >= PENDING_MEMBERS_MAX {
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        need_room(step, PENDING_MEMBER_BYTES)?;
        let id = join.new_member_id();
        self.sessions
            .set(&id, step.now + timeout(join.request.session_timeout_ms));
        self.pending.insert(id.clone());
        step.reply(
            ticket,
            Reply::join_error(id, ResponseError::MemberIdRequired),
        );
        Ok(())
    }

    fn add_member(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        join: &Join,
        id: StrBytes,
    ) -> Result<(), ResponseError> {
        let member = join.new_member();
        need_room(step, member.bytes(&id))?;
        if self.phase == Phase::Empty {
            self.protocol_type = copy_text(&join.request.protocol_type);
        }
        if let Phase::Gathering { newcomer, .. } = &mut self.phase {
            *newcomer = true;
        }
        self.pending.remove(&id);
        self.leader.get_or_insert_with(|| id.clone());
        self.roster.insert(id.clone(), member);
        self.sessions.set(&id, step.now + NEW_MEMBER_TIMEOUT);
        let awaits_log = self.rename_in_log(step, join, &id);
        self.joins.insert(
            id,
            ParkedJoin {
                ticket,
                is_new: true,
                awaits_log,
            },
        );
        self.rebalance(step);
        Ok(())
    }

    fn rejoin(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        terms: Terms,
        id: StrBytes,
    ) -> Result<(), ResponseError> {
        let old = &self.roster[&id].terms;
        // A join that changes nothing comes from a member that missed its answer, except that the
        // leader of a stable group joins to ask for a rebalance.
        let settled =
            self.phase.awaits_assignment() || (self.phase == Phase::Stable && !self.is_leader(&id));
        if settled && old.protocols == terms.protocols {
            step.reply(ticket, Reply::Join(self.join_response(&id)));
            return Ok(());
        }
        need_room(step, terms.bytes().saturating_sub(old.bytes()))?;
        self.roster.set_terms(&id, terms);
        if let Some(parked) = self.joins.get_mut(&id) {
            let superseded = std::mem::replace(&mut parked.ticket, ticket);
            step.reply(
                superseded,
                Reply::join_error(id, ResponseError::RebalanceInProgress),
            );
        } else {
            self.joins.insert(
                id,
                ParkedJoin {
                    ticket,
                    is_new: false,
                    awaits_log: false,
                },
            );
        }
        self.rebalance(step);
        Ok(())
    }

    /// The current generation, as one member sees it. Only the leader is told of the others.
    pub(super) fn join_response(&self, id: &StrBytes) -> JoinGroupResponse {
        let protocol = self.protocol.as_deref().unwrap_or_default();
        let describe = |(id, member): (&StrBytes, &Member)| {
            JoinGroupResponseMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_metadata(member.metadata(protocol))
        };
        let members = if self.is_leader(id) {
            self.roster.iter().map(describe).collect()
        } else {
            Vec::new()
        };
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(self.protocol.clone())
            .with_leader(self.leader.clone().unwrap_or_default())
            .with_member_id(id.clone())
            .with_members(members)
    }

    pub(super) fn answer_join(&mut self, step: &mut Step<'_>, id: &StrBytes, reply: Reply) {
        if let Some(join) = self.joins.remove(id) {
            step.reply(join.ticket, reply);
            self.renew_session(step, id);
        }
    }
}
