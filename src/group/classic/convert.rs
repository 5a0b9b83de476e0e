//! The classic half of a live change of protocol.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::{Classic, Member, Phase};
use crate::group::Reply;
use crate::group::embedded::PROTOCOL_TYPE;
use crate::group::step::{Step, Then};

impl Classic {
    /// Takes over the members of a consumer group. Unless `is_settled`, they rebalance.
    pub fn adopt(
        step: &mut Step<'_>,
        generation: i32,
        members: Vec<(StrBytes, Member)>,
        is_settled: bool,
    ) -> Self {
        let mut classic = Self {
            phase: Phase::Stable,
            generation,
            protocol_type: PROTOCOL_TYPE.into(),
            ..Self::default()
        };
        for (id, member) in members {
            classic.roster.insert(id.clone(), member);
            classic.renew_session(step, &id);
        }
        classic.protocol = classic.roster.elect_protocol();
        classic.leader = classic.roster.first_id().cloned();
        let mut metadata = classic.snapshot(step.wall_ms);
        // A restart must rebalance too, or the partitions of whoever left would go to nobody.
        metadata.leader.take_if(|_| !is_settled);
        classic.write(step, metadata, Then::Nothing);
        if !is_settled {
            classic.start_rebalance(step);
        }
        classic
    }

    /// Takes over from an empty consumer group. Whoever is joining may never arrive, and then the
    /// offsets must still expire counting from when that group emptied.
    pub fn succeed_empty(&mut self, step: &mut Step<'_>, emptied_ms: i64) {
        self.emptied_ms = emptied_ms;
        let metadata = Self::default().snapshot(emptied_ms);
        self.write(step, metadata, Then::Nothing);
    }

    /// Sends everyone who is waiting to the consumer group that takes over.
    pub fn dissolve(mut self, step: &mut Step<'_>) {
        let error = ResponseError::RebalanceInProgress;
        self.answer_syncs(step, Err(error));
        for (id, join) in self.joins {
            step.reply(join.ticket, Reply::join_error(id, error));
        }
    }
}
