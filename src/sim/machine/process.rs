//! A process and its threads. Each thread is a real reactor, which takes a turn when it is told to.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::descriptors::{Descriptors, Opened};
use super::driver::SimDriver;
use super::{Disk, Host, Network};
use crate::io::{Doorbell, Handle, Io, Reactor};
use crate::sim::trace::{self, Actor};
use crate::sim::world::World;

const WAKE_UP_US: u64 = 30;

/// What the threads of a process share.
pub struct Kernel {
    pub world: Rc<World>,
    pub network: Rc<Network>,
    pub disk: Rc<RefCell<Disk>>,
    pub host: Host,
    pub descriptors: Descriptors,
    pub is_paused: Cell<bool>,
}

impl Kernel {
    fn close(&self, opened: Opened) {
        if let Opened::Socket(socket) = opened {
            self.network.close(socket);
        }
    }
}

pub struct Process {
    pub kernel: Rc<Kernel>,
    pub threads: Vec<Thread>,
}

impl Process {
    pub fn new(
        (world, network): (&Rc<World>, &Rc<Network>),
        host: Host,
        disk: Rc<RefCell<Disk>>,
        thread_count: usize,
    ) -> Process {
        let kernel = Rc::new(Kernel {
            world: world.clone(),
            network: network.clone(),
            disk,
            host,
            descriptors: Descriptors::default(),
            is_paused: Cell::new(false),
        });
        let threads = (0..thread_count).map(|index| Thread::new(&kernel, index));
        Process {
            threads: threads.collect(),
            kernel,
        }
    }

    pub fn listen(&self, port: u16) -> Handle {
        let socket = self.kernel.network.listen(self.kernel.host, port);
        self.kernel.descriptors.add(Opened::Socket(socket))
    }

    /// The thread that is next to run, and when.
    pub fn next_turn(&mut self) -> Option<(Duration, usize)> {
        if self.kernel.is_paused.get() {
            return None;
        }
        let threads = self.threads.iter_mut().enumerate();
        let due = threads.filter_map(|(index, thread)| Some((thread.next_turn()?, index)));
        due.min()
    }

    /// Ends it as `kill -9` does. False if something still holds on to its memory.
    #[must_use]
    pub fn kill(self) -> bool {
        self.kill_with(|| {})
    }

    /// `untie` runs once the tasks are gone, and breaks the cycles among what they shared.
    #[must_use]
    pub fn kill_with(self, untie: impl FnOnce()) -> bool {
        for opened in self.kernel.descriptors.take_all() {
            self.kernel.close(opened);
        }
        for thread in self.threads {
            thread.reactor.end();
            while !thread.driver.background.take().is_empty() {}
        }
        untie();
        Rc::strong_count(&self.kernel) == 1
    }
}

pub struct Thread {
    kernel: Rc<Kernel>,
    index: usize,
    reactor: Reactor,
    driver: Rc<SimDriver>,
    doorbell: Arc<Doorbell>,
    /// When it runs because its doorbell has rung, and when because of a timer.
    wakes_at: Option<Duration>,
    deadline: Option<Duration>,
}

impl Thread {
    fn new(kernel: &Rc<Kernel>, index: usize) -> Thread {
        let doorbell = Doorbell::new(|| {});
        let driver = SimDriver::new(kernel.clone(), doorbell.clone());
        Thread {
            kernel: kernel.clone(),
            index,
            reactor: Reactor::new(driver.clone(), doorbell.clone()),
            driver,
            doorbell,
            wakes_at: None,
            deadline: None,
        }
    }

    pub fn io(&self) -> &Io {
        self.reactor.io()
    }

    fn next_turn(&mut self) -> Option<Duration> {
        if self.wakes_at.is_none() && self.doorbell.has_rung() {
            let world = &self.kernel.world;
            self.wakes_at = Some(world.now() + world.delay(WAKE_UP_US));
        }
        self.wakes_at.or(self.deadline)
    }

    pub fn turn(&mut self) {
        let (world, host, index) = (&self.kernel.world, self.kernel.host, self.index);
        trace::enter(world.now(), Actor::Thread { host, index });
        self.deliver_completions();
        for task in self.driver.background.take() {
            self.io().spawn(task);
        }
        self.reactor.turn();
        // The reactor resets the doorbell in each round, and does not know of these.
        if !(self.driver.completed.borrow().is_empty()
            && self.driver.background.borrow().is_empty())
        {
            self.doorbell.ring();
        }
        while let Some(opened) = self.kernel.descriptors.take_dropped() {
            self.kernel.close(opened);
        }
        self.wakes_at = None;
        let deadline = self.reactor.next_deadline();
        self.deadline = deadline.map(|deadline| world.time_of(deadline));
    }

    fn deliver_completions(&self) -> bool {
        let mut completed = self.driver.completed.take();
        self.kernel.world.rng().shuffle(&mut completed);
        let has_any = !completed.is_empty();
        for (token, result) in completed {
            self.reactor.complete(token, result);
        }
        has_any
    }

    /// Runs a read on this thread while time stands still. `None` if it waits for more than files.
    pub fn observe<T>(&self, read: impl Future<Output = T>) -> Option<T> {
        self.driver.is_observed.set(true);
        let mut read = pin!(read);
        let value = loop {
            match read.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(value) => break Some(value),
                Poll::Pending if self.deliver_completions() => {}
                Poll::Pending => break None,
            }
        };
        self.driver.is_observed.set(false);
        value
    }
}
