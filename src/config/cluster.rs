//! The settings that only a member of a cluster has.

use std::time::Duration;

use super::Endpoint;

/// It is part of every path in a request, and requests have a size limit.
pub const CHROOT_BYTES_MAX: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterConfig {
    /// `HOST:PORT[,HOST:PORT]...[/CHROOT]`
    pub zookeeper_connect: String,
    pub zookeeper_session_timeout: Duration,
    pub replication_listener: Endpoint,
    /// Where other brokers are told to connect. Port 0 stands for the port that was bound.
    pub advertised_replication: Endpoint,
}
