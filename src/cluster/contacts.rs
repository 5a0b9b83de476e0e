//! The controller's links to the brokers: finding them, dialing them, and noticing when they fail.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures::future::{join, poll_fn};
use futures::stream::{FuturesUnordered, StreamExt};

use super::Context;
use super::agent::Agent;
use super::inbox::{Event, Inbox};
use super::ledger::BROKER_IDS;
use super::link::Link;
use super::message::{Down, ToBroker, Up};
use super::registration::endpoints;
use super::wait::{Backoff, Trouble};
use crate::controller::{Image, Registration};
use crate::io::Signal;
use crate::metadata::{BrokerId, BrokerStatus, Endpoint};
use crate::peer::{self, PeerError, Purpose};

const HEARTBEATS_PER_TIMEOUT_MIN: u32 = 8;
const HEARTBEAT_INTERVAL_MAX: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Contact {
    /// Where it was last known to listen.
    endpoint: Option<Endpoint>,
    is_registered: bool,
    /// From its hello on.
    link: Option<Rc<ToBroker>>,
    /// Silence is counted in heartbeats, so that a pause of the controller's own fences nobody.
    missed: u32,
    is_lost: bool,
    /// Its port has refused us since it last spoke.
    is_down: bool,
    /// Whether a task keeps a link to it.
    is_attended: bool,
}

pub(super) struct Contacts<'a> {
    cx: &'a Context,
    agent: &'a Agent,
    inbox: &'a Inbox,
    epoch: i32,
    interval: Duration,
    missed_max: u32,
    contacts: RefCell<BTreeMap<BrokerId, Contact>>,
    discovered: Signal,
}

impl<'a> Contacts<'a> {
    pub fn new(
        cx: &'a Context,
        agent: &'a Agent,
        inbox: &'a Inbox,
        epoch: i32,
        image: &Image,
    ) -> Self {
        let timeout = cx.config.broker_session_timeout;
        let interval = HEARTBEAT_INTERVAL_MAX.min(timeout / HEARTBEATS_PER_TIMEOUT_MIN);
        let missed_max = timeout.div_duration_f64(interval).round() as u32;
        let mut contacts = BTreeMap::from([(cx.id(), Contact::default())]);
        for broker in image.brokers().values() {
            let contact = contacts.entry(broker.id).or_default();
            contact.endpoint = broker.replication.clone();
            contact.is_lost = broker.status == BrokerStatus::Fenced;
        }
        // A controller that fell silent has used up most of its time already.
        if let Some((predecessor, at)) = agent.last_heard()
            && predecessor != cx.id()
            && let Some(contact) = contacts.get_mut(&predecessor)
        {
            let missed = (cx.io.now() - at).div_duration_f64(interval) as u32;
            contact.missed = missed.min(missed_max - missed_max / 4);
        }
        Contacts {
            cx,
            agent,
            inbox,
            epoch,
            interval,
            missed_max,
            contacts: RefCell::new(contacts),
            discovered: Signal::default(),
        }
    }

    /// Never returns. A single node has nobody to find or to lose.
    pub async fn run(&self) {
        if self.cx.config.cluster.is_none() {
            return self.attend(self.cx.id()).await;
        }
        let mut tasks = FuturesUnordered::new();
        let attend_all = poll_fn(|context| {
            self.discovered.register(context);
            for (id, contact) in self.contacts.borrow_mut().iter_mut() {
                if !std::mem::replace(&mut contact.is_attended, true) {
                    tasks.push(self.attend(*id));
                }
            }
            while let Poll::Ready(Some(())) = tasks.poll_next_unpin(context) {}
            Poll::<()>::Pending
        });
        join(attend_all, join(self.discover(), self.send_heartbeats())).await;
    }

    fn with<T>(&self, id: BrokerId, change: impl FnOnce(&mut Contact) -> T) -> T {
        change(self.contacts.borrow_mut().entry(id).or_default())
    }

    async fn discover(&self) {
        let mut backoff = Backoff::default();
        loop {
            let Ok((children, watch)) = self.cx.store.watch_children(BROKER_IDS).await else {
                backoff.pause(&self.cx.io).await;
                continue;
            };
            let registered = endpoints(&children);
            for (id, contact) in self.contacts.borrow_mut().iter_mut() {
                contact.is_registered = registered.contains_key(id);
            }
            for (id, endpoint) in registered {
                self.with(id, |contact| {
                    contact.is_registered = true;
                    contact.endpoint = Some(endpoint);
                });
            }
            self.discovered.notify();
            self.cx.await_change(watch).await;
        }
    }

    async fn send_heartbeats(&self) {
        loop {
            self.cx.io.sleep(self.interval).await;
            let mut silent = Vec::new();
            for (id, contact) in self.contacts.borrow_mut().iter_mut() {
                contact.missed = contact.missed.saturating_add(1);
                if contact.missed > self.missed_max && !contact.is_lost {
                    silent.push(*id);
                } else if let Some(link) = &contact.link {
                    link.send(Down::Heartbeat);
                }
            }
            if !silent.is_empty() && self.is_cut_off() {
                self.inbox.push(Event::CutOff);
            }
            for id in silent {
                self.lose(id, "it has been silent for broker.session.timeout.ms");
            }
            self.inbox.tick();
        }
    }

    /// Whether most of the brokers that ZooKeeper still hears from are silent to us. The fault is
    /// then probably ours.
    fn is_cut_off(&self) -> bool {
        let contacts = self.contacts.borrow();
        let running = contacts
            .iter()
            .filter(|(_, contact)| contact.is_registered && !contact.is_down);
        let silent = running
            .clone()
            .filter(|(id, contact)| **id != self.cx.id() && contact.missed > self.missed_max / 2);
        2 * silent.count() > running.count()
    }

    fn lose(&self, id: BrokerId, cause: &'static str) {
        self.with(id, |contact| {
            if let Some(link) = contact.link.take() {
                link.close();
            }
            if !std::mem::replace(&mut contact.is_lost, true) {
                self.inbox.push(Event::Lost(id, cause));
            }
        });
    }

    /// Keeps a link to the broker. Never returns.
    async fn attend(&self, id: BrokerId) {
        let io = &self.cx.io;
        let (mut backoff, mut trouble) = (Backoff::default(), Trouble::default());
        loop {
            match self.connect(id).await {
                Ok(link) => {
                    if let Some(hello) = self.await_hello(id, &link).await {
                        backoff = Backoff::default();
                        trouble.clear();
                        self.listen(hello, Rc::new(link)).await;
                    }
                }
                Err(error) if error.is_refusal() => {
                    self.with(id, |contact| contact.is_down = true);
                    self.lose(id, "its replication listener is gone");
                }
                // Silence tells, in time, whether these are more than a passing fault.
                Err(PeerError::Io(_) | PeerError::TimedOut) if !self.is_awaited(id) => {}
                Err(error) => trouble.report(format!("cannot connect to broker {id}: {error}")),
            }
            backoff.pause(io).await;
        }
    }

    /// Whether the broker says that it is running, and yet has been given up for lost.
    fn is_awaited(&self, id: BrokerId) -> bool {
        self.with(id, |contact| contact.is_registered && contact.is_lost)
    }

    async fn connect(&self, id: BrokerId) -> Result<ToBroker, PeerError> {
        let (cx, epoch) = (self.cx, self.epoch);
        if id == cx.id() {
            let (link, far) = Link::pair();
            self.agent.offer(id, epoch, far);
            return Ok(link);
        }
        // The port of a broker that is gone may be someone else's by now.
        let worth_dialing = |contact: &mut Contact| {
            let endpoint = contact.endpoint.clone();
            endpoint.filter(|_| contact.is_registered || !contact.is_lost)
        };
        let endpoint = self.discovered.until(|| self.with(id, worth_dialing)).await;
        let socket = peer::dial(&cx.io, &cx.credentials, id, &endpoint, Purpose::Control).await?;
        let link = Link::over(&cx.io, socket);
        link.send(Down::Greeting { epoch });
        Ok(link)
    }

    async fn await_hello(&self, id: BrokerId, link: &ToBroker) -> Option<Registration> {
        let deadline = self.cx.io.now() + self.cx.config.broker_session_timeout;
        match self.cx.io.within(deadline, link.receive()).await?? {
            Up::Hello(hello) if hello.id == id => Some(hello),
            _ => None,
        }
    }

    /// Returns when the link has closed.
    async fn listen(&self, hello: Registration, link: Rc<ToBroker>) {
        let id = hello.id;
        self.with(id, |contact| {
            contact.link = Some(link.clone());
            (contact.missed, contact.is_lost, contact.is_down) = (0, false, false);
        });
        self.inbox.push(Event::Hello(hello, link.clone()));
        while let Some(message) = link.receive().await {
            match message {
                Up::Alive => self.with(id, |contact| contact.missed = 0),
                message => self.inbox.take_message(id, &link, message),
            }
        }
        self.with(id, |contact| contact.link = None);
    }
}
