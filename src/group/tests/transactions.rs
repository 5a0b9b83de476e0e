//! Offsets that are committed in transactions.

use std::time::Duration;

use kafka_protocol::ResponseError::UnstableOffsetCommit;

use super::World;
use super::requests::{commit, fetch, fetch_all, group_id, offsets_in};
use crate::group::{Commit, Delete, Fetch, Reply, Ticket};
use crate::records::Marker;

impl World {
    fn stage(&mut self, producer_id: i64, offset: i64) {
        let staged = Commit {
            producer: Some((producer_id, 0)),
            ..commit("orders", 0, offset)
        };
        assert_eq!(self.error(staged), None);
    }

    fn mark(&mut self, producer_id: i64, is_commit: bool) {
        let marker = Marker {
            producer_id,
            producer_epoch: 0,
            coordinator_epoch: 0,
            is_commit,
        };
        let ticket = Ticket(self.next_serial() as usize);
        self.event(|groups, _, out| groups.on_marker(ticket, marker, false, out));
        assert_eq!(self.replies.remove(&ticket), Some(Reply::Marker(Ok(()))));
    }

    /// The offset of `orders-0`, and whether a transaction may still replace it.
    fn position(&mut self) -> (Option<i64>, bool) {
        let offset = offsets_in(&self.ask(fetch_all())).pop().map(|it| it.2);
        let stable = self.ask(Fetch {
            require_stable: true,
            ..fetch("orders", vec![0])
        });
        let code = stable.topics[0].partitions[0].error_code;
        (offset, code == UnstableOffsetCommit.code())
    }
}

#[test]
fn the_latest_record_that_is_committed_wins_live_and_after_a_restart() {
    for seed in 0..200 {
        let (mut random, mut world) = (fastrand::Rng::with_seed(seed), World::new());
        // Offsets rise with their places in the log.
        let (mut committed, mut staged) = (None, [None; 3]);
        for offset in 0..30 {
            let producer = random.usize(..3);
            match random.u8(..6) {
                0 => {
                    assert_eq!(world.error(commit("orders", 0, offset)), None);
                    committed = Some(offset);
                }
                1 | 2 => {
                    world.stage(producer as i64, offset);
                    staged[producer] = Some(offset);
                }
                3 | 4 => {
                    let is_commit = random.bool();
                    world.mark(producer as i64, is_commit);
                    committed = committed.max(staged[producer].take().filter(|_| is_commit));
                }
                _ => world.restart(),
            }
            let is_unstable = staged.iter().any(Option::is_some);
            assert_eq!(world.position(), (committed, is_unstable), "seed {seed}");
        }
    }
}

#[test]
fn staged_offsets_go_with_their_group_or_topic() {
    let removals: [fn(&mut World); 2] = [
        |world| assert_eq!(world.ask(Delete(group_id())), Ok(())),
        |world| {
            world.delete_topic("orders");
            world.create_topic("orders");
        },
    ];
    for remove in removals {
        let mut world = World::new();
        world.stage(7, 5);
        remove(&mut world);
        assert_eq!(world.position(), (None, false));
        world.mark(7, true);
        assert_eq!(world.position(), (None, false));
        world.restart();
        assert_eq!(world.position(), (None, false));
    }
}

#[test]
fn an_offset_with_a_staged_successor_does_not_expire() {
    let mut world = World::new();
    assert_eq!(world.error(commit("orders", 0, 1)), None);
    world.stage(7, 2);
    let after_a_month = |world: &mut World| {
        world.pass(Duration::from_secs(30 * 86_400));
        world.sweep();
        world.position()
    };
    assert_eq!(after_a_month(&mut world), (Some(1), true));
    world.mark(7, false);
    assert_eq!(after_a_month(&mut world), (None, false));
}
