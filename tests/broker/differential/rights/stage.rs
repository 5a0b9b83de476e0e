//! What the cases act on. ACLs speak only of names that start with `open`.

use std::net::SocketAddr;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::*;
use uuid::Uuid;

use crate::support::batch::numbered;
use crate::support::client::Client;
use crate::support::requests::{self, Topic, text};
use crate::support::{wait_for, wait_until};

pub struct Stage {
    pub admin: Client,
    pub version: i16,
    /// `open`, `shut`, and an absent one of each kind.
    pub topics: [Topic; 4],
    /// Where transactions are left open.
    pub ledger: Topic,
    run: String,
}

/// A transactional producer.
pub struct Writer {
    pub id: TransactionalId,
    pub producer_id: ProducerId,
    pub epoch: i16,
}

impl Stage {
    /// The groups `open` and `shut` have offsets in both topics.
    pub fn new(address: SocketAddr, acls: &[&String]) -> Stage {
        let mut admin = Client::connect(address);
        admin.create_acls(acls);
        wait_until("the ACLs to show", || admin.count_acls(None) == acls.len());
        let [open, shut, ledger] =
            ["open", "shut", "open-ledger"].map(|name| admin.create_topic(name, 1, &[]));
        for topic in [&open, &shut] {
            admin.append(topic, 0, &numbered(0..2, 10));
            ["open", "shut"]
                .iter()
                .for_each(|group| admin.commit(group, topic, 0, 1));
        }
        let absent = |name, id| Topic {
            id: Uuid::from_u128(id),
            ..Topic::absent(name)
        };
        let mut stage = Stage {
            admin,
            version: 0,
            topics: [
                open,
                shut,
                absent("open-absent", 11),
                absent("shut-absent", 12),
            ],
            ledger,
            run: "first".into(),
        };
        stage.writer("open");
        stage.writer("shut");
        stage
    }

    pub fn begin(&mut self, version: i16, run: &str) {
        (self.version, self.run) = (version, run.to_owned());
    }

    /// A name that no other run of a case has.
    pub fn fresh(&self, stem: &str) -> String {
        format!("{stem}-{}", self.run)
    }

    pub fn fresh_topic(&mut self) -> Topic {
        self.admin.create_topic(&self.fresh("open"), 1, &[])
    }

    pub fn names(&self) -> [&str; 4] {
        self.topics.each_ref().map(|topic| topic.name.as_str())
    }

    /// One request for all four topics, from one for each. `list` finds a request's topics.
    pub fn for_all<R, T>(
        &self,
        request: impl Fn(&Topic) -> R,
        list: fn(&mut R) -> &mut Vec<T>,
    ) -> R {
        let [mut all, others @ ..] = self.topics.each_ref().map(request);
        for mut other in others {
            list(&mut all).append(list(&mut other));
        }
        all
    }

    pub fn writer(&mut self, stem: &str) -> Writer {
        let id = self.fresh(stem);
        let find = requests::find_coordinator(4, &id).with_key_type(1);
        wait_until("a coordinator", || {
            self.admin.call(&find).coordinators[0].error_code == 0
        });
        let init = requests::init_producer_id()
            .with_transactional_id(Some(text(&id)))
            .with_transaction_timeout_ms(600_000);
        let given = wait_for("a producer id", || {
            Some(self.admin.call(&init)).filter(|it| it.error_code == 0)
        });
        Writer {
            id: text(&id),
            producer_id: given.producer_id,
            epoch: given.producer_epoch,
        }
    }

    /// One whose transaction has these topics in it.
    pub fn writer_of(&mut self, topics: &[&str]) -> Writer {
        let writer = self.writer("open");
        let added = self.admin.call_at(3, &writer.add(topics));
        let result = &added.results_by_topic_v3_and_below[0].results_by_partition[0];
        assert_eq!(result.partition_error_code, 0);
        writer
    }

    /// A consumer group with one member, which has been assigned these of `topics`.
    pub fn consumers(&mut self, stem: &str, topics: usize) -> GroupId {
        let group = self.fresh(stem);
        let names = self.names()[..topics]
            .iter()
            .map(|name| text(name))
            .collect();
        let join = requests::consumer_heartbeat(&group, ("member", 0), &self.topics[0], &[]);
        let joined = self
            .admin
            .call(&join.with_subscribed_topic_names(Some(names)));
        assert_eq!(joined.assignment.unwrap().topic_partitions.len(), topics);
        text(&group)
    }
}

impl Writer {
    pub fn add(&self, topics: &[&str]) -> AddPartitionsToTxnRequest {
        let topic = |name: &&str| {
            AddPartitionsToTxnTopic::default()
                .with_name(text(name))
                .with_partitions(vec![0])
        };
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.producer_id)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(topics.iter().map(topic).collect())
    }

    pub fn add_offsets(&self) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_group_id(text("open-pending"))
    }
}
