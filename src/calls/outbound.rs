//! The caller's end of a connection.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::channel::oneshot;
use futures::future::select;

use super::pipe::{IDLE_MAX, Pipe};
use super::{CALLS_MAX, Call, CallError, Calls, Kind};
use crate::io::Signal;
use crate::metadata::BrokerId;
use crate::peer::{self, Purpose};

/// A call never goes to a connection that is about to be closed as idle.
const REUSED_WITHIN: Duration = Duration::from_secs(IDLE_MAX.as_secs() / 2);

pub(super) struct Link {
    pipe: Pipe,
    waiting: RefCell<BTreeMap<u64, oneshot::Sender<Bytes>>>,
    heard_at: Cell<Instant>,
    is_closed: Cell<bool>,
    closed: Signal,
}

/// Frees a call's place, also when its caller is dropped.
struct Place<'a>(&'a Link, u64);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.waiting.borrow_mut().remove(&self.1);
    }
}

impl Calls {
    pub(super) async fn send<C: Call>(
        self: Rc<Self>,
        to: BrokerId,
        request: C,
        deadline: Instant,
    ) -> Result<Bytes, CallError> {
        let (io, link) = (&self.shard.io, self.link(to, C::KIND));
        if link.pipe.is_full() || link.waiting.borrow().len() >= CALLS_MAX {
            return Err(CallError::Busy);
        }
        self.last_id.update(|id| id + 1);
        let (id, sent_at) = (self.last_id.get(), io.now());
        if !link.pipe.push(id, &(C::KIND as u8, request)) {
            return Err(CallError::Unfit);
        }
        let (sender, reply) = oneshot::channel();
        link.waiting.borrow_mut().insert(id, sender);
        let _place = Place(&link, id);
        let reply = io.within(deadline, reply).await;
        if reply.is_none() && link.heard_at.get() <= sent_at {
            // The other end may be gone without a word. The next call dials again.
            link.close();
        }
        let reply = reply.ok_or(CallError::TimedOut)?;
        reply.map_err(|_| CallError::Unreachable)
    }

    fn link(self: &Rc<Self>, to: BrokerId, kind: Kind) -> Rc<Link> {
        let (io, mut links) = (&self.shard.io, self.links.borrow_mut());
        if let Some(link) = links.get(&(to, kind)) {
            let is_fresh = io.now() < link.heard_at.get() + REUSED_WITHIN;
            if !link.is_closed.get() && (is_fresh || !link.waiting.borrow().is_empty()) {
                return link.clone();
            }
            link.close();
        }
        let link = Rc::new(Link {
            pipe: Pipe::default(),
            waiting: RefCell::default(),
            heard_at: Cell::new(io.now()),
            is_closed: Cell::new(false),
            closed: Signal::default(),
        });
        links.insert((to, kind), link.clone());
        io.spawn(self.clone().keep(to, kind, link.clone()));
        link
    }

    async fn keep(self: Rc<Self>, to: BrokerId, kind: Kind, link: Rc<Link>) {
        let closed = link.closed.until(|| link.is_closed.get().then_some(()));
        select(pin!(closed), pin!(self.converse(to, &link))).await;
        link.close();
        let mut links = self.links.borrow_mut();
        if (links.get(&(to, kind))).is_some_and(|newest| Rc::ptr_eq(newest, &link)) {
            links.remove(&(to, kind));
        }
    }

    async fn converse(&self, to: BrokerId, link: &Link) {
        let (shard, members) = (&self.shard, self.shard.members());
        let endpoint = (members.brokers.get(&to)).and_then(|broker| broker.replication.as_ref());
        let Some((endpoint, epoch)) = endpoint.zip(shard.own_epoch()) else {
            return;
        };
        let purpose = Purpose::Calls {
            shard: shard.mesh.here().0,
            epoch,
        };
        let on_frame = async |id: u64, reply: Bytes| {
            link.heard_at.set(shard.io.now());
            if let Some(caller) = link.waiting.borrow_mut().remove(&id) {
                drop(caller.send(reply));
            }
        };
        let error = match peer::dial(&shard.io, &self.credentials, to, endpoint, purpose).await {
            Ok(socket) => link.pipe.run(&shard.io, &socket, on_frame).await.into(),
            Err(error) => error,
        };
        tracing::debug!("calls to broker {to} at {endpoint} have ended: {error}");
    }
}

impl Link {
    /// Fails every call that waits.
    fn close(&self) {
        self.is_closed.set(true);
        self.closed.notify();
        self.waiting.take();
    }
}
