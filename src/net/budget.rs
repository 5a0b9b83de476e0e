//! A limit on the bytes that a shard's connections hold between them.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};

use crate::io::Signal;

#[derive(Debug)]
pub struct Budget {
    limit: usize,
    used: Cell<usize>,
    overdrawn: Cell<bool>,
    released: Signal,
}

impl Budget {
    pub fn new(limit: usize) -> Rc<Budget> {
        Rc::new(Budget {
            limit,
            used: Cell::new(0),
            overdrawn: Cell::new(false),
            released: Signal::default(),
        })
    }

    /// Whether half of the budget would still be free after `bytes` more.
    pub fn can_spare(&self, bytes: usize) -> bool {
        self.used.get() + bytes <= self.limit / 2
    }

    /// A permit for no bytes yet.
    pub fn permit(self: &Rc<Self>) -> Permit {
        Permit {
            budget: self.clone(),
            bytes: 0,
            overdraws: false,
        }
    }
}

/// A share of a budget, given back when dropped.
#[derive(Debug)]
pub struct Permit {
    budget: Rc<Budget>,
    bytes: usize,
    overdraws: bool,
}

impl Permit {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Raises the permit to `bytes`. One permit at a time may pass the limit: otherwise half-read
    /// frames could fill the budget and wait for each other for ever.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        let budget = &self.budget;
        let used = budget.used.get() - self.bytes + bytes;
        if used > budget.limit && !self.overdraws {
            if budget.overdrawn.replace(true) {
                return false;
            }
            self.overdraws = true;
        }
        budget.used.set(used);
        self.bytes = bytes;
        true
    }

    pub fn poll_grow(&mut self, context: &Context<'_>, bytes: usize) -> Poll<()> {
        if self.try_grow(bytes) {
            return Poll::Ready(());
        }
        self.budget.released.register(context);
        Poll::Pending
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let budget = &self.budget;
        budget.used.set(budget.used.get() - self.bytes);
        if self.overdraws {
            budget.overdrawn.set(false);
        }
        budget.released.notify();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_permit_at_a_time_may_pass_the_limit() {
        let budget = Budget::new(100);
        let (mut first, mut second) = (budget.permit(), budget.permit());
        assert!(first.try_grow(50) && second.try_grow(50));
        assert!(first.try_grow(80) && first.try_grow(200));
        assert!(!second.try_grow(51));
        assert_eq!(second.bytes(), 50);

        drop(first);
        assert!(second.try_grow(300));
        drop(second);
        assert!(budget.can_spare(50) && !budget.can_spare(51));
    }
}
