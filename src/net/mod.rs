//! Length-prefixed frames on a socket, within a shard's memory limits.

mod budget;
mod handshake;
mod reader;
mod refusals;
mod sealed;
mod sender;
mod socket;

pub use budget::{Budget, Permit};
pub use handshake::shake_hands;
pub use reader::{Frame, FrameReader, ReadError};
pub use refusals::log_refusal;
pub use sender::{SendError, send};
pub use socket::{Accepted, Socket, receive_some, send_all};
