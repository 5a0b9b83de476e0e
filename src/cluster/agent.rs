//! A broker's side of the control link. It follows the controller with the highest epoch, has the
//! host apply what that sends, and only then answers whoever waited for it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::future::join3;

use super::forward::Forwarder;
use super::handle::Caller;
use super::message::{Down, ToController, Up};
use super::view::View;
use super::wait::Flag;
use super::{ClusterError, Context, Host, Identity};
use crate::controller::{Image, LogEndQuery, Record, Registration, Reply};
use crate::io::{Queue, Signal};
use crate::metadata::{BrokerEpoch, BrokerId, TopicId};

/// A host that takes longer over one update is stuck, and its broker falls silent to be fenced.
const UPDATE_TIME_MAX: Duration = Duration::from_secs(60);

/// What must wait until the host has applied the records that came before it.
#[derive(Default)]
struct Deferred {
    answers: Vec<(Caller, Result<Reply, ClusterError>)>,
    /// The controller repeats a query that is not answered, so a few are enough to keep.
    queries: Vec<LogEndQuery>,
}

const QUERIES_DEFERRED_MAX: usize = 64;

pub(super) struct Agent {
    cx: Rc<Context>,
    pub forwarder: Forwarder,
    hello: RefCell<Registration>,
    /// The highest that this broker has seen.
    controller_epoch: Cell<i32>,
    /// The latest link to be accepted, and its controller.
    link: RefCell<Option<(BrokerId, Rc<ToController>)>>,
    link_is_new: Flag,
    link_ended: Signal,
    last_heard: Cell<Option<(BrokerId, Instant)>>,
    heartbeat_came: Flag,
    view: RefCell<View>,
    deferred: RefCell<Deferred>,
    publishing_is_due: Flag,
    /// Deleted topics whose directories the host may still have.
    purging: Queue<TopicId>,
    updating_since: Cell<Option<Instant>>,
    /// As the host has it.
    own_epoch: Cell<Option<BrokerEpoch>>,
    published: Signal,
    is_closed: Cell<bool>,
}

impl Agent {
    /// The host has `image`, which was stored in `controller_epoch` or before.
    pub fn new(cx: Rc<Context>, identity: Identity, image: Image, controller_epoch: i32) -> Agent {
        let hello = Registration {
            id: cx.id(),
            incarnation: cx.incarnation,
            listeners: identity.listeners,
            replication: identity.replication,
            rack: cx.config.rack.clone(),
            directories: identity.directories,
            clean_epoch: identity.clean_epoch,
            min_insync_replicas: cx.config.log.min_insync_replicas,
            stopping: false,
        };
        Agent {
            forwarder: Forwarder::new(cx.io.clone()),
            hello: RefCell::new(hello),
            controller_epoch: Cell::new(controller_epoch),
            link: RefCell::default(),
            link_is_new: Flag::default(),
            link_ended: Signal::default(),
            last_heard: Cell::new(None),
            heartbeat_came: Flag::default(),
            view: RefCell::new(View::new(cx.id(), cx.incarnation, image)),
            deferred: RefCell::default(),
            publishing_is_due: Flag::default(),
            purging: Queue::default(),
            updating_since: Cell::new(None),
            own_epoch: Cell::new(None),
            published: Signal::default(),
            is_closed: Cell::new(false),
            cx,
        }
    }

    pub fn hello(&self) -> Registration {
        self.hello.borrow().clone()
    }

    pub fn controller_epoch(&self) -> i32 {
        self.controller_epoch.get()
    }

    pub fn own_epoch(&self) -> Option<BrokerEpoch> {
        self.own_epoch.get()
    }

    /// Whether an image has shown this incarnation.
    pub fn is_registered(&self) -> bool {
        self.view.borrow().own().is_some()
    }

    /// The last controller to have sent anything, and when it did.
    pub fn last_heard(&self) -> Option<(BrokerId, Instant)> {
        self.last_heard.get()
    }

    /// Takes `link` in place of the present one, unless its controller has been superseded.
    pub fn offer(&self, controller: BrokerId, epoch: i32, link: ToController) {
        if epoch < self.controller_epoch.get() {
            return;
        }
        self.controller_epoch.set(epoch);
        if let Some((_, old)) = self.link.replace(Some((controller, Rc::new(link)))) {
            old.close();
        }
        self.link_is_new.raise();
    }

    /// Resolves while this broker has no link to `controller`.
    pub async fn await_unlinked(&self, controller: BrokerId) {
        let is_linked = || matches!(*self.link.borrow(), Some((id, _)) if id == controller);
        self.link_ended.until(|| (!is_linked()).then_some(())).await;
    }

    /// Resolves once the host has this incarnation's epoch.
    pub async fn await_joined(&self) {
        self.published.until(|| self.own_epoch.get()).await;
    }

    /// Asks to be relieved of all partitions, and resolves when the host has applied that.
    pub async fn hand_over(&self) {
        self.hello.borrow_mut().stopping = true;
        self.forwarder.send(Up::Stopping);
        let is_done = || {
            let view = self.view.borrow();
            self.updating_since.get().is_none() && !view.is_changed() && view.is_relieved()
        };
        self.published.until(|| is_done().then_some(())).await;
    }

    /// Takes a whole image.
    pub fn install(&self, controller: BrokerId, records: &[Record]) {
        self.view.borrow_mut().replace(controller, records);
        self.publishing_is_due.raise();
    }

    /// Serves each link that is accepted. Never returns.
    pub async fn follow(&self, host: &impl Host) {
        let links = async {
            loop {
                self.link_is_new.take().await;
                self.await_health(host).await;
                let Some((controller, link)) = self.link.borrow().clone() else {
                    continue;
                };
                self.serve(controller, &link).await;
                let is_this = |(_, latest): &mut (_, Rc<_>)| Rc::ptr_eq(latest, &link);
                self.link.borrow_mut().take_if(is_this);
                self.link_ended.notify();
            }
        };
        let heartbeats = async {
            loop {
                self.heartbeat_came.take().await;
                self.await_health(host).await;
                self.forwarder.send(Up::Alive);
            }
        };
        // Until the controller forgets a deletion, no start takes what is left for a namesake's.
        let purges = async {
            loop {
                let deleted = self.purging.next().await;
                host.deletions_done().await;
                self.forwarder.send(Up::Purged(deleted));
            }
        };
        join3(links, heartbeats, purges).await;
    }

    async fn await_health(&self, host: &impl Host) {
        host.ping().await;
        let is_stuck = |since| self.cx.io.now() > since + UPDATE_TIME_MAX;
        let is_well = || (!self.updating_since.get().is_some_and(is_stuck)).then_some(());
        self.published.until(is_well).await;
    }

    async fn serve(&self, controller: BrokerId, link: &Rc<ToController>) {
        link.send(Up::Hello(self.hello()));
        self.forwarder.connect(link.clone());
        let mut had_farewell = false;
        while let Some(message) = self.receive(link).await {
            self.last_heard.set(Some((controller, self.cx.io.now())));
            match message {
                Down::Greeting { .. } => break,
                Down::Heartbeat => {
                    self.heartbeat_came.raise();
                    continue;
                }
                Down::Image(records) => self.install(controller, &records),
                Down::Changes(records) => self.view.borrow_mut().apply(&records),
                Down::Reply { serial, result } => {
                    let caller = self.forwarder.take_caller(serial);
                    let answers = &mut self.deferred.borrow_mut().answers;
                    answers.extend(caller.map(|caller| (caller, result)));
                }
                Down::AskLogEnds(query) => {
                    let queries = &mut self.deferred.borrow_mut().queries;
                    if queries.len() < QUERIES_DEFERRED_MAX {
                        queries.push(query);
                    }
                }
                Down::Farewell => had_farewell = true,
            }
            self.publishing_is_due.raise();
        }
        link.close();
        self.forwarder.disconnect(had_farewell);
    }

    /// `None` also if the controller has been silent for so long that it must have given us up.
    async fn receive(&self, link: &ToController) -> Option<Down> {
        let (io, config) = (&self.cx.io, &self.cx.config);
        if config.cluster.is_none() {
            return link.receive().await;
        }
        let deadline = io.now() + 2 * config.broker_session_timeout;
        io.within(deadline, link.receive()).await?
    }

    /// Keeps the host up to date. Returns after `close`, and never in the middle of an update.
    pub async fn publish(&self, host: &impl Host) {
        while !self.is_closed.get() {
            self.publishing_is_due.take().await;
            let (update, deferred) = (self.view.borrow_mut().take_update(), self.deferred.take());
            if let Some(update) = update {
                let (own_epoch, deleted) = (update.own_epoch, update.deleted.clone());
                self.updating_since.set(Some(self.cx.io.now()));
                host.apply(update).await;
                self.updating_since.set(None);
                self.own_epoch.set(own_epoch);
                self.published.notify();
                deleted.into_iter().for_each(|id| self.purging.push(id));
            }
            for (caller, result) in deferred.answers {
                caller.answer(result);
            }
            for query in deferred.queries {
                let ends = host.log_ends(query.partitions.clone()).await;
                self.forwarder.send(Up::LogEnds(query, ends));
            }
        }
    }

    /// To be called once `follow` has been dropped.
    pub fn close(&self) {
        if let Some((_, link)) = self.link.take() {
            link.close();
        }
        self.forwarder.fail_all(&ClusterError::Stopped);
        self.is_closed.set(true);
        self.publishing_is_due.raise();
    }
}
