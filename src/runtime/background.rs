//! Background tasks: glommio tasks in a queue with a small share of the core.
//!
//! The data plane waits in its own ring, where glommio cannot interrupt it, so it has to know when
//! one of these is ready to run.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};

use futures::future::LocalBoxFuture;
use futures::task::AtomicWaker;
use glommio::{Latency, Shares, TaskQueueHandle};

use crate::io::Doorbell;

/// Against the 1,000 of the data plane's queue.
const SHARES: usize = 100;

pub struct Background {
    queue: TaskQueueHandle,
    runnable: Arc<AtomicUsize>,
    doorbell: Arc<Doorbell>,
}

impl Background {
    pub fn new(doorbell: Arc<Doorbell>) -> Background {
        let shares = Shares::Static(SHARES);
        Background {
            queue: glommio::executor().create_task_queue(
                shares,
                Latency::NotImportant,
                "background",
            ),
            runnable: Arc::default(),
            doorbell,
        }
    }

    pub fn is_runnable(&self) -> bool {
        self.runnable.load(SeqCst) > 0
    }

    pub fn spawn(&self, mut task: LocalBoxFuture<'static, ()>) {
        let counted = Arc::new(CountedWaker {
            woken: AtomicBool::new(false),
            runnable: self.runnable.clone(),
            doorbell: self.doorbell.clone(),
            task: AtomicWaker::new(),
        });
        counted.wake_by_ref();
        let waker = Waker::from(counted.clone());
        let task = poll_fn(move |context| {
            counted.task.register(context.waker());
            counted.set_woken(false);
            let poll = task.as_mut().poll(&mut Context::from_waker(&waker));
            // A finished task stays marked as woken, so that a late wake does not count.
            if poll.is_ready() && counted.woken.swap(true, SeqCst) {
                counted.runnable.fetch_sub(1, SeqCst);
            }
            poll
        });
        let spawned = glommio::spawn_local_into(task, self.queue);
        spawned.expect("the queue is never removed").detach();
    }
}

struct CountedWaker {
    woken: AtomicBool,
    runnable: Arc<AtomicUsize>,
    doorbell: Arc<Doorbell>,
    task: AtomicWaker,
}

impl CountedWaker {
    fn set_woken(&self, woken: bool) {
        match (self.woken.swap(woken, SeqCst), woken) {
            (false, true) => drop(self.runnable.fetch_add(1, SeqCst)),
            (true, false) => drop(self.runnable.fetch_sub(1, SeqCst)),
            _ => {}
        }
    }
}

impl Wake for CountedWaker {
    fn wake(self: Arc<Self>) {
        self.set_woken(true);
        self.task.wake();
        self.doorbell.ring();
    }
}
