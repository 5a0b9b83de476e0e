//! Calls between brokers: a request to any broker, this one included, and its reply.
//!
//! A shard dials one connection for each broker and kind of call when it first needs it, so a large
//! reply of one kind holds up no other. The calls made in a turn leave in one send. Those of one
//! kind from one shard start in order or not at all, and are served side by side.

mod inbound;
mod outbound;
mod pipe;
#[cfg(test)]
mod tests;
mod wire;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

pub use inbound::serve;
pub use wire::Wire;
pub(crate) use wire::wire_struct;

use crate::metadata::{BrokerEpoch, BrokerId};
use crate::peer::Credentials;
use crate::shard::Shard;

/// One request or reply, and also what may wait to be sent on a connection.
const MESSAGE_BYTES_MAX: usize = 64 << 20;
/// Unanswered on one connection.
const CALLS_MAX: usize = 16_384;

/// Its number is sent, so a kind keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Kind {
    Markers = 1,
    Enlist = 2,
    Inspect = 16,
    Vitals = 17,
    Relayed = 18,
}

pub trait Call: Wire + 'static {
    const KIND: Kind;
    type Reply: Wire;

    /// Runs on any one shard of the broker that was called. It may be dropped before its end.
    fn serve(self, shard: Rc<Shard>) -> impl Future<Output = Self::Reply> + 'static;
}

/// After the first two, the call may or may not have been served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("the broker cannot be reached")]
    Unreachable,
    #[error("the broker did not answer in time")]
    TimedOut,
    #[error("too many calls are waiting for the broker")]
    Busy,
    #[error("the request or its reply is too large, or was not understood")]
    Unfit,
}

/// One shard's part, in a cluster.
struct Calls {
    shard: Rc<Shard>,
    credentials: Credentials,
    links: RefCell<BTreeMap<(BrokerId, Kind), Rc<outbound::Link>>>,
    last_id: Cell<u64>,
    handlers: RefCell<BTreeMap<u8, inbound::Handler>>,
    /// The newest call that has started, by its broker, shard and kind.
    newest: RefCell<BTreeMap<inbound::Origin, (BrokerEpoch, u64)>>,
}

/// Lets the shard call other brokers. A single node needs none of it.
pub fn install(shard: &Rc<Shard>, credentials: Credentials) {
    shard.mesh.provide(Rc::new(Calls {
        shard: shard.clone(),
        credentials,
        links: RefCell::default(),
        last_id: Cell::new(0),
        handlers: RefCell::default(),
        newest: RefCell::default(),
    }));
}

/// Makes the shard serve other brokers' calls of this kind. It comes after [`install`].
pub fn register<C: Call>(shard: &Shard) {
    if let Some(calls) = shard.mesh.try_service::<Calls>() {
        let mut handlers = calls.handlers.borrow_mut();
        handlers.insert(C::KIND as u8, inbound::handle::<C>);
    }
}

pub async fn call<C: Call>(
    shard: &Rc<Shard>,
    to: BrokerId,
    request: C,
    patience: Duration,
) -> Result<C::Reply, CallError> {
    let deadline = shard.io.now() + patience;
    if to == shard.config.node_id {
        let reply = shard.io.within(deadline, request.serve(shard.clone()));
        return reply.await.ok_or(CallError::TimedOut);
    }
    let calls = shard.mesh.try_service::<Calls>();
    let calls = calls.ok_or(CallError::Unreachable)?;
    let mut reply = calls.send(to, request, deadline).await?;
    let reply = Option::take_from(&mut reply).ok().flatten();
    reply.ok_or(CallError::Unfit)
}
