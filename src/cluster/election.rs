//! The first broker to create the ephemeral `/controller` is the controller. The same commit raises
//! the epoch that fences all its writes, so safety never rests on who holds the node.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use serde::{Deserialize, Serialize};

use super::agent::Agent;
use super::ledger::{Ledger, LedgerError};
use super::term::{Ending, Term};
use super::wait::{Backoff, REREAD_INTERVAL, Trouble, first};
use super::{Context, OpenError};
use crate::metadata::{BrokerId, Endpoint};
use crate::peer::{self, Purpose};
use crate::store::{Fence, Node, Op, StoreError, Version};

pub(super) const CONTROLLER: &str = "/controller";

/// A broker that is cut off again this soon stays on: no other has done better.
const RESIGNATION_INTERVAL: Duration = Duration::from_secs(60);

/// A broker that has lost its seat unseats nobody for this long. Two that refuse each other's
/// connections would otherwise take turns without end.
const DEFERENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Holder {
    /// As in Kafka, for the tools that read this node.
    version: u32,
    brokerid: BrokerId,
    timestamp: String,
    replication: Option<Endpoint>,
}

pub(super) struct Candidate<'a> {
    cx: &'a Rc<Context>,
    agent: &'a Agent,
    resigned_at: Option<Instant>,
    left_office_at: Option<Instant>,
    backoff: Backoff,
    trouble: Trouble,
}

impl<'a> Candidate<'a> {
    pub fn new(cx: &'a Rc<Context>, agent: &'a Agent) -> Self {
        Candidate {
            cx,
            agent,
            resigned_at: None,
            left_office_at: None,
            backoff: Backoff::default(),
            trouble: Trouble::default(),
        }
    }

    /// Stands whenever there is no controller. Returns when the broker retires.
    pub async fn run(mut self) {
        let cx = self.cx;
        while !cx.retire.is_raised() {
            let began = cx.io.now();
            let retired = async {
                cx.retire.raised().await;
                Ok(None)
            };
            let pause = match first(retired, self.stand()).await {
                Ok(Some(fence)) => {
                    let pause = self.hold_office(fence).await;
                    self.left_office_at = Some(cx.io.now());
                    pause
                }
                Ok(None) => Pause::None,
                Err(error) => {
                    let message = format!("cannot take part in the controller's election: {error}");
                    self.trouble.report(message);
                    Pause::Brief
                }
            };
            if cx.io.now() >= began + REREAD_INTERVAL {
                self.backoff = Backoff::default();
                self.trouble.clear();
            }
            let pause = match pause {
                Pause::None => continue,
                Pause::Brief => self.backoff.pause(&cx.io),
                Pause::HoldBack => cx.io.sleep(cx.config.broker_session_timeout),
            };
            first(pause, cx.retire.raised()).await;
        }
    }

    /// Gives the new fence if this broker has won, and `None` when it is time to look again.
    async fn stand(&self) -> Result<Option<Fence>, OpenError> {
        let (cx, store) = (self.cx, &*self.cx.store);
        if cx.is_displaced.get() {
            cx.io.sleep(REREAD_INTERVAL).await;
            return Ok(None);
        }
        cx.check_store().await?;
        // Read first, so that it has moved if the node is a newer one by the time we remove it.
        let fence = Fence::read(store).await?;
        let (node, watch) = store.watch(CONTROLLER).await?;
        let ops = match node {
            None => vec![self.creation()],
            // Our last write may yet arrive. Raising the epoch voids it.
            Some(node) if cx.owns(&node) => Vec::new(),
            Some(node) => {
                let changed = cx.await_change(watch).map(|()| false);
                if !first(changed, self.await_gone(&node).map(|()| true)).await {
                    return Ok(None);
                }
                vec![removal(node.version), self.creation()]
            }
        };
        self.claim(fence, ops).await
    }

    async fn claim(&self, fence: Fence, ops: Vec<Op>) -> Result<Option<Fence>, OpenError> {
        let (store, seen) = (&*self.cx.store, self.agent.controller_epoch());
        if fence.epoch() < seen {
            // Either a new controller has just greeted us, or the store has gone back in time.
            let stored = Fence::read(store).await?.epoch();
            return match stored < seen {
                true => Err(OpenError::Behind { stored, seen }),
                false => Ok(None),
            };
        }
        match fence.advance(store, ops).await {
            Ok(fence) => Ok(Some(fence)),
            Err(error @ StoreError::Failed(_)) => Err(error.into()),
            // Another broker was quicker.
            Err(_) => Ok(None),
        }
    }

    fn creation(&self) -> Op {
        let holder = Holder {
            version: 1,
            brokerid: self.cx.id(),
            timestamp: self.cx.io.wall_ms().to_string(),
            replication: self.agent.hello().replication,
        };
        Op::CreateEphemeral {
            path: CONTROLLER.to_owned(),
            data: serde_json::to_vec(&holder).expect("plain data always serializes"),
        }
    }

    /// Resolves if the node's owner is known not to be running. Silence is no such knowledge: it
    /// may be this broker that is cut off.
    async fn await_gone(&self, node: &Node) {
        let cx = self.cx;
        let Ok(Holder {
            brokerid: id,
            replication: Some(endpoint),
            ..
        }) = serde_json::from_slice(&node.data)
        else {
            return std::future::pending().await;
        };
        // We hold the id, so the node is left from an earlier session or process of ours.
        if id == cx.id() {
            return;
        }
        if let Some(at) = self.left_office_at {
            cx.io.sleep_until(at + DEFERENCE).await;
        }
        let mut backoff = Backoff::default();
        loop {
            self.agent.await_unlinked(id).await;
            let probe = peer::dial(&cx.io, &cx.credentials, id, &endpoint, Purpose::Probe).await;
            if probe.is_err_and(|error| error.is_refusal()) {
                return tracing::info!("controller {id} no longer listens at {endpoint}");
            }
            backoff.pause(&cx.io).await;
        }
    }

    async fn hold_office(&mut self, fence: Fence) -> Pause {
        let (cx, epoch) = (self.cx, fence.epoch());
        tracing::info!("this broker is the controller, in controller epoch {epoch}");
        let is_long_ago = |at| cx.io.now() >= at + RESIGNATION_INTERVAL;
        let may_resign = self.resigned_at.is_none_or(is_long_ago);
        let govern = async {
            let (ledger, image) = Ledger::load(cx.store.clone(), fence).await?;
            let term = Term::new(cx, ledger, image, may_resign);
            Ok(Some(term.run(self.agent, epoch).await))
        };
        let deposed = async {
            self.await_deposed(epoch).await;
            Ok(None)
        };
        let reason = match first(govern, deposed).await {
            Ok(Some(Ending::Retired)) => return Pause::None,
            Ok(None) => {
                tracing::warn!("this broker is no longer the controller");
                return Pause::None;
            }
            Ok(Some(Ending::WriteFailed(error))) | Err(LedgerError::Store(error)) => {
                tracing::warn!("controller epoch {epoch} has ended: {error}");
                return Pause::Brief;
            }
            Ok(Some(Ending::CutOff)) => "it cannot reach most of the running brokers".to_owned(),
            Err(error) => format!("it cannot use the stored metadata: {error}"),
        };
        tracing::error!("this broker resigns as the controller, since {reason}");
        self.resigned_at = Some(cx.io.now());
        match fence.write(&*cx.store, vec![removal(0)]).await {
            Ok(()) => Pause::HoldBack,
            Err(_) => Pause::Brief,
        }
    }

    /// While the store cannot be read the term goes on, and can change nothing.
    async fn await_deposed(&self, epoch: i32) {
        let cx = self.cx;
        while self.agent.controller_epoch() <= epoch {
            match cx.store.watch(CONTROLLER).await {
                Ok((Some(node), watch)) if cx.owns(&node) => cx.await_change(watch).await,
                Ok(_) => return,
                Err(_) => cx.io.sleep(REREAD_INTERVAL / 4).await,
            }
        }
    }
}

/// How long to wait before standing again.
enum Pause {
    None,
    Brief,
    /// Long enough for another broker to win.
    HoldBack,
}

fn removal(version: Version) -> Op {
    Op::Delete {
        path: CONTROLLER.to_owned(),
        version,
    }
}
