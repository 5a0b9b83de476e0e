//! What stands in for Linux, the network and ZooKeeper. None of it knows what a broker is.

mod descriptors;
mod disk;
mod driver;
mod file;
mod network;
mod process;
mod store;

pub use disk::Disk;
pub use network::{Network, address_of};
pub use process::{Process, Thread};
pub use store::Ensemble;

/// A machine's number. The clients are on machine 0, and a broker's has the broker's id.
pub type Host = usize;

pub const CLIENT_HOST: Host = 0;
pub const STORE_HOST: Host = 7;
const HOSTS: usize = STORE_HOST + 1;
