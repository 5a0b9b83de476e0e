//! How other threads reach the control thread. No call blocks: each queues a command at once,
//! and its future resolves when the change is stored and every shard has applied it.

use std::ops::Range;

use crossbeam::channel::{Sender, TrySendError};
use futures::FutureExt;
use futures::channel::oneshot;
use kafka_protocol::ResponseError;

use super::backlog::{Backlog, creation_bytes, deletion_bytes};
use crate::controller::{Controller, Decision, NewTopic, Record, TopicRef, TopicResult};
use crate::metadata::TopicId;

/// Commands waiting for the control thread. More are refused with `ClusterError::Busy`.
pub const COMMANDS_QUEUED_MAX: usize = 4096;

/// Why a whole command failed.
#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
pub enum ClusterError {
    #[error("The controller has too many requests waiting; try again.")]
    Busy,
    /// Some of the command may still have taken effect.
    #[error("The metadata store cannot be written: {0}")]
    Store(String),
    #[error("The broker is stopping.")]
    Stopped,
}

impl ClusterError {
    /// For the APIs that manage topics. Clients retry all three.
    pub fn error_code(&self) -> ResponseError {
        match self {
            Self::Busy => ResponseError::ThrottlingQuotaExceeded,
            Self::Store(_) => ResponseError::KafkaStorageError,
            Self::Stopped => ResponseError::NotController,
        }
    }
}

/// Decides, and hands back the records and the way to reply once they are stored.
pub(super) type Command = Box<dyn FnOnce(&Controller) -> (Vec<Record>, Answer) + Send>;
pub(super) type Answer = Box<dyn FnOnce(Result<(), ClusterError>)>;

#[derive(Clone)]
pub struct ClusterHandle {
    pub(super) commands: Sender<Command>,
    /// Apart from the commands, so that a full queue cannot refuse a stop.
    pub(super) stops: Sender<oneshot::Sender<()>>,
    pub(super) backlog: Backlog,
    pub(super) default_partitions: i32,
}

impl ClusterHandle {
    /// One result for each of `topics`, in order. With `validate_only`, nothing is created.
    pub fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
    ) -> impl Future<Output = Result<Vec<TopicResult>, ClusterError>> + use<> {
        self.submit(
            creation_bytes(&topics, self.default_partitions),
            move |controller| {
                let decision = controller.create_topics(&topics, TopicId::random);
                if validate_only {
                    Decision::reply(decision.reply)
                } else {
                    decision
                }
            },
        )
    }

    /// The offsets topic, created now if it has to be.
    pub fn create_offsets_topic(
        &self,
    ) -> impl Future<Output = Result<TopicResult, ClusterError>> + use<> {
        self.submit(0, |controller| {
            controller.create_offsets_topic(TopicId::random())
        })
    }

    /// One result for each of `topics`, in order.
    pub fn delete_topics(
        &self,
        topics: Vec<TopicRef>,
    ) -> impl Future<Output = Result<Vec<TopicResult>, ClusterError>> + use<> {
        self.submit(deletion_bytes(&topics), move |controller| {
            controller.delete_topics(&topics)
        })
    }

    /// Ids that are never handed out again, even after a crash.
    pub fn allocate_producer_ids(
        &self,
    ) -> impl Future<Output = Result<Range<i64>, ClusterError>> + use<> {
        self.submit(0, Controller::allocate_producer_ids)
    }

    /// Resolves once the change under way is finished, the host is dropped and the store is
    /// closed. The shards must keep running until then.
    pub fn stop(&self) -> impl Future<Output = ()> + use<> {
        let (stopped, wait) = oneshot::channel();
        // The control thread answers by dropping `stopped`, as does a send that finds it gone.
        let _ = self.stops.send(stopped);
        wait.map(drop)
    }

    fn submit<T, F>(
        &self,
        bytes: usize,
        decide: F,
    ) -> impl Future<Output = Result<T, ClusterError>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Controller) -> Decision<T> + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        let queued = self.backlog.admit(bytes).map(|charge| {
            self.commands.try_send(Box::new(move |controller| {
                let Decision { records, reply } = decide(controller);
                let answer = move |stored: Result<(), ClusterError>| {
                    // The caller may have gone, and the decision stands all the same.
                    let _ = sender.send((stored.map(|()| reply), charge));
                };
                (records, Box::new(answer))
            }))
        });
        let unanswered = match queued {
            None | Some(Err(TrySendError::Full(_))) => ClusterError::Busy,
            _ => ClusterError::Stopped,
        };
        receiver.map(|answer| answer.map_or(Err(unanswered), |(reply, _charge)| reply))
    }
}
