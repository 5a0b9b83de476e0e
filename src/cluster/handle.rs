//! How shards reach the controller, wherever it is. No call blocks.

use std::sync::Arc;

use futures::FutureExt;
use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures::channel::oneshot;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::backlog::{Backlog, Charge};
use crate::config::Config;
use crate::controller::{Command, Reply};
use crate::metadata::IsrProposal;

/// Why a whole command failed.
#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClusterError {
    #[error("The controller has too many requests waiting; try again.")]
    Busy,
    #[error("This broker cannot reach a controller; try again.")]
    NoController,
    /// Some of the command may still have taken effect.
    #[error("The metadata store cannot be written: {0}")]
    Store(String),
    #[error("The controller did not answer. The request may have taken effect.")]
    Unanswered,
    #[error("The broker is stopping.")]
    Stopped,
}

impl ClusterError {
    /// For the admin APIs. Clients retry all of these.
    pub fn error_code(&self) -> ResponseError {
        match self {
            Self::Busy => ResponseError::ThrottlingQuotaExceeded,
            Self::Store(_) => ResponseError::KafkaStorageError,
            Self::Unanswered => ResponseError::RequestTimedOut,
            Self::NoController | Self::Stopped => ResponseError::NotController,
        }
    }
}

pub(super) enum Request {
    Command(Command, Caller),
    Proposals(Vec<IsrProposal>, Charge),
}

/// Whoever waits for a command. Dropping it answers `ClusterError::Stopped`.
pub(super) struct Caller {
    reply: oneshot::Sender<(Result<Reply, ClusterError>, Charge)>,
    charge: Charge,
}

impl Caller {
    pub fn answer(self, result: Result<Reply, ClusterError>) {
        // The caller may have gone, and the decision stands all the same.
        let _ = self.reply.send((result, self.charge));
    }
}

#[derive(Clone)]
pub struct ClusterHandle {
    config: Arc<Config>,
    /// Bounded by the two backlogs.
    requests: UnboundedSender<Request>,
    commands: Backlog,
    /// Apart from the commands, so that clients cannot hold up replication.
    proposals: Backlog,
}

impl ClusterHandle {
    pub(super) fn new(config: Arc<Config>) -> (ClusterHandle, UnboundedReceiver<Request>) {
        let (requests, receiver) = mpsc::unbounded();
        let handle = ClusterHandle {
            config,
            requests,
            commands: Backlog::default(),
            proposals: Backlog::default(),
        };
        (handle, receiver)
    }

    /// Queues `command` at once. The future resolves when the change is stored, and every shard of
    /// this broker has applied it.
    pub fn submit(
        &self,
        command: Command,
    ) -> impl Future<Output = Result<Reply, ClusterError>> + use<> {
        let (reply, receiver) = oneshot::channel();
        let unanswered = match self.commands.admit(command.weight(&self.config)) {
            Some(charge) => {
                self.send(Request::Command(command, Caller { reply, charge }));
                ClusterError::Stopped
            }
            None => ClusterError::Busy,
        };
        receiver.map(|answer| answer.map_or(Err(unanswered), |(result, _charge)| result))
    }

    /// They may be lost on the way, so a leader repeats each until its partition's epoch changes.
    pub fn propose_isr(&self, proposals: Vec<IsrProposal>) {
        if let Some(charge) = self.proposals.admit(size_of_val(&proposals[..])) {
            self.send(Request::Proposals(proposals, charge));
        }
    }

    fn send(&self, request: Request) {
        // After a stop the request is dropped, which tells its caller.
        let _ = self.requests.unbounded_send(request);
    }
}
