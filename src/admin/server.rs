//! The thread and its connections. One port takes both HTTP and HTTPS, told apart by the first byte.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::Stage;
use super::routes::Routes;
use crate::access::{Caller, audit};
use crate::api::CONSOLE;
use crate::config::{Config, NameRules};
use crate::metadata::Principal;
use crate::tls::{self, Keys};

/// One more ends the oldest, so that clients who stay silent keep no probe out.
const CONNECTIONS_MAX: usize = 64;
/// Of a request's line and headers.
const HEAD_BYTES_MAX: usize = 64 * 1024;
/// For a TLS handshake, and for each request to arrive.
const IDLE_MAX: Duration = Duration::from_secs(10);
/// After this a connection takes no more requests, and has as long again to take its last response.
const LIFETIME: Duration = Duration::from_secs(30);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);
const TLS_HANDSHAKE: u8 = 0x16;

pub struct Https {
    pub keys: Arc<Keys>,
    pub name_rules: NameRules,
}

/// The other end of a connection.
pub struct Peer {
    pub address: SocketAddr,
    pub is_encrypted: bool,
    /// Of a client certificate that the handshake has verified.
    pub certificate_name: Option<String>,
}

impl Peer {
    pub fn caller(&self, principal: Principal) -> Caller {
        Caller {
            principal,
            address: self.address,
            listener: CONSOLE.into(),
        }
    }
}

pub fn start(
    listener: std::net::TcpListener,
    config: Arc<Config>,
    https: Option<Arc<Https>>,
    stage: Arc<Stage>,
) -> io::Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let serve = move || {
        let routes = Rc::new(Routes::new(config, stage));
        LocalSet::new().block_on(&runtime, accept(listener, https, routes))
    };
    let thread = std::thread::Builder::new().name("admin".into());
    thread.spawn(serve).map(drop)
}

async fn accept(listener: TcpListener, https: Option<Arc<Https>>, routes: Rc<Routes>) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((socket, address)) = listener.accept().await else {
            sleep(ACCEPT_RETRY_PAUSE).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == CONNECTIONS_MAX {
            connections.pop_front().inspect(|oldest| oldest.abort());
        }
        // A client that goes away or talks nonsense is nothing to log.
        connections.push_back(spawn_local(open(
            socket,
            address,
            https.clone(),
            routes.clone(),
        )));
    }
}

async fn open(
    socket: TcpStream,
    address: SocketAddr,
    https: Option<Arc<Https>>,
    routes: Rc<Routes>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut first = [0];
    timeout(IDLE_MAX, socket.peek(&mut first)).await??;
    let mut peer = Peer {
        address: SocketAddr::new(address.ip().to_canonical(), address.port()),
        is_encrypted: false,
        certificate_name: None,
    };
    let Some(https) = https.filter(|_| first == [TLS_HANDSHAKE]) else {
        return serve(socket, peer, routes).await;
    };
    let handshake = TlsAcceptor::from(https.keys.server()).accept(socket);
    let refused =
        |error: &io::Error| audit::failed_login(peer.address, CONSOLE, "SSL", None, error);
    let stream = timeout(IDLE_MAX, handshake).await?.inspect_err(refused)?;
    if let Some([certificate, ..]) = stream.get_ref().1.peer_certificates() {
        let name = tls::client_name(&https.name_rules, certificate).inspect_err(refused)?;
        audit::login(&peer.caller(Principal::user(&name)), "SSL");
        peer.certificate_name = Some(name);
    }
    peer.is_encrypted = true;
    serve(stream, peer, routes).await
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    routes: Rc<Routes>,
) -> io::Result<()> {
    let peer = Rc::new(peer);
    let answer = service_fn(move |request: hyper::Request<_>| {
        let response = routes.clone().answer(request.into_parts().0, peer.clone());
        async { Ok::<_, Infallible>(response.await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_MAX)
        .max_buf_size(HEAD_BYTES_MAX)
        .serve_connection(TokioIo::new(stream), answer);
    let mut connection = pin!(connection);
    if timeout(LIFETIME, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        drop(timeout(LIFETIME, connection).await?);
    }
    Ok(())
}
