//! One epoch of the controller. It decides all that has queued up, stores the records, tells the
//! brokers what changed, and only then replies.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::agent::Agent;
use super::contacts::Contacts;
use super::inbox::{Asker, Batch, Event, Inbox};
use super::ledger::Ledger;
use super::message::{Down, ToBroker};
use super::wait::first;
use super::{ClusterError, Context};
use crate::controller::{Controller, Image, Record, Reply};
use crate::metadata::{BrokerId, BrokerStatus};
use crate::store::StoreError;

/// Why a term has ended.
pub(super) enum Ending {
    /// The broker is stopping.
    Retired,
    /// Another broker would make a better controller.
    CutOff,
    /// Only the store knows what took effect, so the next term starts by reading it.
    WriteFailed(StoreError),
}

pub(super) struct Term<'a> {
    cx: &'a Rc<Context>,
    controller: Controller,
    ledger: Ledger,
    may_resign: bool,
    /// Those that have been sent the image, and so need every change.
    links: BTreeMap<BrokerId, Rc<ToBroker>>,
    /// Those that have said hello since the last commit.
    newcomers: BTreeMap<BrokerId, Rc<ToBroker>>,
    replies: Vec<(Asker, Reply)>,
}

impl<'a> Term<'a> {
    /// Without `may_resign`, it fences the brokers that it is cut off from.
    pub fn new(cx: &'a Rc<Context>, ledger: Ledger, image: Image, may_resign: bool) -> Self {
        Term {
            cx,
            controller: Controller::new(cx.config.clone(), image),
            ledger,
            may_resign,
            links: BTreeMap::new(),
            newcomers: BTreeMap::new(),
            replies: Vec::new(),
        }
    }

    pub async fn run(mut self, agent: &Agent, epoch: i32) -> Ending {
        let inbox = Inbox::new(self.cx.clone());
        let contacts = Contacts::new(self.cx, agent, &inbox, epoch, self.controller.image());
        let keep_in_touch = async {
            contacts.run().await;
            unreachable!("links are kept for as long as the term lasts")
        };
        let ending = first(keep_in_touch, self.govern(&inbox)).await;
        for link in self.links.values().chain(self.newcomers.values()) {
            link.send(Down::Farewell);
        }
        ending
    }

    async fn govern(&mut self, inbox: &Inbox) -> Ending {
        loop {
            first(inbox.filled(), self.cx.retire.raised()).await;
            let is_last = self.cx.retire.is_raised();
            let batch = inbox.take();
            let is_cut_off = |event| matches!(event, &Event::CutOff);
            if self.may_resign && batch.events.iter().any(is_cut_off) {
                return Ending::CutOff;
            }
            self.decide(batch);
            let records = self.controller.take_records();
            // A reply that changes nothing, such as "it exists", is wrong if another controller has
            // taken over since. Only the store knows.
            let may_be_stale = !self.replies.is_empty() && self.cx.config.cluster.is_some();
            if (may_be_stale || !records.is_empty())
                && let Err(error) = self.ledger.commit(&records).await
            {
                self.reply(|_| Err(ClusterError::Store(error.to_string())));
                return Ending::WriteFailed(error);
            }
            self.announce(records.into());
            self.reply(Ok);
            if is_last {
                return Ending::Retired;
            }
        }
    }

    fn decide(&mut self, batch: Batch) {
        let io = &self.cx.io;
        // A leader may have proposed a hand-over and then stopped. What is stale by now is ignored.
        for (from, proposals) in batch.proposals {
            let proposals: Vec<_> = proposals.into_values().collect();
            self.controller.propose_isr(from, &proposals);
        }
        for event in batch.events {
            match event {
                Event::Hello(hello, link) => {
                    self.change_broker(hello.id, "", |controller| controller.register(&hello));
                    self.links.remove(&hello.id);
                    self.newcomers.insert(hello.id, link);
                }
                Event::Lost(id, cause) => {
                    self.change_broker(id, cause, |controller| controller.fence(id));
                }
                Event::Stopping(id) => {
                    self.change_broker(id, "", |controller| controller.begin_shutdown(id));
                }
                Event::Command(command, asker) => {
                    let reply = self.controller.decide(&command, || io.random());
                    self.replies.push((asker, reply));
                }
                Event::Purged(from, topics) => self.controller.deletions_applied(from, &topics),
                Event::LogEnds(query, ends) => self.controller.log_ends(&query, &ends),
                Event::CutOff => {}
            }
        }
        if batch.tick_is_due {
            self.controller.tick(io.now());
        }
    }

    /// Logs what `change` does to the broker's status.
    fn change_broker(&mut self, id: BrokerId, cause: &str, change: impl FnOnce(&mut Controller)) {
        let state = |controller: &Controller| {
            let broker = controller.image().brokers().get(&id)?;
            Some((broker.epoch, broker.status))
        };
        let before = state(&self.controller);
        change(&mut self.controller);
        match state(&self.controller) {
            after if after == before || self.cx.config.cluster.is_none() => {}
            Some((epoch, BrokerStatus::Live)) => {
                tracing::info!("broker {id} joins, in broker epoch {}", epoch.0);
            }
            Some((_, BrokerStatus::Stopping)) => tracing::info!("broker {id} is stopping"),
            Some((_, BrokerStatus::Fenced)) | None => {
                tracing::warn!("fencing broker {id}: {cause}");
            }
        }
    }

    fn announce(&mut self, records: Rc<[Record]>) {
        if !records.is_empty() {
            self.links
                .retain(|_, link| link.send(Down::Changes(records.clone())));
        }
        if !self.newcomers.is_empty() {
            let image: Rc<[Record]> = self.controller.image().records().into();
            for link in self.newcomers.values() {
                link.send(Down::Image(image.clone()));
            }
            self.links.append(&mut self.newcomers);
        }
        for query in self.controller.log_end_queries(self.cx.io.now()) {
            if let Some(link) = self.links.get(&query.broker) {
                link.send(Down::AskLogEnds(query));
            }
        }
    }

    fn reply(&mut self, result: impl Fn(Reply) -> Result<Reply, ClusterError>) {
        for (asker, reply) in self.replies.drain(..) {
            let (serial, result) = (asker.serial, result(reply));
            asker.link.send(Down::Reply { serial, result });
        }
    }
}
