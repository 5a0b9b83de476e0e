//! Takes the shards' commands and proposals to the controller, and holds them while there is none.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::channel::mpsc::UnboundedReceiver;
use futures::future::join;

use super::ClusterError;
use super::handle::{Caller, Request};
use super::message::{ToController, Up};
use super::wait::Flag;
use crate::controller::Command;
use crate::io::{Io, Signal};
use crate::metadata::{IsrProposal, PartitionId};

/// How long a command waits for there to be a controller.
pub(super) const CONTROLLER_WAIT: Duration = Duration::from_secs(5);
/// How long it then waits for the answer.
const ANSWER_WAIT: Duration = Duration::from_secs(30);
const EXPIRY_CHECK_INTERVAL: Duration = Duration::from_millis(250);

struct Waiting {
    command: Rc<Command>,
    caller: Caller,
    since: Instant,
    /// On the present link.
    is_sent: bool,
}

pub(super) struct Forwarder {
    io: Io,
    link: RefCell<Option<Rc<ToController>>>,
    commands: RefCell<BTreeMap<u64, Waiting>>,
    last_serial: Cell<u64>,
    /// The latest for each partition, while there is no link.
    proposals: RefCell<BTreeMap<PartitionId, IsrProposal>>,
    expiry_is_due: Flag,
    command_came: Signal,
}

impl Forwarder {
    pub fn new(io: Io) -> Forwarder {
        Forwarder {
            io,
            link: RefCell::default(),
            commands: RefCell::default(),
            last_serial: Cell::new(0),
            proposals: RefCell::default(),
            expiry_is_due: Flag::default(),
            command_came: Signal::default(),
        }
    }

    /// Never returns.
    pub async fn run(&self, mut requests: UnboundedReceiver<Request>) {
        let take = async {
            while let Some(request) = requests.next().await {
                match request {
                    Request::Command(command, caller) => self.forward(command, caller),
                    Request::Proposals(proposals, _charge) => self.propose(proposals),
                }
            }
        };
        join(take, self.expire()).await;
    }

    /// Whether the message may arrive.
    pub fn send(&self, message: Up) -> bool {
        let link = self.link.borrow();
        link.as_ref().is_some_and(|link| link.send(message))
    }

    pub fn is_connected(&self) -> bool {
        self.link.borrow().is_some()
    }

    /// The hello has been sent on `link`.
    pub fn connect(&self, link: Rc<ToController>) {
        self.link.replace(Some(link));
        self.propose(self.proposals.take().into_values().collect());
        for (serial, waiting) in self.commands.borrow_mut().iter_mut() {
            waiting.is_sent = self.send_command(*serial, &waiting.command);
        }
    }

    /// Keeps for the next controller the commands that it is safe to give it. After a farewell that
    /// is all of them.
    pub fn disconnect(&self, had_farewell: bool) {
        self.link.take();
        self.fail(|waiting| {
            let may_be_done = std::mem::take(&mut waiting.is_sent) && !had_farewell;
            (may_be_done && !is_repeatable(&waiting.command)).then_some(ClusterError::Unanswered)
        });
    }

    /// `None` if the command has timed out.
    pub fn take_caller(&self, serial: u64) -> Option<Caller> {
        Some(self.commands.borrow_mut().remove(&serial)?.caller)
    }

    pub fn fail_all(&self, error: &ClusterError) {
        self.fail(|_| Some(error.clone()));
    }

    /// Resolves when a command is waiting.
    pub async fn await_command(&self) {
        let is_waiting = || (!self.commands.borrow().is_empty()).then_some(());
        self.command_came.until(is_waiting).await;
    }

    fn forward(&self, command: Command, caller: Caller) {
        let serial = self.last_serial.get() + 1;
        self.last_serial.set(serial);
        let command = Rc::new(command);
        let waiting = Waiting {
            is_sent: self.send_command(serial, &command),
            since: self.io.now(),
            command,
            caller,
        };
        self.commands.borrow_mut().insert(serial, waiting);
        self.expiry_is_due.raise();
        self.command_came.notify();
    }

    fn send_command(&self, serial: u64, command: &Rc<Command>) -> bool {
        let command = command.clone();
        self.send(Up::Command { serial, command })
    }

    fn propose(&self, proposals: Vec<IsrProposal>) {
        if !self.is_connected() {
            let by_partition = proposals
                .into_iter()
                .map(|proposal| (proposal.id, proposal));
            self.proposals.borrow_mut().extend(by_partition);
        } else if !proposals.is_empty() {
            self.send(Up::Proposals(proposals));
        }
    }

    /// Sets no timer while nothing waits.
    async fn expire(&self) {
        loop {
            self.expiry_is_due.take().await;
            while !self.commands.borrow().is_empty() {
                self.io.sleep(EXPIRY_CHECK_INTERVAL).await;
                self.fail(|waiting| {
                    let (limit, error) = match waiting.is_sent {
                        true => (ANSWER_WAIT, ClusterError::Unanswered),
                        false => (CONTROLLER_WAIT, ClusterError::NoController),
                    };
                    (self.io.now() >= waiting.since + limit).then_some(error)
                });
            }
        }
    }

    /// Answers each command for which `verdict` gives an error.
    fn fail(&self, mut verdict: impl FnMut(&mut Waiting) -> Option<ClusterError>) {
        let mut commands = self.commands.borrow_mut();
        for (serial, mut waiting) in std::mem::take(&mut *commands) {
            match verdict(&mut waiting) {
                Some(error) => waiting.caller.answer(Err(error)),
                None => drop(commands.insert(serial, waiting)),
            }
        }
    }
}

/// Whether carrying it out twice does no harm, and gives as true an answer as doing it once.
fn is_repeatable(command: &Command) -> bool {
    match command {
        Command::AllocateProducerIds | Command::AddInitialUser(..) => true,
        Command::CreateAcls(_) | Command::DeleteAcls(_) | Command::AlterUsers(_) => false,
        Command::CreateTopics { validate_only, .. }
        | Command::CreatePartitions { validate_only, .. }
        | Command::AlterQuotas { validate_only, .. }
        | Command::AlterSettings { validate_only, .. } => *validate_only,
        Command::DeleteTopics(_) | Command::ElectLeaders { .. } | Command::Reassign { .. } => false,
    }
}
