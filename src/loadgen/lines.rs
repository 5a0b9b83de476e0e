//! A producer's or consumer's connections, one in each lane. With retries, one that fails is
//! opened again when it is next needed.

use std::io;
use std::net::ToSocketAddrs;
use std::time::Duration;

use anyhow::Result;
use kafka_protocol::protocol::Request;
use mio::net::TcpStream;
use mio::{Registry, Token};

use super::link::Link;
use super::plan::BACKOFF;
use super::routes::{Routes, Table};
use super::run::{Run, nanos};
use super::session::Session;
use crate::client::{Connection, Connector};
use crate::config::SecurityProtocol;
use crate::tls::Stream;

const LANE_BITS: u32 = 32;
/// A thread waits for the handshake of a connection with TLS or a login, each step at most this long.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

/// When a producer or consumer can next do something, from the soonest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Next {
    Now,
    /// Once the groups have caught up.
    Paused,
    At(u64),
    /// Once a socket is ready or it is given records.
    Event,
}

/// The client and the lane of a connection.
pub fn owner_of(Token(token): Token) -> (usize, usize) {
    (token >> LANE_BITS, token & ((1 << LANE_BITS) - 1))
}

/// The cluster as one thread sees it.
pub struct Network {
    connector: Connector,
    registry: Registry,
    pub table: Table,
    /// The partitions of each lane.
    pub led: Vec<Vec<usize>>,
}

impl Network {
    pub fn new(connector: Connector, registry: Registry, table: Table) -> Self {
        let led = partitions_by_lane(&table);
        Self {
            connector,
            registry,
            table,
            led,
        }
    }

    /// Returns whether any route has changed.
    pub fn catch_up(&mut self, routes: &Routes) -> bool {
        let Some(table) = routes.newer_than(&self.table) else {
            return false;
        };
        (self.led, self.table) = (partitions_by_lane(&table), table);
        true
    }
}

fn partitions_by_lane(table: &Table) -> Vec<Vec<usize>> {
    let mut led = vec![Vec::new(); table.brokers.len()];
    for (partition, route) in table.routes.iter().enumerate() {
        led[route.lane].push(partition);
    }
    led
}

#[derive(Default)]
struct Line {
    link: Option<Link>,
    /// It is left alone until then.
    rest_ns: u64,
    dials: usize,
}

pub struct Lines {
    client: usize,
    /// Agreed at the start and kept, so that a thread never waits for a handshake under load.
    version: i16,
    lines: Vec<Line>,
}

impl Lines {
    /// Connects to the leaders of `partitions`, for requests of type `R`.
    pub fn open<R: Request>(
        client: usize,
        network: &Network,
        partitions: impl Iterator<Item = usize>,
        timeout: Duration,
    ) -> Result<Self> {
        let mut this = Self {
            client,
            version: R::VERSIONS.max,
            lines: Vec::new(),
        };
        this.widen(network);
        for lane in partitions.map(|partition| network.table.routes[partition].lane) {
            if this.lines[lane].link.is_none() {
                let connection =
                    Connection::open(&network.connector, &network.table.brokers[lane].1, timeout)?;
                this.version = connection.versions().newest::<R>(this.version)?;
                this.lines[lane].link = Some(this.adopt(lane, network, connection)?);
            }
        }
        Ok(this)
    }

    /// Makes room for brokers that have appeared. Returns the number of lanes.
    pub fn widen(&mut self, network: &Network) -> usize {
        self.lines.resize_with(network.led.len(), Line::default);
        self.lines.len()
    }

    pub fn connected(&mut self, lane: usize) -> Option<&mut Link> {
        self.lines[lane].link.as_mut()
    }

    /// The lane's connection, which starts to open if there is none.
    pub fn connect(&mut self, lane: usize, network: &Network) -> io::Result<&mut Link> {
        let link = match self.lines[lane].link.take() {
            Some(link) => link,
            None => self.dial(lane, network)?,
        };
        Ok(self.lines[lane].link.insert(link))
    }

    pub fn is_flushed(&self, lane: usize) -> bool {
        self.lines[lane].link.as_ref().is_none_or(Link::is_flushed)
    }

    /// When a lane that has failed may be used again, if not yet.
    pub fn resting_until(&self, lane: usize, now_ns: u64) -> Option<u64> {
        Some(self.lines[lane].rest_ns).filter(|rest_ns| *rest_ns > now_ns)
    }

    pub fn back_off(&mut self, lane: usize, now_ns: u64) {
        self.lines[lane].rest_ns = now_ns + nanos(BACKOFF);
    }

    /// Closes a connection that has failed. That ends a run without retries.
    pub fn give_up(&mut self, lane: usize, run: &Run, cause: &io::Error) -> Result<()> {
        anyhow::ensure!(run.load.retry, "{cause}");
        self.lines[lane].link = None;
        self.back_off(lane, run.now_ns());
        run.routes.doubt();
        Ok(())
    }

    fn dial(&mut self, lane: usize, network: &Network) -> io::Result<Link> {
        if network.connector.config().protocol != SecurityProtocol::Plaintext {
            let address = &network.table.brokers[lane].1;
            let connection = Connection::open(&network.connector, address, HANDSHAKE_TIMEOUT);
            return self.adopt(lane, network, connection.map_err(io::Error::other)?);
        }
        let addresses: Vec<_> = network.table.brokers[lane].1.to_socket_addrs()?.collect();
        // A name's addresses take turns, since a refusal comes only later.
        let turn = self.lines[lane].dials.checked_rem(addresses.len());
        self.lines[lane].dials += 1;
        let stream = TcpStream::connect(addresses[turn.ok_or(io::ErrorKind::NotFound)?])?;
        stream.set_nodelay(true)?;
        self.link(lane, network, Stream::plain(stream))
    }

    fn adopt(&self, lane: usize, network: &Network, connection: Connection) -> io::Result<Link> {
        let session = Session::new(connection.renew_at());
        let stream = connection.into_stream();
        stream.socket().set_nonblocking(true)?;
        let mut link = self.link(lane, network, stream.map(TcpStream::from_std))?;
        link.session = session;
        Ok(link)
    }

    fn link(&self, lane: usize, network: &Network, stream: Stream<TcpStream>) -> io::Result<Link> {
        let token = Token(self.client << LANE_BITS | lane);
        Link::new(
            network.connector.clone(),
            stream,
            self.version,
            &network.registry,
            token,
        )
    }
}

/// A lane whose oldest request is overdue, given when each lane's was `sent`.
pub fn overdue(
    run: &Run,
    mut sent: impl Iterator<Item = Option<u64>>,
    now_ns: u64,
) -> Option<(usize, io::Error)> {
    let timeout = run.load.request_timeout();
    let lane =
        sent.position(|sent_ns| sent_ns.is_some_and(|at_ns| at_ns + nanos(timeout) < now_ns))?;
    Some((
        lane,
        io::Error::other(format!("no answer to a request in {timeout:?}")),
    ))
}
