//! Accepts connections, and gives each to the shard that has the fewest.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use socket2::{Domain, Socket, Type};

use crate::api::{self, Node};
use crate::config::Config;
use crate::io::{Handle, Mailboxes, Mesh, Op, ShardId};
use crate::net::log_refusal;
use crate::runtime;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: Socket,
    address: SocketAddr,
}

impl Listener {
    /// Claims the port. Clients that connect now wait until [`Listener::start`].
    pub fn bind(config: &Config) -> anyhow::Result<Listener> {
        Listener::try_bind(config).with_context(|| format!("cannot listen on {}", config.listener))
    }

    fn try_bind(config: &Config) -> io::Result<Listener> {
        let address = (config.listener.host.as_str(), config.listener.port)
            .to_socket_addrs()?
            .next()
            .ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit these.
        socket.set_tcp_nodelay(true)?;
        socket.set_keepalive(true)?;
        if let Some(bytes) = config.socket_send_buffer_bytes {
            socket.set_send_buffer_size(bytes)?;
        }
        if let Some(bytes) = config.socket_receive_buffer_bytes {
            socket.set_recv_buffer_size(bytes)?;
        }
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let address = socket
            .local_addr()?
            .as_socket()
            .expect("it is an IP socket");
        Ok(Listener { socket, address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn start(self, mailboxes: &Mailboxes, connections_max: usize) {
        let listener = runtime::adopt(self.socket.into());
        drop(mailboxes.run(ShardId(0), move |mesh| {
            accept(mesh, listener, connections_max)
        }));
    }
}

async fn accept(mesh: Mesh, listener: Handle, connections_max: usize) {
    let io = mesh.io();
    let counts: Arc<[AtomicUsize]> = (0..mesh.shard_count())
        .map(|_| AtomicUsize::new(0))
        .collect();
    loop {
        let socket = match io
            .run_open(Op::Accept {
                listener: listener.clone(),
            })
            .await
        {
            Ok(socket) => socket,
            Err(error) => {
                log_refusal(io, format_args!("cannot accept a connection: {error}"));
                io.sleep(ACCEPT_RETRY_PAUSE).await;
                continue;
            }
        };
        let count = |shard: &ShardId| counts[shard.index()].load(Relaxed);
        if ShardId::all(counts.len())
            .map(|shard| count(&shard))
            .sum::<usize>()
            >= connections_max
        {
            log_refusal(
                io,
                format_args!(
                    "refusing a connection, as {connections_max} are open; see max.connections and `ulimit -n`"
                ),
            );
            continue;
        }
        let shard = ShardId::all(counts.len())
            .min_by_key(count)
            .expect("there is a shard");
        counts[shard.index()].fetch_add(1, Relaxed);
        let counts = counts.clone();
        mesh.tell(shard, move |node: Rc<Node>| {
            node.shard.io.clone().spawn(async move {
                api::serve(node, socket).await;
                counts[shard.index()].fetch_sub(1, Relaxed);
            });
        });
    }
}
