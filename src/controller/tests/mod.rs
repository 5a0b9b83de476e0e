mod acls;
mod elections;
mod moves;
mod random;
mod settings;
mod topics;

use kafka_protocol::ResponseError as Code;
use uuid::Uuid;

use super::*;
use crate::metadata::{BrokerEpoch, DirectoryId, IsrIntent, IsrProposal, LogEnd, Topic};

fn ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

/// The first run of a broker, which wants two replicas in sync.
fn registration(id: i32) -> Registration {
    Registration {
        id: BrokerId(id),
        incarnation: Uuid::nil(),
        listeners: Default::default(),
        replication: None,
        rack: None,
        directories: vec![DirectoryId(Uuid::from_u128(1))],
        clean_epoch: None,
        min_insync_replicas: 2,
        stopping: false,
    }
}

fn controller(brokers: i32) -> Controller {
    let config = Config::with(&[
        "num.partitions=3",
        "leader.imbalance.check.interval.seconds=60",
    ]);
    let mut controller = Controller::new(config, Image::default());
    (1..=brokers).for_each(|id| controller.register(&registration(id)));
    controller
}

fn assigned(assignments: &[(i32, &[i32])]) -> NewTopic {
    let assignments = assignments
        .iter()
        .map(|&(index, replicas)| (index, ids(replicas)));
    NewTopic {
        assignments: assignments.collect(),
        ..NewTopic::named("t")
    }
}

/// Five brokers, and a topic "t" with one partition.
fn with_partition(replicas: &[i32], settings: &[(&str, &str)]) -> Controller {
    let mut controller = controller(5);
    let settings = settings
        .iter()
        .map(|&(key, value)| (key.into(), Some(value.into())));
    let topic = NewTopic {
        settings: settings.collect(),
        ..assigned(&[(0, replicas)])
    };
    controller.create(topic).unwrap();
    controller
}

/// Those that take no topic are about the first partition of "t".
impl Controller {
    fn ask(&mut self, command: Command) -> Reply {
        let reply = self.decide(&through_json(&command), || Uuid::new_v4().as_u128());
        through_json(&reply)
    }

    fn create(&mut self, topic: NewTopic) -> Result<Arc<Topic>, Refusal> {
        let command = Command::CreateTopics {
            topics: vec![topic],
            validate_only: false,
        };
        let created = self.ask(command).into_topics()?.remove(0)?;
        Ok(self.image.topic(created.id).unwrap().clone())
    }

    fn id(&self) -> PartitionId {
        PartitionId {
            topic: self.image.topic_named("t").unwrap().id,
            index: 0,
        }
    }

    fn state(&self) -> PartitionState {
        self.image.partition(self.id()).unwrap().clone()
    }

    /// The leader, and then each list that is not empty, such as `1 isr 12 elr 3`.
    fn roles(&self) -> String {
        let state = self.state();
        let mut text = state.leader.map_or("none".into(), |id| id.to_string());
        for (name, list) in [
            ("to", Vec::from_iter(state.successor)),
            ("isr", state.isr),
            ("elr", state.elr),
            ("known", state.last_known_elr),
            ("adding", state.adding),
            ("removing", state.removing),
        ] {
            if !list.is_empty() {
                let list: String = list.iter().map(BrokerId::to_string).collect();
                text += &format!(" {name} {list}");
            }
        }
        text
    }

    fn epoch_of(&self, broker: i32) -> BrokerEpoch {
        self.image.brokers()[&BrokerId(broker)].epoch
    }

    fn fence_all(&mut self, brokers: &[i32]) {
        ids(brokers).into_iter().for_each(|id| self.fence(id));
    }

    fn next_run(&self, broker: i32, is_clean: bool) -> Registration {
        let epoch = self.epoch_of(broker);
        Registration {
            incarnation: Uuid::from_u128(epoch.0 as u128),
            clean_epoch: is_clean.then_some(epoch),
            ..registration(broker)
        }
    }

    fn restart(&mut self, broker: i32, is_clean: bool) {
        self.register(&self.next_run(broker, is_clean));
    }

    fn proposal(&self, intent: IsrIntent, isr: &[i32]) -> IsrProposal {
        let state = self.state();
        let joining = ids(isr).into_iter().filter(|id| !state.isr.contains(id));
        IsrProposal {
            id: self.id(),
            leader_epoch: state.leader_epoch,
            partition_epoch: state.partition_epoch,
            intent,
            isr: ids(isr),
            joining: joining.map(|id| (id, self.epoch_of(id.0))).collect(),
        }
    }

    fn propose(&mut self, intent: IsrIntent, isr: &[i32]) {
        self.propose_isr(self.state().leader.unwrap(), &[self.proposal(intent, isr)]);
    }

    /// Answers every query that is due, and says who was asked.
    fn answer(&mut self, now: Instant, end: impl Fn(i32) -> Option<LogEnd>) -> Vec<i32> {
        let queries = self.log_end_queries(now);
        for query in &queries {
            self.log_ends(query, &[end(query.broker.0)]);
        }
        queries.iter().map(|query| query.broker.0).collect()
    }

    fn ask_of_partition(&mut self, command: Command) -> Result<(), Code> {
        let mut results = self.ask(command).into_partitions().unwrap();
        results.remove(0).1.remove(0).1.map_err(code)
    }

    fn hold(&mut self, election: Election) -> Result<(), Code> {
        let partitions = Some(vec![("t".into(), vec![(0, ())])]);
        self.ask_of_partition(Command::ElectLeaders {
            election,
            partitions,
        })
    }

    fn move_to(&mut self, target: Option<&[i32]>) -> Result<(), Code> {
        self.ask_of_partition(Command::Reassign {
            targets: vec![("t".into(), vec![(0, target.map(ids))])],
            allow_factor_change: true,
        })
    }
}

fn code(refusal: Refusal) -> Code {
    Code::try_from_code(refusal.code).unwrap()
}

fn through_json<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_slice(&serde_json::to_vec(value).unwrap()).unwrap()
}

fn apply_all(image: &mut Image, records: &[Record]) {
    records.iter().for_each(|record| image.apply(record));
}
