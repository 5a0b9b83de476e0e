//! Accepts connections on the first shard, and gives each to the shard that has the fewest.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::admission::Seats;
use crate::api::{self, Node};
use crate::config::{Config, ListenerConfig};
use crate::io::{Handle, Mailboxes, Mesh, Op, ShardId};
use crate::net::{Accepted, log_refusal};

const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);
const ACCEPTOR: ShardId = ShardId(0);

/// A socket that is bound and listens.
pub struct Listener {
    pub socket: Handle,
    pub address: SocketAddr,
}

/// Serves clients on `bound`, which has a socket for each of the configured listeners.
pub(super) fn start(
    mailboxes: &Mailboxes,
    config: Arc<Config>,
    bound: Vec<Listener>,
    connections_max: usize,
) {
    drop(mailboxes.run(ACCEPTOR, move |mesh| async move {
        let seats = Seats::new(&config, connections_max, mesh.io().now());
        mesh.provide(Rc::new(RefCell::new(seats)));
        let listeners = config.listeners.iter().zip(bound).enumerate();
        join_all(listeners.map(|(index, (settings, bound))| accept(&mesh, index, settings, bound)))
            .await;
    }));
}

async fn accept(mesh: &Mesh, index: usize, settings: &Arc<ListenerConfig>, bound: Listener) {
    let (io, seats) = (mesh.io(), mesh.service::<RefCell<Seats>>());
    loop {
        let listener = bound.socket.clone();
        let socket = match io.run_open(Op::Accept { listener }).await {
            Ok(socket) => socket,
            Err(error) => {
                log_refusal(io, format_args!("cannot accept a connection: {error}"));
                io.sleep(ACCEPT_RETRY_PAUSE).await;
                continue;
            }
        };
        let Ok(mut peer) = io.driver().peer_address(&socket) else {
            continue;
        };
        // A socket for IPv6 shows an IPv4 client under a mapped address.
        peer.set_ip(peer.ip().to_canonical());
        let seat = match seats.borrow_mut().take(index, peer.ip()) {
            Ok(seat) => seat,
            Err(full) => {
                let reason = format_args!("refusing a connection from {peer}, as {full}");
                log_refusal(io, reason);
                continue;
            }
        };
        // Those behind it wait in the kernel's backlog.
        let start = seats.borrow_mut().start_time(seat, io.now());
        io.sleep_until(start).await;
        let listener = settings.clone();
        mesh.tell(seat.shard, move |node: Rc<Node>| {
            let mesh = node.shard.mesh.clone();
            mesh.io().clone().spawn(async move {
                let accepted = Accepted {
                    socket: Rc::new(socket.into()),
                    peer,
                    listener,
                    certificate_name: None,
                };
                api::serve(node, accepted).await;
                let leave = move |seats: Rc<RefCell<Seats>>| seats.borrow_mut().leave(seat);
                mesh.tell(ACCEPTOR, leave);
            });
        });
    }
}
