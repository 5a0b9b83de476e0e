//! Accepts connections on the replication listener, and passes on those that prove who they are.

use std::collections::VecDeque;
use std::time::Duration;

use futures::future::{AbortHandle, abortable};
use futures::{FutureExt, StreamExt, stream};

use super::agent::Agent;
use super::link::Link;
use super::message::Down;
use super::{Context, Host};
use crate::access::audit;
use crate::io::{Handle, Op};
use crate::net::log_refusal;
use crate::peer::{self, HANDSHAKE_TIMEOUT, PeerError, Purpose};

/// A handshake is given up once this many newer connections have come, so silent ones block nobody.
const HANDSHAKES_MAX: usize = 256;
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Never returns. Dropping it closes the port.
pub(super) async fn serve(cx: &Context, listener: Handle, agent: &Agent, host: &impl Host) {
    let sockets = stream::unfold(listener, |listener| async {
        Some((accept(cx, &listener).await, listener))
    });
    let mut recent = VecDeque::new();
    let admit = |socket| {
        let (admitting, handle) = abortable(admit(cx, socket, agent, host));
        recent.push_back(handle);
        if recent.len() > HANDSHAKES_MAX {
            recent.pop_front().inspect(AbortHandle::abort);
        }
        admitting.map(drop)
    };
    sockets.for_each_concurrent(None, admit).await;
}

async fn accept(cx: &Context, listener: &Handle) -> Handle {
    loop {
        let listener = listener.clone();
        match cx.io.run_open(Op::Accept { listener }).await {
            Ok(socket) => return socket,
            Err(error) => {
                let reason = format_args!("cannot accept a broker's connection: {error}");
                log_refusal(&cx.io, reason);
            }
        }
        cx.io.sleep(ACCEPT_RETRY_PAUSE).await;
    }
}

async fn admit(cx: &Context, socket: Handle, agent: &Agent, host: &impl Host) {
    let io = &cx.io;
    let address = io.driver().peer_address(&socket);
    match peer::admit(io, &cx.credentials, socket).await {
        Ok((from, Purpose::Pull { shard, epoch }, socket)) => {
            host.serve_follower(socket, from, epoch, shard);
        }
        Ok((from, Purpose::Calls { shard, epoch }, socket)) => {
            host.serve_calls(socket, from, epoch, shard)
        }
        Ok((from, Purpose::Control, socket)) => {
            let link = Link::over(io, socket);
            let greeting = io.within(io.now() + HANDSHAKE_TIMEOUT, link.receive());
            if let Some(Some(Down::Greeting { epoch })) = greeting.await {
                agent.offer(from, epoch, link);
            }
        }
        // Dialers give up on a broker that is still starting, and port checks say nothing at all.
        Ok((_, Purpose::Probe, _)) | Err(PeerError::Io(_)) => {}
        Err(error) => {
            if let Ok(address) = address {
                audit::failed_login(address, "REPLICATION", "BROKER", None, &error);
            }
            let from = address.map_or("a closed socket".into(), |address| address.to_string());
            let reason = format_args!("the replication listener refuses {from}: {error}");
            log_refusal(io, reason);
        }
    }
}
