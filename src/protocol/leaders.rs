//! The tagged fields that tell a client where a partition's leader now is, which spares it a
//! Metadata request and a pause.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::BufMut;

use super::ResponseFrames;
use super::wire::Writer;
use crate::metadata::{BrokerId, LeaderEpoch, Members};

#[derive(Clone, Debug)]
pub struct LeaderHint {
    pub leader: BrokerId,
    pub epoch: LeaderEpoch,
    /// They have the leader's address.
    pub members: Arc<Members>,
}

impl Writer<'_> {
    /// A partition's tagged fields.
    pub(super) fn leader_hint(&mut self, tag: usize, hint: Option<&LeaderHint>) {
        match hint {
            None => self.no_tagged_fields(),
            Some(hint) => self.tagged_field(tag, |out| {
                out.bytes.put_i32(hint.leader.0);
                out.bytes.put_i32(hint.epoch.0);
                out.no_tagged_fields();
            }),
        }
    }
}

impl ResponseFrames {
    /// A response's tagged fields.
    pub(super) fn leader_endpoints<'a>(
        &mut self,
        flexible: bool,
        hints: impl Iterator<Item = &'a LeaderHint>,
    ) {
        let leaders: BTreeMap<_, _> = hints
            .filter_map(|hint| hint.members.brokers.get(&hint.leader))
            .filter_map(|it| Some((it.id, (it, it.listeners.get(&*self.listener)?))))
            .collect();
        if leaders.is_empty() {
            return self.writer(flexible).no_tagged_fields();
        }
        self.writer(flexible).tagged_field(0, |out| {
            out.count(Some(leaders.len()));
            for (broker, endpoint) in leaders.values() {
                out.bytes.put_i32(broker.id.0);
                out.nullable_string(Some(&endpoint.host));
                out.bytes.put_i32(endpoint.port.into());
                out.nullable_string(broker.rack.as_deref());
                out.no_tagged_fields();
            }
        });
    }
}
