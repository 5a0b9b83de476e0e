//! Lets tasks of one shard wait for a condition.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

/// Whoever changes the state behind a condition calls [`Signal::notify`].
#[derive(Debug, Default)]
pub struct Signal {
    waiting: RefCell<Vec<Waker>>,
}

impl Signal {
    pub fn notify(&self) {
        self.waiting.borrow_mut().drain(..).for_each(Waker::wake);
    }

    /// Wakes the polling task at the next notification.
    pub fn register(&self, context: &Context<'_>) {
        let mut waiting = self.waiting.borrow_mut();
        if !waiting
            .last()
            .is_some_and(|last| last.will_wake(context.waker()))
        {
            waiting.push(context.waker().clone());
        }
    }

    /// Waits until `check` gives a value.
    pub async fn until<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        poll_fn(|context| match check() {
            Some(value) => Poll::Ready(value),
            None => {
                self.register(context);
                Poll::Pending
            }
        })
        .await
    }
}
