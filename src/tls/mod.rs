//! TLS with rustls: key and trust stores, whom to believe, and the records of a connection.
//! Nothing here waits for a socket, except [`Stream`] when it is given one that blocks.

mod keys;
mod names;
mod pem;
mod session;
mod stores;
mod stream;
#[cfg(test)]
mod tests;
mod trust;

pub use keys::{Keys, Material};
pub use names::{client_name, host_of};
pub use session::{RECORD_BYTES_MAX, Sealer, Session};
pub use stores::{StoreError, trusted_certificates};
pub use stream::Stream;
