//! What waits for the controller while it stores its last decisions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::backlog::{Backlog, Charge};
use super::message::{Down, ToBroker, Up};
use super::{ClusterError, Context};
use crate::controller::{Command, LogEndQuery, Registration};
use crate::io::Signal;
use crate::metadata::{BrokerId, IsrProposal, LogEnd, PartitionId, TopicId};

pub(super) enum Event {
    Hello(Registration, Rc<ToBroker>),
    /// With the cause.
    Lost(BrokerId, &'static str),
    /// The controller has lost touch with most of the running brokers.
    CutOff,
    Stopping(BrokerId),
    Command(Rc<Command>, Asker),
    Purged(BrokerId, Vec<TopicId>),
    LogEnds(LogEndQuery, Vec<Option<LogEnd>>),
}

/// Where the reply to a command goes.
pub(super) struct Asker {
    pub link: Rc<ToBroker>,
    pub serial: u64,
    _charge: Charge,
}

#[derive(Default)]
pub(super) struct Batch {
    /// In the order in which they came.
    pub events: Vec<Event>,
    /// Leaders repeat their proposals, so only the latest for each partition is kept.
    pub proposals: BTreeMap<BrokerId, BTreeMap<PartitionId, IsrProposal>>,
    pub tick_is_due: bool,
}

pub(super) struct Inbox {
    cx: Rc<Context>,
    batch: RefCell<Batch>,
    backlog: Backlog,
    filled: Signal,
}

impl Inbox {
    pub fn new(cx: Rc<Context>) -> Inbox {
        Inbox {
            cx,
            batch: RefCell::default(),
            backlog: Backlog::default(),
            filled: Signal::default(),
        }
    }

    pub fn push(&self, event: Event) {
        self.batch.borrow_mut().events.push(event);
        self.filled.notify();
    }

    pub fn tick(&self) {
        self.batch.borrow_mut().tick_is_due = true;
        self.filled.notify();
    }

    pub fn take_message(&self, from: BrokerId, link: &Rc<ToBroker>, message: Up) {
        match message {
            Up::Hello(_) | Up::Alive => {}
            Up::Stopping => self.push(Event::Stopping(from)),
            Up::Purged(topics) => self.push(Event::Purged(from, topics)),
            Up::LogEnds(query, ends) => self.push(Event::LogEnds(query, ends)),
            Up::Proposals(proposals) => {
                let by_partition = proposals
                    .into_iter()
                    .map(|proposal| (proposal.id, proposal));
                let mut batch = self.batch.borrow_mut();
                batch
                    .proposals
                    .entry(from)
                    .or_default()
                    .extend(by_partition);
                self.filled.notify();
            }
            Up::Command { serial, command } => {
                let Some(_charge) = self.backlog.admit(command.weight(&self.cx.config)) else {
                    let result = Err(ClusterError::Busy);
                    link.send(Down::Reply { serial, result });
                    return;
                };
                let link = link.clone();
                let asker = Asker {
                    link,
                    serial,
                    _charge,
                };
                self.push(Event::Command(command, asker));
            }
        }
    }

    pub async fn filled(&self) {
        let is_filled = || {
            let batch = self.batch.borrow();
            batch.tick_is_due || !batch.events.is_empty() || !batch.proposals.is_empty()
        };
        self.filled.until(|| is_filled().then_some(())).await;
    }

    pub fn take(&self) -> Batch {
        self.batch.take()
    }
}
