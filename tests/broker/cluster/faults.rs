//! Java, librdkafka and franz-go write with acks=all and read in groups, through one fault after another.

use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::traffic::Traffic;
use crate::clients::Library;
use crate::support::cluster::Cluster;
use crate::support::wait_until;

const OFFSETS: &str = "__consumer_offsets";
const SESSION: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
enum Role {
    Leader,
    Follower,
    /// It leads one partition of each topic, and follows the other.
    Controller,
}

struct Busy {
    clients: [Traffic; 3],
    cluster: Cluster,
}

impl Busy {
    fn start(settings: &[&str]) -> Busy {
        let cluster = Cluster::new(&[1, 2, 3]).with(settings).started();
        let clients = [Library::Java, Library::ConfluentKafka, Library::FranzGo]
            .map(|library| Traffic::start(&cluster, library, &[&[1, 2, 3], &[2, 3, 1]]));
        Busy { clients, cluster }
    }

    /// Moves the leaders so that some broker has this role, and returns it.
    fn cast(&mut self, role: Role) -> i32 {
        let controller = self.cluster.controller();
        let others = self.cluster.others(&[controller]);
        let (victim, leaders) = match role {
            Role::Leader => (others[0], [others[0]; 2]),
            Role::Follower => (others[1], [others[0], controller]),
            Role::Controller => (controller, [controller, others[1]]),
        };
        for traffic in &self.clients {
            self.cluster.move_leaders(&traffic.topic.name, &leaders);
        }
        self.await_writes();
        eprintln!("broker {victim} is the {role:?}");
        victim
    }

    #[track_caller]
    fn await_writes(&mut self) {
        for traffic in &mut self.clients {
            traffic.await_writes();
        }
    }

    #[track_caller]
    fn await_reads(&mut self) {
        for traffic in &mut self.clients {
            traffic.await_reads();
        }
    }

    #[track_caller]
    fn await_service_without(&mut self, victim: i32) {
        self.cluster.controller();
        for traffic in &self.clients {
            let isr = self.cluster.others(&[victim]);
            self.cluster.await_isr(&traffic.topic.name, &isr);
        }
        self.await_writes();
    }

    #[track_caller]
    fn await_recovery(&mut self) {
        self.cluster.await_members();
        self.cluster.await_in_sync(OFFSETS);
        for traffic in &self.clients {
            self.cluster.await_in_sync(&traffic.topic.name);
        }
        self.await_writes();
        self.await_reads();
    }

    fn finish(mut self) {
        let [a, b, c] = self.clients.map(|traffic| traffic.finish(&self.cluster));
        self.cluster
            .stop_and_compare_replicas(&[&a, &b, &c, OFFSETS]);
    }
}

#[test]
fn nothing_is_lost_to_kill_9_of_a_leader_a_follower_the_controller_or_zookeeper() {
    let mut busy = Busy::start(&[]);
    for role in [Role::Leader, Role::Follower, Role::Controller] {
        let victim = busy.cast(role);
        busy.cluster[victim].kill();
        busy.await_service_without(victim);
        busy.await_reads();
        busy.cluster.start(victim);
        busy.await_recovery();
    }

    busy.cluster.zookeeper.kill();
    busy.await_writes();
    busy.await_reads();
    busy.cluster.zookeeper.start();
    busy.cluster.await_control("afterwards");
    busy.await_recovery();
    busy.finish();
}

#[test]
fn nothing_is_lost_to_sigstop_of_a_leader_a_follower_the_controller_or_zookeeper() {
    let session = format!("zookeeper.session.timeout.ms={}", SESSION.as_millis());
    let mut busy = Busy::start(&[&session, "broker.session.timeout.ms=2000"]);
    for role in [Role::Leader, Role::Follower, Role::Controller] {
        let victim = busy.cast(role);
        busy.cluster[victim].freeze();
        busy.await_service_without(victim);
        // It wakes with requests in its sockets, and believes that it still has its roles.
        busy.cluster[victim].thaw();
        busy.await_recovery();
    }

    busy.cluster.zookeeper.process().signal(Signal::SIGSTOP);
    // By then every broker has given its session up.
    thread::sleep(2 * SESSION);
    busy.await_writes();
    busy.await_reads();
    busy.cluster.zookeeper.process().signal(Signal::SIGCONT);
    busy.cluster.await_control("afterwards");
    busy.await_recovery();
    wait_until("every broker to register again", || {
        busy.cluster.zookeeper.children("/brokers/ids") == ["1", "2", "3"]
    });
    busy.finish();
}

#[test]
fn nothing_is_lost_to_a_rolling_restart_or_to_kill_9_of_every_broker() {
    let mut busy = Busy::start(&[]);
    for (id, shards) in [(1, 3), (2, 1), (3, 2)] {
        busy.cluster[id].stop();
        busy.await_service_without(id);
        busy.cluster[id].set_shards(shards);
        busy.cluster.start(id);
        busy.await_recovery();
    }

    for id in [1, 2, 3] {
        busy.cluster[id].kill();
    }
    for id in [3, 2, 1] {
        busy.cluster.start(id);
    }
    busy.await_recovery();
    busy.finish();
}
