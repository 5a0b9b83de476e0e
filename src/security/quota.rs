//! What clients have used of their quotas.
//!
//! An account is one number: the moment by which its rate will have paid for all that it was
//! charged. Any shard changes that with an atomic operation, so it holds for the whole broker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{Context, SHA256};

use crate::metadata::{QuotaKind, Rate, Share};

/// Unused time is saved up to this. It also makes up for a client that comes back a little late.
pub const BURST: Duration = Duration::from_millis(250);

/// Of time spent on requests. Heartbeats wait for it too, and must still come within a session.
const REQUEST_DEBT_MAX: Duration = Duration::from_secs(10);
/// Of bytes. It fits a response's field.
const BYTE_DEBT_MAX: Duration = Duration::from_secs(24 * 3600);

/// Accounts in debt that no connection holds, on one shard.
const ABANDONED_MAX: usize = 10_000;
const SWEEP_FROM: usize = 1024;

pub struct Account {
    /// In bytes, or in nanoseconds of work.
    units_per_second: f64,
    debt_max: Duration,
    opened: Instant,
    /// In nanoseconds from `BURST` before `opened`.
    paid_at: AtomicU64,
}

/// When the rate starts to pay for a charge, and when it has.
#[derive(Clone, Copy)]
pub struct Slot {
    pub start: Instant,
    pub end: Instant,
}

impl Account {
    fn new(kind: QuotaKind, rate: Rate, now: Instant) -> Account {
        let (units_per_second, debt_max) = match kind {
            QuotaKind::RequestPercentage => (rate.get() / 100.0 * 1e9, REQUEST_DEBT_MAX),
            _ => (rate.get(), BYTE_DEBT_MAX),
        };
        Account {
            units_per_second,
            debt_max,
            opened: now,
            paid_at: AtomicU64::new(0),
        }
    }

    /// What the rate pays for in `BURST`.
    pub fn burst(&self) -> usize {
        (self.units_per_second * BURST.as_secs_f64()) as usize
    }

    fn cost(&self, units: usize) -> u64 {
        (units as f64 / self.units_per_second * 1e9) as u64
    }

    /// No earlier than `opened`.
    fn moment(&self, nanos: u64) -> Instant {
        self.opened + Duration::from_nanos(nanos).saturating_sub(BURST)
    }

    pub fn paid_at(&self) -> Instant {
        self.moment(self.paid_at.load(Relaxed))
    }

    pub fn charge(&self, now: Instant, units: usize) -> Slot {
        let earliest = now.saturating_duration_since(self.opened).as_nanos() as u64;
        let latest = earliest + (BURST + self.debt_max).as_nanos() as u64;
        let cost = self.cost(units);
        let end = |paid_at: u64| paid_at.max(earliest).saturating_add(cost).min(latest);
        let before = self.paid_at.update(Relaxed, Relaxed, end);
        Slot {
            start: self.moment(before),
            end: self.moment(end(before)),
        }
    }

    pub fn refund(&self, units: usize) {
        let cost = self.cost(units);
        (self.paid_at).update(Relaxed, Relaxed, |paid_at| paid_at.saturating_sub(cost));
    }
}

/// Names an account in a fixed size, however long the client id is. A new rate opens a new account.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccountId {
    digest: [u8; 32],
    kind: QuotaKind,
    rate: Rate,
}

impl AccountId {
    pub fn of(share: &Share<'_>) -> AccountId {
        let mut digest = Context::new(&SHA256);
        for name in [share.user, share.client_id] {
            digest.update(&name.map_or(usize::MAX, str::len).to_be_bytes());
            digest.update(name.unwrap_or("").as_bytes());
        }
        AccountId {
            digest: (digest.finish().as_ref().try_into()).expect("SHA-256 has 32 bytes"),
            kind: share.kind,
            rate: share.rate,
        }
    }

    /// Which of `count` keepers has the account.
    pub fn keeper(&self, count: usize) -> usize {
        usize::from(u16::from_be_bytes([self.digest[0], self.digest[1]])) % count
    }
}

/// Gives all who draw on one quota the same account.
#[derive(Default)]
pub struct Accounts {
    by_id: BTreeMap<AccountId, Arc<Account>>,
    after_sweep: usize,
}

impl Accounts {
    pub fn open(&mut self, id: AccountId, now: Instant) -> Arc<Account> {
        if self.by_id.len() >= SWEEP_FROM.max(2 * self.after_sweep) {
            self.sweep(now);
        }
        let new = || Arc::new(Account::new(id.kind, id.rate, now));
        self.by_id.entry(id).or_insert_with(new).clone()
    }

    /// A debt outlives its connections, so that reconnecting does not clear it.
    fn sweep(&mut self, now: Instant) {
        let mut abandoned = 0;
        self.by_id.retain(|_, account| {
            let is_held = Arc::strong_count(account) > 1;
            let is_owed = !is_held && account.paid_at() > now;
            abandoned += usize::from(is_owed);
            is_held || (is_owed && abandoned <= ABANDONED_MAX)
        });
        self.after_sweep = self.by_id.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(kind: QuotaKind, rate: f64, client_id: &str) -> AccountId {
        AccountId::of(&Share {
            kind,
            rate: Rate::new(rate).unwrap(),
            user: None,
            client_id: Some(client_id),
        })
    }

    #[test]
    fn any_number_of_senders_get_the_rate_between_them_after_any_rest() {
        for senders in [1, 7, 200] {
            let opened = Instant::now();
            let id = id(QuotaKind::ProducerByteRate, 1e6, "web");
            let account = Accounts::default().open(id, opened);
            let start = opened + Duration::from_secs(3600);
            let (mut next, mut passed) = (vec![start; senders], 0);
            loop {
                let at = next.iter_mut().min().unwrap();
                let slot = account.charge(*at, 100_000);
                if slot.start >= start + Duration::from_secs(10) {
                    break;
                }
                passed += 100_000;
                *at = slot.end.max(*at) + Duration::from_millis(20);
            }
            assert_eq!(passed, 10_300_000, "{senders} senders");
        }
    }

    #[test]
    fn time_is_a_share_of_one_core_and_its_debt_is_bounded() {
        let now = Instant::now();
        let account = Accounts::default().open(id(QuotaKind::RequestPercentage, 10.0, ""), now);
        let owed = account.charge(now, 100_000_000).end - now;
        assert_eq!(owed, Duration::from_secs(1) - BURST);
        account.refund(100_000_000);
        assert_eq!(account.paid_at(), now);
        assert_eq!(account.charge(now, usize::MAX).end - now, REQUEST_DEBT_MAX);
    }

    #[test]
    fn a_flood_of_client_ids_is_forgotten_and_a_held_account_is_not() {
        let (now, mut accounts) = (Instant::now(), Accounts::default());
        let id = |name: &str| id(QuotaKind::ProducerByteRate, 1.0, name);
        let held = accounts.open(id("held"), now);
        accounts.open(id("gone"), now).charge(now, 60);
        for number in 0..5 * SWEEP_FROM {
            accounts.open(id(&number.to_string()), now);
        }
        assert!(accounts.by_id.len() <= SWEEP_FROM);
        assert!(accounts.open(id("gone"), now).paid_at() > now);
        for number in 0..5 * ABANDONED_MAX {
            accounts.open(id(&number.to_string()), now).charge(now, 60);
            assert!(accounts.by_id.len() <= 2 * (ABANDONED_MAX + 1));
        }
        assert!(Arc::ptr_eq(&held, &accounts.open(id("held"), now)));
    }
}
