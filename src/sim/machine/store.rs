//! A stand-in for ZooKeeper, and for the client library: sessions, ephemeral nodes, watches, and
//! requests whose outcome the caller never learns.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{LocalBoxFuture, ready};

use super::process::Kernel;
use super::{Host, Network, Process, STORE_HOST};
use crate::sim::world::World;
use crate::store::{Children, Node, Op, Reply, SessionId, Store, StoreError, Watch, contract};

const LATENCY_US: u64 = 500;
const PING_INTERVAL: Duration = Duration::from_millis(100);

/// Fires when it is dropped.
struct Trigger {
    path: String,
    of_children: bool,
    _sender: oneshot::Sender<()>,
}

pub struct Ensemble {
    world: Rc<World>,
    network: Rc<Network>,
    session_timeout: Duration,
    nodes: RefCell<BTreeMap<String, Node>>,
    /// Whose each is, and when it was last heard from.
    sessions: RefCell<BTreeMap<SessionId, (Host, Duration)>>,
    sessions_made: Cell<i64>,
    clients: RefCell<Vec<Weak<Client>>>,
    outages: Cell<u32>,
    writes: Cell<u64>,
}

impl Ensemble {
    pub fn start(world: &Rc<World>, network: &Rc<Network>, timeout: Duration) -> Rc<Ensemble> {
        let ensemble = Rc::new(Ensemble {
            world: world.clone(),
            network: network.clone(),
            session_timeout: timeout,
            nodes: RefCell::default(),
            sessions: RefCell::default(),
            sessions_made: Cell::new(0),
            clients: RefCell::default(),
            outages: Cell::new(0),
            writes: Cell::new(0),
        });
        ensemble.clone().tick();
        ensemble
    }

    pub fn connect(self: &Rc<Self>, process: &Process) -> Rc<dyn Store> {
        let client = Client::new(self, Some(Rc::downgrade(&process.kernel)));
        self.clients.borrow_mut().push(Rc::downgrade(&client));
        client.ping();
        client
    }

    /// Reads at once, whatever is broken.
    pub fn observer(self: &Rc<Self>) -> Rc<dyn Store> {
        Client::new(self, None)
    }

    /// Rises with every change to the nodes.
    pub fn writes(&self) -> u64 {
        self.writes.get()
    }

    /// It answers nobody until each outage has ended.
    pub fn begin_outage(&self) {
        self.outages.update(|outages| outages + 1);
    }

    pub fn end_outage(&self) {
        self.outages.update(|outages| outages - 1);
    }

    pub fn expire_sessions_of(&self, host: Host) {
        self.end_sessions(|_, owner, _| owner == host);
    }

    fn end_sessions(&self, is_over: impl Fn(SessionId, Host, Duration) -> bool) {
        let mut sessions = self.sessions.borrow_mut();
        for (id, (host, _)) in
            sessions.extract_if(.., |id, (host, heard)| is_over(*id, *host, *heard))
        {
            tracing::info!("the store ends session {} of broker {host}", id.0);
            let nodes = self.nodes.borrow().clone();
            let owned = nodes.into_iter().filter(|(_, node)| node.owner == Some(id));
            let delete = |(path, Node { version, .. })| Op::Delete { path, version };
            let deletions: Vec<_> = owned.map(delete).collect();
            if !deletions.is_empty() {
                self.write(id, &deletions).unwrap();
            }
        }
    }

    fn clients(&self) -> Vec<Rc<Client>> {
        let mut clients = self.clients.borrow_mut();
        clients.retain(|client| client.strong_count() > 0);
        clients.iter().filter_map(Weak::upgrade).collect()
    }

    fn tick(self: Rc<Self>) {
        let now = self.world.now();
        if self.outages.get() > 0 {
            // A server that comes back gives every session its whole timeout again.
            let mut sessions = self.sessions.borrow_mut();
            sessions.values_mut().for_each(|(_, heard)| *heard = now);
        }
        self.clients().iter().for_each(|client| client.ping());
        self.end_sessions(|_, _, heard| now > heard + self.session_timeout);
        self.world.clone().after(PING_INTERVAL, || self.tick());
    }

    fn children(&self, path: &str) -> Children {
        let (nodes, prefix) = (self.nodes.borrow(), format!("{path}/"));
        let below = (nodes.range(prefix.clone()..))
            .map_while(|(path, node)| Some((path.strip_prefix(&prefix)?, node)));
        let children = below.filter(|(name, _)| !name.contains('/'));
        (children.map(|(name, node)| (name.to_owned(), node.clone()))).collect()
    }

    fn write(&self, session: SessionId, ops: &[Op]) -> Result<(), StoreError> {
        let mut nodes = self.nodes.borrow().clone();
        for op in ops {
            if let Op::CreateEphemeral { path, data } = op {
                contract::apply(&mut nodes, &contract::create(path, data))?;
                nodes.get_mut(path).unwrap().owner = Some(session);
            } else {
                contract::apply(&mut nodes, op)?;
            }
        }
        self.nodes.replace(nodes);
        self.writes.update(|writes| writes + 1);
        for op in ops.iter().filter(|op| !matches!(op, Op::Check { .. })) {
            let (path, parent) = (op.path(), op.path().rsplit_once('/').unwrap().0);
            self.world.witness(path.as_bytes());
            let is_touched = |trigger: &mut Trigger| match trigger.of_children {
                true => trigger.path == parent && !matches!(op, Op::Set { .. }),
                false => trigger.path == path,
            };
            for client in self.clients() {
                let mut triggers = client.triggers.borrow_mut();
                let fired: Vec<_> = triggers.extract_if(.., is_touched).collect();
                client.fired.borrow_mut().extend(fired);
                client.serve_soon();
            }
        }
        Ok(())
    }
}

/// Carries a request out, and gives what hands over its reply.
type Request = Box<dyn FnOnce(&Client, SessionId) -> Box<dyn FnOnce()>>;

struct Client {
    this: Weak<Client>,
    ensemble: Rc<Ensemble>,
    /// `None` for an observer.
    kernel: Option<Weak<Kernel>>,
    session: Cell<Option<SessionId>>,
    last_contact: Cell<Duration>,
    is_closed: Cell<bool>,
    /// They wait out a disconnection, even once their callers have been told that they failed.
    queued: RefCell<VecDeque<Request>>,
    is_serving_soon: Cell<bool>,
    last_reply: Cell<Duration>,
    triggers: RefCell<Vec<Trigger>>,
    fired: RefCell<Vec<Trigger>>,
}

fn failed<T>(why: &str) -> Result<T, StoreError> {
    Err(StoreError::Failed(why.to_owned()))
}

impl Client {
    fn new(ensemble: &Rc<Ensemble>, kernel: Option<Weak<Kernel>>) -> Rc<Client> {
        Rc::new_cyclic(|this| Client {
            this: this.clone(),
            ensemble: ensemble.clone(),
            kernel,
            session: Cell::new(None),
            last_contact: Cell::new(ensemble.world.now()),
            is_closed: Cell::new(false),
            queued: RefCell::default(),
            is_serving_soon: Cell::new(false),
            last_reply: Cell::default(),
            triggers: RefCell::default(),
            fired: RefCell::default(),
        })
    }

    /// Its machine, if the server hears from it.
    fn heard_host(&self) -> Option<Host> {
        let (kernel, ensemble) = (self.kernel.as_ref()?.upgrade()?, &self.ensemble);
        let is_heard = !kernel.is_paused.get()
            && ensemble.outages.get() == 0
            && ensemble.network.reaches(kernel.host, STORE_HOST);
        is_heard.then_some(kernel.host)
    }

    fn is_in_contact(&self) -> bool {
        let network = &self.ensemble.network;
        (self.heard_host()).is_some_and(|host| network.reaches(STORE_HOST, host))
    }

    fn ping(&self) {
        let (ensemble, now) = (&self.ensemble, self.ensemble.world.now());
        let Some(host) = self.heard_host().filter(|_| self.is_in_contact()) else {
            // The library gives a session up later than the server would, unless that is down.
            if now > self.last_contact.get() + ensemble.session_timeout.mul_f32(1.4) {
                self.lose_session();
            }
            return;
        };
        self.last_contact.set(now);
        let mut sessions = ensemble.sessions.borrow_mut();
        if self.session.get().is_none() && !self.is_closed.get() {
            ensemble.sessions_made.update(|made| made + 1);
            let id = SessionId(ensemble.sessions_made.get());
            sessions.insert(id, (host, now));
            self.session.set(Some(id));
        }
        match self.session.get().and_then(|id| sessions.get_mut(&id)) {
            Some((_, heard)) => *heard = now,
            None => self.lose_session(),
        }
        self.serve_soon();
    }

    fn lose_session(&self) {
        self.session.set(None);
        drop((self.queued.take(), self.triggers.take(), self.fired.take()));
    }

    fn serve_soon(&self) {
        let is_idle = self.queued.borrow().is_empty() && self.fired.borrow().is_empty();
        if !is_idle && !self.is_serving_soon.replace(true) {
            let (this, world) = (self.this.clone(), &self.ensemble.world);
            world.after(world.delay(LATENCY_US), move || {
                this.upgrade().inspect(|client| client.serve());
            });
        }
    }

    fn serve(&self) {
        self.is_serving_soon.set(false);
        let world = &self.ensemble.world;
        if self.is_in_contact() {
            self.fired.take();
        }
        let is_live = |id: &SessionId| self.ensemble.sessions.borrow().contains_key(id);
        while let Some(session) = self.heard_host().and(self.session.get()).filter(is_live) {
            let Some(request) = self.queued.borrow_mut().pop_front() else {
                return;
            };
            let is_dropped = world.chance(world.weather.get().lost_replies);
            let reply = (!is_dropped || world.chance(500)).then(|| request(self, session));
            if let Some(reply) = reply.filter(|_| !is_dropped && self.is_in_contact()) {
                let time = world.now() + world.delay(LATENCY_US);
                self.last_reply.update(|last| last.max(time));
                world.at(self.last_reply.get(), reply);
            }
        }
    }

    fn call<T: 'static>(
        &self,
        work: impl FnOnce(&Client, SessionId) -> Result<T, StoreError> + 'static,
    ) -> Reply<T> {
        if self.kernel.is_none() {
            return ready(work(self, SessionId(0))).boxed_local();
        } else if self.is_closed.get() {
            return ready(failed("the store is closed")).boxed_local();
        }
        // The request owns the sender, so the caller hears as soon as the request is dropped.
        let (sender, reply) = oneshot::channel();
        let sender = Rc::new(Cell::new(Some(sender)));
        let overdue = Rc::downgrade(&sender);
        (self.ensemble.world).after(self.ensemble.session_timeout, move || {
            drop(overdue.upgrade().map(|sender| sender.take()));
        });
        let request: Request = Box::new(move |client, session| {
            let result = work(client, session);
            Box::new(move || drop(sender.take().map(|sender| sender.send(result))))
        });
        self.queued.borrow_mut().push_back(request);
        self.serve_soon();
        (reply.map(|reply| reply.unwrap_or_else(|_| failed("no answer came")))).boxed_local()
    }

    fn read(&self, path: &str) -> Option<Node> {
        self.ensemble.nodes.borrow().get(path).cloned()
    }

    fn arm(&self, path: String, of_children: bool) -> Watch {
        let (sender, fired) = oneshot::channel();
        self.triggers.borrow_mut().push(Trigger {
            path,
            of_children,
            _sender: sender,
        });
        fired.map(drop).boxed_local()
    }
}

impl Store for Client {
    fn session(&self) -> Option<SessionId> {
        self.session.get()
    }

    fn get(&self, path: &str) -> Reply<Option<Node>> {
        let path = path.to_owned();
        self.call(move |client, _| Ok(client.read(&path)))
    }

    fn watch(&self, path: &str) -> Reply<(Option<Node>, Watch)> {
        let path = path.to_owned();
        self.call(move |client, _| Ok((client.read(&path), client.arm(path, false))))
    }

    fn children(&self, path: &str) -> Reply<Children> {
        let path = path.to_owned();
        self.call(move |client, _| Ok(client.ensemble.children(&path)))
    }

    fn watch_children(&self, path: &str) -> Reply<(Children, Watch)> {
        let path = path.to_owned();
        self.call(move |client, _| match client.read(&path) {
            Some(_) => Ok((client.ensemble.children(&path), client.arm(path, true))),
            None => Err(StoreError::NoNode(path)),
        })
    }

    fn multi(&self, ops: Vec<Op>) -> Reply<()> {
        self.call(move |client, session| client.ensemble.write(session, &ops))
    }

    fn close(&self) -> LocalBoxFuture<'static, ()> {
        let ended = self.call(|client, session| {
            client.ensemble.end_sessions(|id, _, _| id == session);
            client.lose_session();
            Ok(())
        });
        self.is_closed.set(true);
        ended.map(drop).boxed_local()
    }
}
