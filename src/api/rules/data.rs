//! Produce and Fetch. A connection remembers each topic's verdict until the ACLs or its principal
//! change, so the number of ACLs makes no difference to the data path.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use rustc_hash::FxHashMap;

use crate::access::Caller;
use crate::metadata::{CLUSTER_NAME, Operation, ResourceType};
use crate::protocol::{ProduceRequest, TopicKey};
use crate::records::BatchHeader;
use crate::shard::Shard;

/// A longer transactional id is checked anew each time.
const KEPT_ID_BYTES_MAX: usize = 1024;

type Verdict = Result<(), ResponseError>;

#[derive(Default)]
struct Verdicts {
    /// `None` with no authorizer.
    caller: Option<Rc<Caller>>,
    acls_version: u64,
    /// Only of topics that exist, so no client can choose its keys.
    topics: FxHashMap<TopicKey, bool>,
    /// The last one that was allowed.
    transactional_id: Option<String>,
    /// Stays set until it is taken.
    were_voided: bool,
}

impl Verdicts {
    /// False with no authorizer.
    fn begin(&mut self, shard: &Shard, caller: &Rc<Caller>) -> bool {
        if !shard.config.access.is_enabled {
            return false;
        }
        let is_same = (self.caller.as_ref()).is_some_and(|last| Rc::ptr_eq(last, caller));
        if !is_same || self.acls_version != shard.acls_version() {
            self.void(shard, caller.clone());
        }
        true
    }

    fn void(&mut self, shard: &Shard, caller: Rc<Caller>) {
        *self = Verdicts {
            caller: Some(caller),
            acls_version: shard.acls_version(),
            were_voided: true,
            ..Verdicts::default()
        };
    }

    /// An unknown id passes, since it has no name. The caller must look it up before it next waits.
    fn check(&mut self, shard: &Shard, api: &str, needed: Operation, topic: &TopicKey) -> Verdict {
        let Some(caller) = &self.caller else {
            return Ok(());
        };
        let is_current = self.acls_version == shard.acls_version();
        let is_allowed = match self.topics.get(topic).filter(|_| is_current) {
            Some(&is_allowed) => is_allowed,
            None => self.decide(shard, caller.clone(), api, needed, topic),
        };
        (is_allowed.then_some(())).ok_or(ResponseError::TopicAuthorizationFailed)
    }

    #[cold]
    fn decide(
        &mut self,
        shard: &Shard,
        caller: Rc<Caller>,
        api: &str,
        needed: Operation,
        topic: &TopicKey,
    ) -> bool {
        let routes = shard.route_table();
        // Past a name and an id for each partition, most must be of deleted topics.
        let is_overgrown = self.topics.len() > 2 * routes.partition_count();
        if is_overgrown || self.acls_version != shard.acls_version() {
            self.void(shard, caller.clone());
        }
        let check = |name: &str| {
            (shard.authorizer()).check(&caller, api, needed, ResourceType::Topic, name)
        };
        match (routes.find(topic), topic) {
            (Ok(route), _) => {
                let is_allowed = check(&route.topic.name);
                self.topics.insert(topic.detached(), is_allowed);
                is_allowed
            }
            (Err(_), TopicKey::Name(name)) => check(name),
            (Err(_), TopicKey::Id(_)) => true,
        }
    }
}

/// Needs WRITE on each topic, and for transactional records WRITE on the transactional id.
#[derive(Default)]
pub(in crate::api) struct Produce {
    verdicts: Verdicts,
    refuses_transaction: bool,
}

impl Produce {
    pub fn begin(&mut self, shard: &Shard, caller: &Rc<Caller>, request: &ProduceRequest) {
        self.refuses_transaction = false;
        let is_enforced = self.verdicts.begin(shard, caller);
        let Some(id) = request.transactional_id.as_deref().filter(|_| is_enforced) else {
            return;
        };
        if self.verdicts.transactional_id.as_deref() == Some(id) {
            return;
        }
        let mut headers = (request.partitions.iter()).flat_map(|(_, it)| BatchHeader::parse(it));
        if headers.any(|header| header.is_transactional()) {
            let (kind, authorizer) = (ResourceType::TransactionalId, shard.authorizer());
            let is_allowed = authorizer.check(caller, "Produce", Operation::Write, kind, id);
            self.refuses_transaction = !is_allowed;
            self.verdicts.transactional_id =
                (is_allowed && id.len() <= KEPT_ID_BYTES_MAX).then(|| id.to_owned());
        }
    }

    pub fn check(&mut self, shard: &Shard, topic: &TopicKey) -> Verdict {
        if self.refuses_transaction {
            return Err(ResponseError::TransactionalIdAuthorizationFailed);
        }
        (self.verdicts).check(shard, "Produce", Operation::Write, topic)
    }
}

/// Needs READ on each topic. A client that gives a replica id needs CLUSTER_ACTION instead, and is
/// still served as a consumer: followers have a listener of their own.
#[derive(Default)]
pub(in crate::api) struct Fetch {
    verdicts: Verdicts,
    /// For every topic, if the request gives a replica id.
    as_replica: Option<Verdict>,
}

impl Fetch {
    /// True if partitions of a session may have become readable or unreadable.
    pub fn begin(&mut self, shard: &Shard, caller: &Rc<Caller>, request: &FetchRequest) -> bool {
        if !self.verdicts.begin(shard, caller) {
            return false;
        }
        let is_replica = request.replica_id.0 >= 0 || request.replica_state.replica_id.0 >= 0;
        let as_replica = is_replica.then(|| replica_verdict(shard, caller));
        let has_new_role = std::mem::replace(&mut self.as_replica, as_replica) != as_replica;
        std::mem::take(&mut self.verdicts.were_voided) || has_new_role
    }

    /// Before each read, so a fetch that is waiting gets nothing more once its right is gone.
    pub fn check(&mut self, shard: &Shard, topic: &TopicKey) -> Verdict {
        if self.as_replica.is_some()
            && self.verdicts.acls_version != shard.acls_version()
            && let Some(caller) = self.verdicts.caller.clone()
        {
            self.as_replica = Some(replica_verdict(shard, &caller));
            self.verdicts.void(shard, caller);
        }
        (self.as_replica)
            .unwrap_or_else(|| self.verdicts.check(shard, "Fetch", Operation::Read, topic))
    }
}

fn replica_verdict(shard: &Shard, caller: &Caller) -> Verdict {
    let (needed, kind) = (Operation::ClusterAction, ResourceType::Cluster);
    let is_allowed = (shard.authorizer()).check(caller, "Fetch", needed, kind, CLUSTER_NAME);
    (is_allowed.then_some(())).ok_or(ResponseError::TopicAuthorizationFailed)
}
