//! Wakes a shard from any thread, at the cost of a system call only if it sleeps.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::Wake;

const QUIET: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

pub struct Doorbell {
    state: AtomicU8,
    interrupt: Box<dyn Fn() + Send + Sync>,
}

impl Doorbell {
    /// `interrupt` must end the shard's current or next wait.
    pub fn new(interrupt: impl Fn() + Send + Sync + 'static) -> Arc<Doorbell> {
        Arc::new(Doorbell {
            state: AtomicU8::new(QUIET),
            interrupt: Box::new(interrupt),
        })
    }

    pub fn ring(&self) {
        if self.state.swap(RUNG, SeqCst) == ASLEEP {
            (self.interrupt)();
        }
    }

    pub fn has_rung(&self) -> bool {
        self.state.load(SeqCst) == RUNG
    }

    /// Called by the shard before it waits. False means that there is work, and it must not.
    pub fn try_sleep(&self) -> bool {
        self.state
            .compare_exchange(QUIET, ASLEEP, SeqCst, SeqCst)
            .is_ok()
    }

    /// Called by the shard before it looks for work.
    pub fn reset(&self) {
        self.state.swap(QUIET, SeqCst);
    }
}

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.ring();
    }
}
