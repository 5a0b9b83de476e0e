//! Who a client is, what the ACLs let it do, and the record of what it did.

pub mod audit;
mod authorizer;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;

use crate::metadata::Principal;
pub use authorizer::Authorizer;

/// What a connection knows of its client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub principal: Principal,
    pub address: SocketAddr,
    /// The name of the listener that it came in by.
    pub listener: Arc<str>,
}
