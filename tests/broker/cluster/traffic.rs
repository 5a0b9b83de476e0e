//! Real clients that go on writing and reading whatever happens to the cluster.

use crate::clients::Library;
use crate::support::cluster::Cluster;
use crate::support::process::Process;
use crate::support::requests::Topic;
use crate::support::wait_to_see;

/// More than a producer has in flight, as a rule, so that progress is not only the end of a backlog.
const STEP: usize = 10;

/// One library's producer and group member, on a topic and in a group that are named after it.
pub struct Traffic {
    library: Library,
    pub topic: Topic,
    producer: Process,
    member: Process,
}

impl Traffic {
    pub fn start(cluster: &Cluster, library: Library, replicas: &[&[i32]]) -> Traffic {
        let name = format!("{library:?}");
        let topic = cluster.create_topic(&name, replicas, &[]);
        let spawn =
            |arguments: [&str; 3]| Process::spawn(library.at(&cluster.bootstrap()).args(arguments));
        let mut traffic = Traffic {
            library,
            producer: spawn(["count", &name, &topic.partitions.to_string()]),
            member: spawn(["member", &name, &name]),
            topic,
        };
        traffic.await_writes();
        traffic.await_reads();
        traffic
    }

    /// By partition, the offset and number of each record that was acknowledged.
    fn acknowledged(&self) -> Vec<Vec<(i64, i64)>> {
        let mut all = vec![Vec::new(); self.topic.partitions as usize];
        for line in self.producer.stdout().lines() {
            let fields: Vec<i64> = line.split(' ').flat_map(str::parse).collect();
            all[fields[0] as usize].push((fields[1], fields[2]));
        }
        all
    }

    fn counts(&self) -> Vec<usize> {
        self.acknowledged().iter().map(Vec::len).collect()
    }

    /// Waits until more records are acknowledged on every partition.
    #[track_caller]
    pub fn await_writes(&mut self) {
        let before = self.counts();
        let what = format!("{:?} to write beyond {before:?}", self.library);
        let look = || {
            self.producer.assert_running();
            self.counts()
        };
        wait_to_see(&what, look, |now| {
            now.iter().zip(&before).all(|(now, was)| *now >= was + STEP)
        });
    }

    /// Waits until the member has read as far as is acknowledged now.
    #[track_caller]
    pub fn await_reads(&mut self) {
        let written = self.counts();
        let what = format!("{:?} to read as far as {written:?}", self.library);
        let look = || {
            self.member.assert_running();
            let mut ends = vec![0; written.len()];
            for ((_, partition), records) in self.library.records_in(&self.member.stdout()) {
                ends[partition as usize] = records.last().unwrap().offset as usize + 1;
            }
            ends
        };
        wait_to_see(&what, look, |ends| {
            ends.iter().zip(&written).all(|(end, count)| end >= count)
        });
    }

    /// Stops both clients, and checks what they were told against what the cluster holds. Returns the topic.
    #[track_caller]
    pub fn finish(mut self, cluster: &Cluster) -> String {
        // It exits with 0 only if every record that it was given was acknowledged.
        self.producer.stop();
        self.await_reads();
        self.member.stop();
        let (topic, read) = (&self.topic, self.library.records_in(&self.member.stdout()));
        for (partition, acknowledged) in (0..).zip(self.acknowledged()) {
            let context = format!("{}-{partition}", topic.name);
            let end = acknowledged.len() as i64;
            let stored = cluster.records(topic, partition, end);
            for ((offset, record), told) in (0..).zip(&stored).zip(&acknowledged) {
                let number = offset * i64::from(topic.partitions) + i64::from(partition);
                assert_eq!(
                    (record.offset, record.value.clone()),
                    (offset, Some(number.to_string().into())),
                    "{context}"
                );
                // librdkafka has no offset for a batch that it knows to be stored from a later one's answer.
                assert!(
                    [(offset, number), (-1, number)].contains(told),
                    "{context}: {told:?} was acknowledged, and {number} is at {offset}"
                );
            }
            assert_eq!(stored.len() as i64, end, "{context}");

            // A rebalance may take a member back to its last commit, but never forward.
            let mut next = 0;
            for record in &read[&(topic.name.clone(), partition)] {
                assert!(record.offset <= next, "{context}: {next} was skipped");
                assert_eq!(*record, stored[record.offset as usize], "{context}");
                next = record.offset + 1;
            }
            let mut coordinator = cluster[cluster.coordinator(&topic.name)].client();
            let committed = coordinator.committed(&topic.name, topic, partition);
            assert_eq!(committed, end, "{context}: the group's offset");
        }
        self.topic.name
    }
}
