//! A connection's socket.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use crate::config::ListenerConfig;
use crate::io::Handle;

#[derive(Debug)]
pub struct Socket {
    pub handle: Handle,
}

impl From<Handle> for Socket {
    fn from(handle: Handle) -> Socket {
        Socket { handle }
    }
}

/// A client's connection, ready for its first request.
pub struct Accepted {
    pub socket: Rc<Socket>,
    pub peer: SocketAddr,
    pub listener: Arc<ListenerConfig>,
    /// From the client's certificate, after `ssl.principal.mapping.rules`.
    pub certificate_name: Option<String>,
}
