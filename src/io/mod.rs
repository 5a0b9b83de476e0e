//! How a shard's tasks reach the clock, the disk, the network and other shards.
//!
//! Everything goes through a [`Driver`], so the code above this module never makes a system call of
//! its own and can run over a fake one.

pub mod buffer;
mod doorbell;
mod driver;
mod files;
mod mesh;
mod offload;
mod queue;
mod reactor;
mod signal;
mod slice;

pub use buffer::Span;
pub use doorbell::Doorbell;
pub use driver::{
    Burden, Descriptor, DirEntry, Done, Driver, Handle, Job, Op, OpenMode, Space, Token,
};
pub use mesh::{Mailboxes, Mesh, ShardId};
pub use queue::Queue;
pub use reactor::{Io, Reactor, Sleep, Submitted};
pub use signal::Signal;
pub use slice::{Slice, Slices};
