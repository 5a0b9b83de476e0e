//! Accepts connections on the first shard, and gives each to the shard that has the fewest.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::admission::Seats;
use super::handshakes::Handshakes;
use crate::access::{Caller, audit};
use crate::api::{self, Node};
use crate::config::{Config, ListenerConfig};
use crate::io::{Handle, Mailboxes, Mesh, Op, ShardId};
use crate::metadata::Principal;
use crate::net::{Accepted, Socket, log_refusal};
use crate::tls::Keys;

const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);
const ACCEPTOR: ShardId = ShardId(0);

/// A socket that is bound and listens.
pub struct Listener {
    pub socket: Handle,
    pub address: SocketAddr,
    /// If it uses TLS.
    pub keys: Option<Arc<Keys>>,
}

/// Serves clients on `bound`, which has a socket for each of the configured listeners.
pub(super) fn start(
    mailboxes: &Mailboxes,
    config: Arc<Config>,
    bound: Vec<Listener>,
    connections_max: usize,
) {
    for shard in mailboxes.shards() {
        drop(mailboxes.run(shard, |mesh| {
            mesh.provide(Rc::new(Handshakes::default()));
            async {}
        }));
    }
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
        let (listener, keys) = (settings.clone(), bound.keys.clone());
        mesh.tell(seat.shard, move |node: Rc<Node>| {
            let mesh = node.shard.mesh.clone();
            mesh.io().clone().spawn(async move {
                let opened = match keys {
                    None => Some((socket.into(), None)),
                    // On the heap, so that a connection is not as large as a handshake.
                    Some(keys) => Box::pin(secure(&node, socket, peer, &listener, keys)).await,
                };
                if let Some((socket, certificate_name)) = opened {
                    let socket = Rc::new(socket);
                    let accepted = Accepted {
                        socket: socket.clone(),
                        peer,
                        listener,
                        certificate_name,
                    };
                    node.shard.metrics.on_connection_opened();
                    api::serve(node.clone(), accepted).await;
                    node.shard.metrics.on_connection_closed();
                    socket.say_goodbye(mesh.io());
                }
                let leave = move |seats: Rc<RefCell<Seats>>| seats.borrow_mut().leave(seat);
                mesh.tell(ACCEPTOR, leave);
            });
        });
    }
}

/// Gives the name in the client's certificate too, if it has one.
async fn secure(
    node: &Node,
    socket: Handle,
    peer: SocketAddr,
    listener: &ListenerConfig,
    keys: Arc<Keys>,
) -> Option<(Socket, Option<String>)> {
    const MECHANISM: &str = "SSL";
    let (shard, tls) = (&node.shard, listener.tls.as_ref()?);
    let (handshakes, time_max) = (
        shard.mesh.service::<Handshakes>(),
        shard.config.request_time_max,
    );
    // With SASL, the login that follows says who the client is.
    let rules = Some(&tls.name_rules).filter(|_| !listener.protocol.has_sasl());
    let shaken = handshakes
        .run(&shard.io, socket, (&keys, rules), time_max)
        .await;
    match &shaken {
        Ok((_, Some(name))) => {
            let caller = Caller {
                principal: Principal::user(name),
                address: peer,
                listener: listener.name.clone(),
            };
            audit::login(&caller, MECHANISM);
        }
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            audit::failed_login(peer, &listener.name, MECHANISM, None, error);
            log_refusal(
                &shard.io,
                format_args!("TLS with {peer} has failed: {error}"),
            );
        }
        _ => {}
    }
    shaken.ok()
}
