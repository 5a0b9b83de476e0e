//! TCP between the machines. Bytes arrive in order, however late. A cut link holds them back, as
//! retransmission does, and a machine that loses power tells its peers nothing.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};

use super::{HOSTS, Host};
use crate::sim::world::World;

const LATENCY_US: u64 = 200;

pub fn address_of(host: Host, port: u16) -> SocketAddr {
    (Ipv4Addr::new(127, 0, 1, host as u8), port).into()
}

fn host_of(address: SocketAddr) -> Host {
    (0..HOSTS)
        .find(|host| address_of(*host, address.port()) == address)
        .unwrap_or_else(|| panic!("{address} is no machine's"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Socket {
    Listener(Host, u16),
    /// The other end of the connection has this number with its last bit flipped.
    End(usize),
}

enum Packet {
    Connect(u16),
    Accepted,
    Data(Bytes),
    Finished,
    Error(ErrorKind),
}

#[derive(Default)]
struct End {
    host: Host,
    /// On their way here, with the earliest time of arrival.
    incoming: VecDeque<(Duration, Packet)>,
    held_until: Duration,
    received: VecDeque<Bytes>,
    /// Bytes that are incoming or received.
    unread: usize,
    is_connected: bool,
    peer_has_finished: bool,
    is_closed: bool,
    error: Option<ErrorKind>,
}

#[derive(Clone, Copy, Default)]
struct Link {
    cuts: u32,
    extra_delay: Duration,
}

#[derive(Default)]
struct State {
    ends: Vec<End>,
    /// The connections that wait to be accepted.
    listeners: BTreeMap<Socket, VecDeque<usize>>,
    links: [[Link; HOSTS]; HOSTS],
    is_off: [bool; HOSTS],
    watchers: BTreeMap<Socket, Vec<Box<dyn FnOnce()>>>,
}

pub struct Network {
    world: Rc<World>,
    /// The most that a sender may be ahead of its reader.
    window_bytes: usize,
    state: RefCell<State>,
}

fn end_of(socket: Socket) -> usize {
    match socket {
        Socket::End(end) => end,
        Socket::Listener(..) => panic!("a listener is used as a connection"),
    }
}

impl Network {
    pub fn new(world: Rc<World>, window_bytes: usize) -> Rc<Network> {
        Rc::new(Network {
            world,
            window_bytes,
            state: RefCell::default(),
        })
    }

    pub fn listen(&self, host: Host, port: u16) -> Socket {
        let socket = Socket::Listener(host, port);
        let listeners = &mut self.state.borrow_mut().listeners;
        assert!(listeners.insert(socket, VecDeque::new()).is_none());
        socket
    }

    pub fn connect(self: &Rc<Self>, from: Host, to: SocketAddr) -> Socket {
        let end = self.state.borrow().ends.len();
        let pair = [from, host_of(to)].map(|host| End {
            host,
            ..End::default()
        });
        self.state.borrow_mut().ends.extend(pair);
        self.transmit(end, Packet::Connect(to.port()));
        Socket::End(end)
    }

    pub fn try_accept(&self, listener: Socket) -> Option<Socket> {
        let mut state = self.state.borrow_mut();
        let end = state.listeners.get_mut(&listener)?.pop_front()?;
        Some(Socket::End(end))
    }

    pub fn peer_address(&self, socket: Socket) -> SocketAddr {
        let peer = end_of(socket) ^ 1;
        address_of(self.state.borrow().ends[peer].host, peer as u16)
    }

    pub fn error(&self, socket: Socket) -> io::Result<()> {
        let error = self.state.borrow().ends[end_of(socket)].error;
        error.map_or(Ok(()), |kind| Err(kind.into()))
    }

    /// How many bytes a send may take now.
    pub fn room(&self, socket: Socket) -> io::Result<usize> {
        self.error(socket)?;
        let (ends, end) = (&self.state.borrow().ends, end_of(socket));
        let room = self.window_bytes.saturating_sub(ends[end ^ 1].unread);
        Ok(if ends[end].is_connected { room } else { 0 })
    }

    /// There must be room.
    pub fn send(self: &Rc<Self>, socket: Socket, bytes: Bytes) {
        self.world.witness(&bytes);
        self.state.borrow_mut().ends[end_of(socket) ^ 1].unread += bytes.len();
        self.transmit(end_of(socket), Packet::Data(bytes));
    }

    /// Fills the buffer's spare capacity. `None` if it would have to wait.
    pub fn try_receive(&self, socket: Socket, buffer: &mut BytesMut) -> Option<io::Result<usize>> {
        let mut state = self.state.borrow_mut();
        let end = &mut state.ends[end_of(socket)];
        if end.received.is_empty() {
            let error = end.error.map(|kind| Err(kind.into()));
            return end.peer_has_finished.then_some(Ok(0)).or(error);
        }
        let spare = buffer.capacity() - buffer.len();
        let wanted = self.world.count(spare.min(end.unread));
        let mut count = 0;
        while let Some(bytes) = end.received.front_mut().filter(|_| count < wanted) {
            let taken = bytes.len().min(wanted - count);
            buffer.extend_from_slice(&bytes[..taken]);
            bytes.advance(taken);
            count += taken;
            end.received.pop_front_if(|bytes| bytes.is_empty());
        }
        let was_full = end.unread >= self.window_bytes;
        end.unread -= count;
        drop(state);
        if was_full {
            self.notify(Socket::End(end_of(socket) ^ 1));
        }
        Some(Ok(count))
    }

    /// Calls `watcher` once, when an operation that had to wait on the socket may not have to.
    pub fn watch(&self, socket: Socket, watcher: impl FnOnce() + 'static) {
        let watchers = &mut self.state.borrow_mut().watchers;
        watchers.entry(socket).or_default().push(Box::new(watcher));
    }

    fn notify(&self, socket: Socket) {
        let watchers = self.state.borrow_mut().watchers.remove(&socket);
        watchers.into_iter().flatten().for_each(|watcher| watcher());
    }

    pub fn close(self: &Rc<Self>, socket: Socket) {
        let mut state = self.state.borrow_mut();
        state.watchers.remove(&socket);
        let Socket::End(index) = socket else {
            let waiting = state.listeners.remove(&socket);
            drop(state);
            return waiting.into_iter().flatten().for_each(|end| {
                self.close(Socket::End(end));
            });
        };
        let end = &mut state.ends[index];
        end.is_closed = true;
        let last = match std::mem::take(&mut end.received).is_empty() {
            true => Packet::Finished,
            false => Packet::Error(ErrorKind::ConnectionReset),
        };
        drop(state);
        self.transmit(index, last);
    }

    fn transmit(self: &Rc<Self>, from: usize, packet: Packet) {
        let mut state = self.state.borrow_mut();
        let (source, target) = (state.ends[from].host, state.ends[from ^ 1].host);
        if state.is_off[source] {
            return;
        }
        let delay = self.world.delay(LATENCY_US) + state.links[source][target].extra_delay;
        let time = self.world.now() + delay;
        state.ends[from ^ 1].incoming.push_back((time, packet));
        self.deliver_at(time, from ^ 1);
    }

    fn deliver_at(self: &Rc<Self>, time: Duration, end: usize) {
        let network = self.clone();
        self.world.at(time, move || {
            while let Some(packet) = network.next_arrival(end) {
                network.deliver(end, packet);
            }
        });
    }

    fn next_arrival(&self, index: usize) -> Option<Packet> {
        let hosts = [index ^ 1, index].map(|end| self.state.borrow().ends[end].host);
        let is_open = self.reaches(hosts[0], hosts[1]);
        let end = &mut self.state.borrow_mut().ends[index];
        let is_due = |time: Duration| is_open && time.max(end.held_until) <= self.world.now();
        Some(end.incoming.pop_front_if(|(time, _)| is_due(*time))?.1)
    }

    fn deliver(self: &Rc<Self>, index: usize, packet: Packet) {
        let mut guard = self.state.borrow_mut();
        let state = &mut *guard;
        let (end, mut changed, mut answer) = (&mut state.ends[index], Socket::End(index), None);
        match packet {
            Packet::Connect(port) => {
                changed = Socket::Listener(end.host, port);
                let waiting = state.listeners.get_mut(&changed);
                (end.is_connected, end.is_closed) = (waiting.is_some(), waiting.is_none());
                answer = Some(match waiting.map(|waiting| waiting.push_back(index)) {
                    Some(()) => Packet::Accepted,
                    None => Packet::Error(ErrorKind::ConnectionRefused),
                });
            }
            Packet::Data(_) if end.is_closed || end.error.is_some() => {
                answer = Some(Packet::Error(ErrorKind::ConnectionReset));
            }
            Packet::Data(bytes) => end.received.push_back(bytes),
            Packet::Accepted => end.is_connected = true,
            Packet::Finished => end.peer_has_finished = true,
            Packet::Error(kind) => end.error = end.error.or(Some(kind)),
        }
        drop(guard);
        if let Some(answer) = answer {
            self.transmit(index, answer);
        }
        self.notify(changed);
    }

    pub fn reaches(&self, from: Host, to: Host) -> bool {
        let state = self.state.borrow();
        state.links[from][to].cuts == 0 && !state.is_off[to]
    }

    /// Nothing passes in this direction until each cut has been mended.
    pub fn cut(&self, from: Host, to: Host) {
        self.state.borrow_mut().links[from][to].cuts += 1;
    }

    pub fn mend(self: &Rc<Self>, from: Host, to: Host) {
        self.state.borrow_mut().links[from][to].cuts -= 1;
        self.retransmit();
    }

    pub fn slow_down(&self, from: Host, to: Host, extra_delay: Duration) {
        self.state.borrow_mut().links[from][to].extra_delay = extra_delay;
    }

    fn retransmit(self: &Rc<Self>) {
        for (index, end) in self.state.borrow().ends.iter().enumerate() {
            if !end.incoming.is_empty() {
                self.deliver_at(self.world.now() + self.world.millis(0..20), index);
            }
        }
    }

    /// Comes before the machine's sockets are closed. What it had sent but not delivered is lost.
    pub fn power_off(&self, host: Host) {
        let state = &mut *self.state.borrow_mut();
        state.is_off[host] = true;
        for index in 0..state.ends.len() {
            if state.ends[index ^ 1].host == host {
                state.ends[index].incoming.clear();
            }
        }
    }

    /// Peers that had filled their window probe it, and learn that the connection is gone.
    pub fn power_on(self: &Rc<Self>, host: Host) {
        if !std::mem::take(&mut self.state.borrow_mut().is_off[host]) {
            return;
        }
        let count = self.state.borrow().ends.len();
        for index in 0..count {
            let state = self.state.borrow();
            let (end, peer) = (&state.ends[index], &state.ends[index ^ 1]);
            let is_awaited = end.unread >= self.window_bytes || !peer.is_connected;
            if end.host == host && end.is_closed && is_awaited {
                drop(state);
                self.transmit(index, Packet::Error(ErrorKind::ConnectionReset));
            }
        }
        self.retransmit();
    }

    /// One end of an open connection, with the machines that it receives from and is on.
    pub fn pick_end(&self) -> Option<(Socket, Host, Host)> {
        let ends = &self.state.borrow().ends;
        let is_open = |end: usize| ends[end].is_connected && !ends[end].is_closed;
        let open = (0..ends.len()).filter(|end| is_open(*end) && is_open(end ^ 1));
        let end = self.world.pick(&open.collect::<Vec<_>>())?;
        Some((Socket::End(end), ends[end ^ 1].host, ends[end].host))
    }

    /// This end learns of it now, and the other when it next sends.
    pub fn reset(self: &Rc<Self>, socket: Socket) {
        self.deliver(end_of(socket), Packet::Error(ErrorKind::ConnectionReset));
    }

    /// Nothing arrives at this end for a while, though other connections go on.
    pub fn hold(self: &Rc<Self>, socket: Socket, duration: Duration) {
        let until = self.world.now() + duration;
        self.state.borrow_mut().ends[end_of(socket)].held_until = until;
        self.deliver_at(until, end_of(socket));
    }
}
