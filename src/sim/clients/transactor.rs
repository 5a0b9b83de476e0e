//! Transactional producers. They commit, abort, let transactions time out, and fence one another.

use std::rc::Rc;

use futures::future::join;

use super::Clients;
use super::offsets::{fetch_offset, offset_in};
use super::session::{Peer, Session};
use crate::sim::check::{History, Transaction};

/// The older protocol writes to a topic by its name, so it keeps to one that is never deleted.
const LASTING_TOPIC: &str = "t0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    Commit,
    Abort,
    /// Aborts with a batch still on its way.
    AbortHastily,
    /// Stands still for about the timeout, and then tries to commit.
    Dawdle,
    /// Tries to commit while a successor starts.
    BeFenced,
    /// Leaves the transaction open, as after a crash.
    Vanish,
}

impl Plan {
    /// As often as each should occur.
    pub const MIX: [Plan; 12] = [
        Plan::Commit,
        Plan::Commit,
        Plan::Commit,
        Plan::Commit,
        Plan::Commit,
        Plan::Abort,
        Plan::Abort,
        Plan::Abort,
        Plan::AbortHastily,
        Plan::Dawdle,
        Plan::BeFenced,
        Plan::Vanish,
    ];
}

impl Clients {
    pub fn may_delete(&self, topic: &str) -> bool {
        topic != LASTING_TOPIC || self.load.transactors.iter().all(|bumps| *bumps)
    }

    /// Ends with a commit, and then perhaps a transaction that only its timeout can end.
    pub(super) async fn transact(self: Rc<Self>, name: String, bumps_epoch: bool) {
        let who = (name.as_str(), bumps_epoch);
        let mut session = self.start_session(who, None).await;
        loop {
            let is_last = self.is_winding_down.get();
            let plan = match is_last {
                true => Plan::Commit,
                false => self.world.pick(&self.load.plans).unwrap(),
            };
            let transaction = self.new_transaction();
            let mut has_offset = false;
            let successor = async {
                (plan == Plan::BeFenced).then_some(())?;
                self.io.sleep(self.world.millis(0..15)).await;
                Some(self.start_session(who, None).await)
            };
            let run = session.run(plan, &transaction, &mut has_offset);
            let (ended, successor) = join(run, successor).await;
            // Nothing keeps a late request of the older protocol from the same epoch's next transaction.
            if let Some(successor) = successor {
                session = successor;
            } else if ended.is_none() || (session.has_stray && !bumps_epoch) {
                let known = self.world.chance(500).then(|| session.producer());
                session = self.start_session(who, known).await;
            }
            if has_offset {
                session.read_offset_back(&transaction).await;
            }
            if is_last && ended.is_some() {
                break;
            }
            // A transaction takes several round trips, so they follow closer than batches do.
            if self.world.chance(300) {
                self.pause().await;
            }
        }
        if self.world.chance(300) {
            let transaction = self.new_transaction();
            session.run(Plan::Vanish, &transaction, &mut false).await;
        }
    }

    fn new_transaction(&self) -> Rc<Transaction> {
        let serial = self.batches_made.replace(self.batches_made.get() + 1);
        Transaction::new(&self.world, serial as i64)
    }

    async fn start_session(
        self: &Rc<Self>,
        who: (&str, bool),
        mut known: Option<(i64, i16)>,
    ) -> Session {
        let mut failures = 0;
        loop {
            match Session::start(self, who, known.take()).await {
                Some(session) => return session,
                None => self.back_off(&mut failures).await,
            }
        }
    }

    async fn pick_partition(&self, bumps_epoch: bool) -> Rc<History> {
        loop {
            let histories = self.positions.borrow().clone().into_iter().map(|it| it.0);
            let usable = histories.filter(|it| !it.is_over());
            let usable = usable.filter(|it| bumps_epoch || it.topic == LASTING_TOPIC);
            match self.world.pick(&usable.collect::<Vec<_>>()) {
                Some(history) => return history,
                None => self.io.sleep(self.world.millis(50..100)).await,
            }
        }
    }
}

impl Session {
    /// `None` unless its end was acknowledged.
    async fn run(
        &mut self,
        plan: Plan,
        transaction: &Rc<Transaction>,
        has_offset: &mut bool,
    ) -> Option<()> {
        let (clients, mut added) = (self.clients.clone(), Vec::new());
        let (io, world) = (&clients.io, &clients.world);
        // Only a transaction's first batch for a partition is verified.
        let is_short = plan == Plan::AbortHastily && world.chance(800);
        let count = if is_short { 1 } else { world.rng().u8(1..=3) };
        for number in 1..=count {
            let history = clients.pick_partition(self.bumps_epoch).await;
            if !(self.bumps_epoch || added.contains(&history.id)) {
                self.add_partition(&history).await?;
                added.push(history.id);
            }
            if plan == Plan::AbortHastily && number == count {
                let delay = self.produce_late(&history, transaction).await;
                // The abort is mostly hard on its heels.
                io.sleep(delay.min(world.millis(5..10)) + world.millis(0..2))
                    .await;
            } else {
                self.produce(&history, transaction).await?;
            }
            if world.chance(250) {
                clients.pause().await;
            }
        }
        if clients.load.commits_offsets && world.chance(600) {
            self.commit_offset(transaction.serial).await?;
            *has_offset = true;
        }
        match plan {
            Plan::Vanish => return None,
            Plan::Dawdle => {
                let share = 0.9 + world.rng().f32() / 5.0;
                (io.sleep(clients.load.transaction_timeout.mul_f32(share))).await;
            }
            _ => {}
        }
        let is_commit = !matches!(plan, Plan::Abort | Plan::AbortHastily);
        if is_commit {
            transaction.allow_commit();
        }
        self.end(is_commit).await?;
        transaction.decide(is_commit, "by EndTxn");
        Some(())
    }

    /// The transaction is over, and had its serial acknowledged as the group's offset.
    async fn read_offset_back(&mut self, transaction: &Transaction) {
        let request = fetch_offset(self.group()).with_require_stable(true);
        let (clients, mut failures) = (self.clients.clone(), 0);
        let is_up_to_date = |host| {
            let history = clients.offsets_history.borrow();
            history.as_ref().is_some_and(|it| it.is_up_to_date(host))
        };
        loop {
            if let Some(host) = self.locate(Peer::Group).await
                && is_up_to_date(host)
                && let Some(answer) = self.call(host, 7, &request).await
                && let Some(offset) = offset_in(&clients, &answer)
            {
                let witness = format_args!("by the offset {offset} on broker {host}");
                return transaction.decide(offset == transaction.serial, witness);
            }
            self.back_off(&mut failures).await;
        }
    }
}
