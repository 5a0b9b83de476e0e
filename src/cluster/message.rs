//! What a controller and a broker say over their control link.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::ClusterError;
use super::link::Link;
use crate::controller::{Command, LogEndQuery, Record, Registration, Reply};
use crate::metadata::{IsrProposal, LogEnd, TopicId};

/// The controller's end.
pub(super) type ToBroker = Link<Down, Up>;
/// The broker's end.
pub(super) type ToController = Link<Up, Down>;

/// From the controller. Every record in it is already stored.
#[derive(Serialize, Deserialize)]
pub(super) enum Down {
    /// Comes first. A link lasts no longer than one controller epoch, so this dates all the rest.
    Greeting {
        epoch: i32,
    },
    Heartbeat,
    /// Answers the hello, and replaces all that the broker knew.
    Image(Rc<[Record]>),
    Changes(Rc<[Record]>),
    /// Comes behind the changes that the command made.
    Reply {
        serial: u64,
        result: Result<Reply, ClusterError>,
    },
    AskLogEnds(LogEndQuery),
    /// The controller has not carried out any command that it has not answered, and never will.
    Farewell,
}

/// From a broker.
#[derive(Serialize, Deserialize)]
pub(super) enum Up {
    /// Comes first. Like `Alive`, it is sent only once every shard has had a turn.
    Hello(Registration),
    Alive,
    Stopping,
    Proposals(Vec<IsrProposal>),
    Command {
        serial: u64,
        command: Rc<Command>,
    },
    /// The data of these deleted topics is gone from this broker.
    Purged(Vec<TopicId>),
    LogEnds(LogEndQuery, Vec<Option<LogEnd>>),
}
