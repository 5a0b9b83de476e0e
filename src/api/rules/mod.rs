//! What each API needs of its caller, as in Kafka. The table gives every request to the rule that
//! is named after its handler's module, so an API without a rule does not compile.
//!
//! A rule takes out of the request what the caller may not touch, runs the handler on the rest, and
//! then adds the refusals and removes what the caller may not see. It also audits what was changed.

mod changes;
mod cluster;
mod configs;
mod data;
mod gate;
mod groups;
mod listings;
mod offsets;
mod partitions;
mod security;
mod topics;
mod transactions;

use kafka_protocol::protocol::Request;

use super::Context;
pub(super) use cluster::*;
pub(super) use configs::*;
pub(super) use data::{Fetch, Produce};
pub(super) use gate::Gate;
pub(super) use groups::*;
pub(super) use listings::*;
pub(super) use offsets::*;
pub(super) use partitions::*;
pub(super) use security::*;
pub(super) use topics::*;
pub(super) use transactions::*;

/// An API's handler. Only its rule can run it.
pub(super) trait Handler<R: Request> {
    async fn run(self, request: R) -> R::Response;
}

impl<R: Request, F: AsyncFnOnce(Context, R) -> R::Response> Handler<R> for (Context, F) {
    async fn run(self, request: R) -> R::Response {
        self.1(self.0, request).await
    }
}

/// Logging in needs no rights.
pub(super) type SaslHandshake = ();
pub(super) type SaslAuthenticate = ();
