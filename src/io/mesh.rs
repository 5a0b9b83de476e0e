//! Calls between shards.
//!
//! A call is a closure that runs on the other shard with one of that shard's services. The calls
//! made in one turn travel as one message, and calls from one shard to another start in order.

use std::any::{Any, TypeId, type_name};
use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crossbeam::queue::ArrayQueue;
use futures::channel::oneshot;
use futures::future::{Either, poll_fn, ready};
use futures::task::AtomicWaker;
use rustc_hash::FxHashMap;

use super::{Io, Signal};

/// Messages that a shard may have waiting. Past that, senders keep theirs and try again.
const MAILBOX_MESSAGES: usize = 1024;
const FULL_MAILBOX_PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(pub u16);

impl ShardId {
    pub fn index(self) -> usize {
        usize::from(self.0)
    }

    /// The ids of `count` shards.
    pub fn all(count: usize) -> impl Iterator<Item = ShardId> {
        (0..count).map(|index| ShardId(index.try_into().expect("too many shards")))
    }
}

impl fmt::Display for ShardId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

type Call = Box<dyn FnOnce(&Mesh) + Send>;

struct Mailbox {
    messages: ArrayQueue<Vec<Call>>,
    reader: AtomicWaker,
}

/// Every shard's mailbox.
#[derive(Clone)]
pub struct Mailboxes(Arc<[Mailbox]>);

impl Mailboxes {
    pub fn new(shards: usize) -> Mailboxes {
        let mailbox = |_| Mailbox {
            messages: ArrayQueue::new(MAILBOX_MESSAGES),
            reader: AtomicWaker::new(),
        };
        Mailboxes((0..shards).map(mailbox).collect())
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardId> + use<> {
        ShardId::all(self.0.len())
    }

    /// Runs `task` on a shard, from a thread that is not one. Blocks while the mailbox is full.
    pub fn run<F, T>(&self, to: ShardId, task: F) -> impl Future<Output = T::Output> + use<F, T>
    where
        F: FnOnce(Mesh) -> T + Send + 'static,
        T: Future<Output: Send> + 'static,
    {
        let (reply, result) = oneshot::channel();
        let mut calls: Vec<Call> = vec![Box::new(move |mesh| {
            let task = task(mesh.clone());
            mesh.io().spawn(async move { drop(reply.send(task.await)) });
        })];
        while let Err(refused) = self.try_post(to, calls) {
            calls = refused;
            std::thread::sleep(FULL_MAILBOX_PAUSE);
        }
        answer(result)
    }

    fn try_post(&self, to: ShardId, calls: Vec<Call>) -> Result<(), Vec<Call>> {
        let mailbox = &self.0[to.index()];
        mailbox.messages.push(calls)?;
        mailbox.reader.wake();
        Ok(())
    }
}

/// One shard's end of the mailboxes.
#[derive(Clone)]
pub struct Mesh(Rc<Shared>);

struct Shared {
    io: Io,
    here: ShardId,
    mailboxes: Mailboxes,
    services: RefCell<FxHashMap<TypeId, Rc<dyn Any>>>,
    outboxes: RefCell<Vec<Vec<Call>>>,
    unsent: Signal,
}

impl Mesh {
    /// Starts taking calls.
    pub fn join(io: Io, here: ShardId, mailboxes: Mailboxes) -> Mesh {
        let mesh = Mesh(Rc::new(Shared {
            io,
            here,
            outboxes: RefCell::new(mailboxes.shards().map(|_| Vec::new()).collect()),
            mailboxes,
            services: RefCell::default(),
            unsent: Signal::default(),
        }));
        mesh.io().spawn(mesh.clone().receive());
        mesh.io().spawn(mesh.clone().send());
        mesh
    }

    pub fn io(&self) -> &Io {
        &self.0.io
    }

    pub fn here(&self) -> ShardId {
        self.0.here
    }

    pub fn shard_count(&self) -> usize {
        self.0.mailboxes.0.len()
    }

    /// Makes `service` this shard's instance of its type.
    pub fn provide<S: 'static>(&self, service: Rc<S>) {
        self.0
            .services
            .borrow_mut()
            .insert(TypeId::of::<S>(), service);
    }

    pub fn try_service<S: 'static>(&self) -> Option<Rc<S>> {
        let service = self.0.services.borrow().get(&TypeId::of::<S>()).cloned();
        service?.downcast().ok()
    }

    /// Drops the services, which refer to the mesh, so that a simulated process can be freed.
    #[cfg(test)]
    pub fn leave(self) {
        drop(self.0.services.take());
    }

    pub fn service<S: 'static>(&self) -> Rc<S> {
        let service = self.try_service();
        service.unwrap_or_else(|| panic!("{} is not provided", type_name::<S>()))
    }

    /// Runs `action` with the service on shard `to`, and expects no answer.
    pub fn tell<S: 'static>(&self, to: ShardId, action: impl FnOnce(Rc<S>) + Send + 'static) {
        if to == self.here() {
            action(self.service());
        } else {
            self.post(to, Box::new(|mesh| action(mesh.service())));
        }
    }

    /// Runs `task` with the service on shard `to`. It starts whether or not the result is awaited,
    /// runs up to its first wait before any later call from this shard, and always runs to its end.
    pub fn call<S, F, T>(
        &self,
        to: ShardId,
        task: F,
    ) -> impl Future<Output = T::Output> + use<S, F, T>
    where
        S: 'static,
        F: FnOnce(Rc<S>) -> T + Send + 'static,
        T: Future<Output: Send> + 'static,
    {
        let from = self.here();
        if to == from {
            let mut task = Box::pin(task(self.service()));
            if let Poll::Ready(value) = poll_once(task.as_mut()) {
                return Either::Left(ready(value));
            }
            let (reply, result) = oneshot::channel();
            self.io().spawn(async move { drop(reply.send(task.await)) });
            return Either::Right(answer(result));
        }
        let (reply, result) = oneshot::channel();
        let call = move |mesh: &Mesh| {
            let (task, back) = (task(mesh.service()), mesh.clone());
            let mut task = Box::pin(async move {
                let value = task.await;
                back.post(from, Box::new(|_| drop(reply.send(value))));
            });
            if poll_once(task.as_mut()).is_pending() {
                mesh.io().spawn(task);
            }
        };
        self.post(to, Box::new(call));
        Either::Right(answer(result))
    }

    fn post(&self, to: ShardId, call: Call) {
        self.0.outboxes.borrow_mut()[to.index()].push(call);
        self.0.unsent.notify();
    }

    /// Woken by the first post, this runs after the tasks that were already ready have added theirs.
    async fn send(self) {
        let has_unsent = || {
            self.0
                .outboxes
                .borrow()
                .iter()
                .any(|calls| !calls.is_empty())
        };
        loop {
            self.0.unsent.until(|| has_unsent().then_some(())).await;
            for (to, outbox) in self
                .0
                .mailboxes
                .shards()
                .zip(&mut *self.0.outboxes.borrow_mut())
            {
                if !outbox.is_empty()
                    && let Err(refused) = self.0.mailboxes.try_post(to, std::mem::take(outbox))
                {
                    *outbox = refused;
                }
            }
            if has_unsent() {
                self.io().sleep(FULL_MAILBOX_PAUSE).await;
            }
        }
    }

    async fn receive(self) {
        let mailbox = &self.0.mailboxes.0[self.here().index()];
        poll_fn(|context| {
            mailbox.reader.register(context.waker());
            // Messages that arrive meanwhile wake this task again, behind the others.
            for _ in 0..mailbox.messages.len() {
                for call in mailbox.messages.pop().into_iter().flatten() {
                    call(&self);
                }
            }
            Poll::Pending
        })
        .await
    }
}

fn poll_once<T: Future>(task: std::pin::Pin<&mut T>) -> Poll<T::Output> {
    task.poll(&mut Context::from_waker(Waker::noop()))
}

async fn answer<T>(result: oneshot::Receiver<T>) -> T {
    result.await.expect("shards run until the process ends")
}
