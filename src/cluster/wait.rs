//! Small ways to wait, for tasks that share the control thread.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use futures::future::select;

use crate::io::{Io, Signal, Sleep};

/// A watch is only a hint, so whatever is watched in the store is also read this often.
pub(super) const REREAD_INTERVAL: Duration = Duration::from_secs(1);

/// The result of whichever finishes first, and of `a` if both are ready. The other is dropped.
pub(super) async fn first<T>(a: impl Future<Output = T>, b: impl Future<Output = T>) -> T {
    select(pin!(a), pin!(b)).await.factor_first().0
}

/// A request that one task makes of another.
#[derive(Default)]
pub(super) struct Flag {
    is_raised: Cell<bool>,
    signal: Signal,
}

impl Flag {
    pub fn raise(&self) {
        self.is_raised.set(true);
        self.signal.notify();
    }

    pub fn is_raised(&self) -> bool {
        self.is_raised.get()
    }

    pub async fn raised(&self) {
        self.signal.until(|| self.is_raised().then_some(())).await;
    }

    /// Waits until it is raised, and lowers it.
    pub async fn take(&self) {
        self.raised().await;
        self.is_raised.set(false);
    }
}

/// Pauses between tries. The first are short, since a failover may be waiting for them.
#[derive(Default)]
pub(super) struct Backoff {
    last: Duration,
}

impl Backoff {
    const SHORTEST: Duration = Duration::from_millis(2);
    const LONGEST: Duration = Duration::from_millis(250);

    pub fn pause(&mut self, io: &Io) -> Sleep {
        self.last = (2 * self.last).clamp(Self::SHORTEST, Self::LONGEST);
        io.sleep(self.last)
    }
}

/// Logs a trouble once, however often the attempt that meets it is repeated.
#[derive(Default)]
pub(super) struct Trouble {
    logged: Option<String>,
}

impl Trouble {
    pub fn report(&mut self, message: String) {
        if self.logged.as_ref() != Some(&message) {
            tracing::warn!("{message}");
            self.logged = Some(message);
        }
    }

    pub fn clear(&mut self) {
        self.logged = None;
    }
}
