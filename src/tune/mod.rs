//! The host tuner: what a host has, what a broker wants of it, and the way there and back.
//!
//! Checks only read. They hand back changes as data, so one plan serves the report, the preview
//! and the real thing.

mod changes;
mod checks;
mod generate;
mod host;
mod topology;

pub use changes::{Change, Journal};
pub use checks::{Finding, Status, check};
pub use generate::generate;
pub use host::Host;
pub use topology::Topology;
