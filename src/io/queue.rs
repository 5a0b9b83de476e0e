//! Passes items from any task of a shard to one that takes them in bulk.

use std::cell::RefCell;

use super::Signal;

#[derive(Debug)]
pub struct Queue<T> {
    items: RefCell<Vec<T>>,
    pushed: Signal,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Queue {
            items: RefCell::default(),
            pushed: Signal::default(),
        }
    }
}

impl<T> Queue<T> {
    pub fn push(&self, item: T) {
        self.items.borrow_mut().push(item);
        self.pushed.notify();
    }

    pub fn take(&self) -> Vec<T> {
        self.items.take()
    }

    /// Waits until there is something to take.
    pub async fn filled(&self) {
        self.pushed
            .until(|| (!self.items.borrow().is_empty()).then_some(()))
            .await
    }

    pub async fn next(&self) -> Vec<T> {
        self.filled().await;
        self.take()
    }
}
