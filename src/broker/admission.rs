//! Counts the connections of clients, and decides which to take and when.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::config::{AddressLimits, Admission, Config};
use crate::io::ShardId;

/// A second's worth of connections may come at once.
const BURST: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub(super) enum Full {
    #[error("{0} are open; see max.connections and `ulimit -n`")]
    Broker(usize),
    #[error("{0} are open on its listener; see listener.name.NAME.max.connections")]
    Listener(usize),
    #[error("{0} are open from its address; see max.connections.per.ip")]
    Address(usize),
}

/// What one connection is counted under.
#[derive(Clone, Copy, Debug)]
pub(super) struct Seat {
    pub shard: ShardId,
    listener: usize,
    address: IpAddr,
}

/// The broker's, or one listener's.
struct Account {
    limits: Admission,
    open: usize,
    /// When the connections so far will have been paid for, at the highest rate.
    paid_at: Instant,
}

impl Account {
    /// When one more connection may start.
    fn book(&mut self, now: Instant) -> Instant {
        self.paid_at = self.paid_at.max(now) + Duration::from_secs(1) / self.limits.rate_max;
        now + (self.paid_at - now).saturating_sub(BURST)
    }
}

pub(super) struct Seats {
    broker: Account,
    listeners: Vec<Account>,
    by_shard: Vec<usize>,
    address_limits: AddressLimits,
    by_address: BTreeMap<IpAddr, usize>,
}

impl Seats {
    pub fn new(config: &Config, connections_max: usize, now: Instant) -> Seats {
        let account = |limits| Account {
            limits,
            open: 0,
            paid_at: now,
        };
        Seats {
            broker: account(Admission {
                connections_max,
                ..config.admission
            }),
            listeners: (config.listeners.iter().map(|it| account(it.admission))).collect(),
            by_shard: vec![0; config.shards.len()],
            address_limits: config.address_limits.clone(),
            by_address: BTreeMap::new(),
        }
    }

    /// On the shard that has the fewest connections.
    pub fn take(&mut self, listener: usize, address: IpAddr) -> Result<Seat, Full> {
        let (broker, own) = (&mut self.broker, &mut self.listeners[listener]);
        let from_address = self.by_address.get(&address).copied().unwrap_or(0);
        if broker.open >= broker.limits.connections_max {
            return Err(Full::Broker(broker.open));
        } else if own.open >= own.limits.connections_max {
            return Err(Full::Listener(own.open));
        } else if from_address >= self.address_limits.of(address) {
            return Err(Full::Address(from_address));
        }
        let shards = ShardId::all(self.by_shard.len());
        let shard = shards.min_by_key(|shard| self.by_shard[shard.index()]);
        let shard = shard.expect("there is a shard");
        broker.open += 1;
        own.open += 1;
        self.by_shard[shard.index()] += 1;
        self.by_address.insert(address, from_address + 1);
        Ok(Seat {
            shard,
            listener,
            address,
        })
    }

    /// When a connection that has just taken a seat may start, under the limits on their rate.
    pub fn start_time(&mut self, seat: Seat, now: Instant) -> Instant {
        (self.broker.book(now)).max(self.listeners[seat.listener].book(now))
    }

    pub fn leave(&mut self, seat: Seat) {
        self.broker.open -= 1;
        self.listeners[seat.listener].open -= 1;
        self.by_shard[seat.shard.index()] -= 1;
        if let Some(count @ 2..) = self.by_address.remove(&seat.address) {
            self.by_address.insert(seat.address, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTENERS: [&str; 2] = [
        "listeners=IN://localhost:1,OUT://localhost:2",
        "listener.security.protocol.map=IN:PLAINTEXT,OUT:PLAINTEXT",
    ];

    fn seats(sets: &[&str], now: Instant) -> Seats {
        Seats::new(&Config::with(&[&LISTENERS, sets].concat()), 5, now)
    }

    fn host(last: u8) -> IpAddr {
        [127, 0, 0, last].into()
    }

    #[test]
    fn each_limit_refuses_until_a_seat_is_left() {
        let sets = [
            "listener.name.out.max.connections=1",
            "max.connections.per.ip=2",
            "max.connections.per.ip.overrides=127.0.0.2:9, [::1]:0",
        ];
        let mut seats = seats(&sets, Instant::now());
        let first = seats.take(1, host(1)).unwrap();
        assert_eq!(seats.take(1, host(2)).unwrap_err(), Full::Listener(1));
        seats.take(0, host(1)).unwrap();
        assert_eq!(seats.take(0, host(1)).unwrap_err(), Full::Address(2));
        let barred = "::1".parse().unwrap();
        assert_eq!(seats.take(0, barred).unwrap_err(), Full::Address(0));
        for _ in 0..3 {
            seats.take(0, host(2)).unwrap();
        }
        assert_eq!(seats.take(0, host(2)).unwrap_err(), Full::Broker(5));
        seats.leave(first);
        seats.take(1, host(1)).unwrap();
    }

    #[test]
    fn connections_past_the_rate_wait_and_another_listeners_do_not() {
        let now = Instant::now();
        let mut seats = seats(&["listener.name.out.max.connection.creation.rate=2"], now);
        let mut delay_ms = |listener| {
            let seat = seats.take(listener, host(1)).unwrap();
            (seats.start_time(seat, now) - now).as_millis()
        };
        assert_eq!([1, 1, 1, 1, 0].map(&mut delay_ms), [0, 0, 500, 1000, 0]);
    }
}
