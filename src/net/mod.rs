//! Length-prefixed frames on a socket, within a shard's memory limits.

mod budget;
mod reader;
mod refusals;
mod sender;
mod socket;

pub use budget::{Budget, Permit};
pub use reader::{Frame, FrameReader, ReadError};
pub use refusals::log_refusal;
pub use sender::{SendError, send};
pub use socket::{Accepted, Socket};
