//! Accepts connections, and gives each to the shard that has the fewest.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crate::api::{self, Node};
use crate::io::{Handle, Mailboxes, Mesh, Op, ShardId};
use crate::net::log_refusal;

const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A socket that is bound and listens.
pub struct Listener {
    pub socket: Handle,
    pub address: SocketAddr,
}

impl Listener {
    /// Serves clients on it.
    pub(super) fn start(self, mailboxes: &Mailboxes, connections_max: usize) {
        drop(mailboxes.run(ShardId(0), move |mesh| {
            accept(mesh, self.socket, connections_max)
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
