//! Holds the replicas that are catching up to the broker's two rates.
//!
//! The first shard keeps the accounts of all, so one busy partition can use the whole rate. They
//! are kept in bytes, so a new rate applies to what is still owed.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::Replication;
use crate::config::Side;
use crate::io::ShardId;
use crate::shard::{Shard, Tap};

const ACCOUNTANT: ShardId = ShardId(0);

/// A leader sends this much of its rate at a time, and this much that went unused is made up for.
const BURST: Duration = Duration::from_millis(100);

/// How soon those who wait notice a new rate, or that they are no longer throttled.
const RECHECK: Duration = Duration::from_millis(250);

const PAUSE_MIN: Duration = Duration::from_millis(1);

/// Running totals, in bytes.
pub struct Account {
    charged: f64,
    paid: f64,
    updated: Instant,
}

impl Account {
    pub fn new(now: Instant) -> Account {
        Account {
            charged: 0.0,
            paid: 0.0,
            updated: now,
        }
    }

    fn accrue(&mut self, now: Instant, rate: f64) {
        let elapsed = now - std::mem::replace(&mut self.updated, now);
        let most = self.charged + rate * BURST.as_secs_f64();
        self.paid = most.min(self.paid + rate * elapsed.as_secs_f64());
    }

    /// Gives the total that has to be paid before these bytes are.
    fn charge(&mut self, now: Instant, rate: f64, bytes: usize) -> f64 {
        self.accrue(now, rate);
        self.charged += bytes as f64;
        self.charged
    }

    /// How long to wait before asking again, unless `total` is paid.
    fn pause(&mut self, now: Instant, rate: f64, total: f64) -> Option<Duration> {
        self.accrue(now, rate);
        let wait = Duration::try_from_secs_f64((total - self.paid) / rate);
        (self.paid < total).then(|| wait.unwrap_or(RECHECK).clamp(PAUSE_MIN, RECHECK))
    }
}

fn rate(shard: &Shard, side: Side) -> f64 {
    let rate = shard.config.layers(&shard.settings()).throttled_rate(side);
    rate.unwrap_or(u64::MAX) as f64
}

/// Charges `bytes` at once, and resolves when the rate has covered them.
pub fn pay(shard: &Shard, side: Side, bytes: usize) -> impl Future<Output = ()> + use<> {
    let pay = move |replication: Rc<Replication>| async move {
        let (shard, account) = (&replication.shard, &replication.accounts[side as usize]);
        let io = &shard.io;
        let total = (account.borrow_mut()).charge(io.now(), rate(shard, side), bytes);
        let pause = || (account.borrow_mut()).pause(io.now(), rate(shard, side), total);
        while let Some(pause) = pause() {
            io.sleep(pause).await;
        }
    };
    shard.mesh.call(ACCOUNTANT, pay)
}

/// Holds back the throttled subscriptions of a leader's connection, while its others go on.
#[derive(Default)]
pub struct Gate {
    is_paying: Cell<bool>,
    /// In the order of their turns.
    held: RefCell<Vec<Weak<dyn Tap>>>,
    held_slots: RefCell<FxHashSet<u32>>,
}

impl Gate {
    /// How much may be read now, after `spent` bytes that are not charged yet.
    pub fn allowance(&self, shard: &Shard, spent: usize) -> usize {
        let burst = (rate(shard, Side::Leader) * BURST.as_secs_f64()) as usize;
        match self.is_paying.get() {
            true => 0,
            false => burst.max(1).saturating_sub(spent),
        }
    }

    /// The subscription is told of a change when it should try again.
    pub fn hold(&self, slot: u32, subscription: Weak<dyn Tap>) {
        if self.held_slots.borrow_mut().insert(slot) {
            self.held.borrow_mut().push(subscription);
        }
    }

    /// Shuts the gate until `bytes` are paid for.
    pub fn charge(self: &Rc<Self>, shard: &Shard, bytes: usize) {
        self.is_paying.set(true);
        let (gate, io) = (self.clone(), shard.io.clone());
        let paid = pay(shard, Side::Leader, bytes);
        shard.io.spawn(async move {
            let mut paid = pin!(paid);
            while gate.is_paying.get() {
                let is_paid = io.within(io.now() + RECHECK, &mut paid).await.is_some();
                gate.is_paying.set(!is_paid);
                gate.held_slots.take();
                for subscription in gate.held.take().iter().filter_map(Weak::upgrade) {
                    subscription.on_change(true);
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pays for `bytes` from `now` on, and moves `now` to when that is done.
    fn pay(account: &mut Account, now: &mut Instant, rate: f64, bytes: usize) {
        let total = account.charge(*now, rate, bytes);
        while let Some(pause) = account.pause(*now, rate, total) {
            *now += pause;
        }
    }

    #[test]
    fn bytes_pass_at_the_rate_and_idle_time_buys_only_one_burst() {
        let mut now = Instant::now();
        let mut account = Account::new(now);
        now += Duration::from_secs(3600);
        let start = now;
        for _ in 0..100 {
            pay(&mut account, &mut now, 1e6, 100_000);
            // The time that it takes to send them is not lost.
            now += Duration::from_millis(20);
        }
        let took = (now - start).as_secs_f64();
        assert!((9.9..9.95).contains(&took), "{took}");
    }

    #[test]
    fn a_new_rate_applies_to_what_is_owed() {
        let start = Instant::now();
        let mut account = Account::new(start);
        let total = account.charge(start, 0.0, 1 << 20);
        let later = start + Duration::from_secs(3600);
        assert_eq!(account.pause(later, 0.0, total), Some(RECHECK));
        assert_eq!(account.pause(later + RECHECK, 1024.0, total), Some(RECHECK));
        assert_eq!(account.pause(later + 2 * RECHECK, 1e7, total), None);
    }
}
