//! The end of a connection that serves another broker's calls.

use std::cell::Cell;
use std::rc::Rc;

use bytes::{Buf, Bytes};

use super::pipe::Pipe;
use super::{CALLS_MAX, Call, Calls, MESSAGE_BYTES_MAX};
use crate::metadata::{BrokerEpoch, BrokerId};
use crate::net::Socket;
use crate::shard::Shard;

/// A broker, one of its shards, and a kind of call.
pub(super) type Origin = (BrokerId, u16, u8);

/// Starts a call. False if its request cannot be read.
pub(super) type Handler = fn(&Rc<Shard>, &Rc<Served>, u64, Bytes) -> bool;

#[derive(Default)]
pub(super) struct Served {
    pipe: Pipe,
    /// The calls that are being served, and the bytes of their requests.
    under_way: Cell<(usize, usize)>,
}

impl Served {
    fn has_room(&self) -> bool {
        let (count, bytes) = self.under_way.get();
        count < CALLS_MAX && bytes < MESSAGE_BYTES_MAX && !self.pipe.is_full()
    }

    fn refuse(&self, id: u64) {
        self.pipe.push(id, &None::<()>);
    }
}

/// Returns when the connection is to be closed.
pub async fn serve(
    shard: Rc<Shard>,
    socket: Socket,
    from: BrokerId,
    epoch: BrokerEpoch,
    from_shard: u16,
) {
    let (calls, served) = (shard.mesh.service::<Calls>(), Rc::<Served>::default());
    let on_frame = async |id: u64, mut request: Bytes| {
        let has_room = || served.has_room().then_some(());
        served.pipe.changed.until(has_room).await;
        let kind = request.try_get_u8().unwrap_or(0);
        let handler = calls.handlers.borrow().get(&kind).copied();
        let has_started = calls.is_newest((from, from_shard, kind), (epoch, id))
            && handler.is_some_and(|handle| handle(&shard, &served, id, request));
        if !has_started {
            served.refuse(id);
        }
    };
    let error = served.pipe.run(&shard.io, &socket, on_frame).await;
    tracing::debug!("calls from broker {from} have ended: {error}");
}

impl Calls {
    /// A call that was given up can still arrive on its old connection, after its retry.
    fn is_newest(&self, origin: Origin, call: (BrokerEpoch, u64)) -> bool {
        let mut newest = self.newest.borrow_mut();
        let newest = newest.entry(origin).or_insert(call);
        *newest = call.max(*newest);
        *newest == call
    }
}

pub(super) fn handle<C: Call>(
    shard: &Rc<Shard>,
    served: &Rc<Served>,
    id: u64,
    mut request: Bytes,
) -> bool {
    let size = request.len();
    let Ok(request) = C::take_from(&mut request) else {
        return false;
    };
    let (reply, served) = (request.serve(shard.clone()), served.clone());
    (served.under_way).update(|(count, bytes)| (count + 1, bytes + size));
    shard.io.start(async move {
        let reply = Some(reply.await);
        (served.under_way).update(|(count, bytes)| (count - 1, bytes - size));
        if !served.pipe.push(id, &reply) {
            served.refuse(id);
        }
    });
    true
}
