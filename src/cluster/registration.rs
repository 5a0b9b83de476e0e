//! A broker's ephemeral node under `/brokers/ids`. It tells the controller where to dial, and keeps
//! a second process from taking the id. Losing it fences nobody.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::ledger::BROKER_IDS;
use super::wait::{Backoff, REREAD_INTERVAL, Trouble};
use super::{Context, Identity, OpenError};
use crate::metadata::{BrokerId, DirectoryId, Endpoint, Endpoints};
use crate::peer::{self, Purpose};
use crate::store::{Children, Node, Op, StoreError, Watch};

/// Added to the wait for a dead process's session, which the server may have made longer than asked.
const EXPIRY_SLACK: Duration = Duration::from_secs(5);

const OWN_PORT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Registration {
    /// For people and tools, as in Kafka.
    listeners: Endpoints,
    replication: Option<Endpoint>,
    incarnation: Uuid,
    directories: Vec<DirectoryId>,
}

impl Registration {
    fn of(node: &Node) -> Option<Registration> {
        serde_json::from_slice(&node.data).ok()
    }
}

/// The replication listeners of the registered brokers.
pub(super) fn endpoints(children: &Children) -> BTreeMap<BrokerId, Endpoint> {
    let endpoint = |(name, node): &(String, Node)| {
        let endpoint = Registration::of(node)?.replication?;
        Some((BrokerId(name.parse().ok()?), endpoint))
    };
    children.iter().filter_map(endpoint).collect()
}

pub(super) struct Registrar<'a> {
    pub cx: &'a Context,
    pub identity: &'a Identity,
}

impl Registrar<'_> {
    /// Returns once no other process has the id. One that answers is a duplicate at once. The node
    /// of one that is silent is waited out, unless it names a directory whose lock is now ours.
    pub async fn await_vacancy(&self, last_known: Option<&Endpoint>) -> Result<(), OpenError> {
        let node = self.cx.store.get(&self.path()).await?;
        let holder = node.as_ref().and_then(Registration::of);
        let registered = holder.as_ref().and_then(|it| it.replication.as_ref());
        if let Some(endpoint) = registered.or(last_known) {
            let may_wait = node.is_some_and(|node| !self.is_left_behind(&node));
            match self.is_running(endpoint, may_wait).await {
                Some(true) => return Err(self.duplicate(Some(endpoint))),
                Some(false) => self.cx.predecessor.set(holder.map(|it| it.incarnation)),
                None => {}
            }
        }
        let deadline = self.cx.io.now() + self.patience();
        let mut waiting = Trouble::default();
        loop {
            let (node, watch) = self.cx.store.watch(&self.path()).await?;
            let Some(node) = node.filter(|node| !self.is_left_behind(node)) else {
                return Ok(());
            };
            if self.cx.io.now() >= deadline {
                return Err(self.held_by(&node));
            }
            waiting.report(format!(
                "another process has registered node.id {}; waiting for its ZooKeeper session to end",
                self.cx.id()
            ));
            self.cx.await_change(watch).await;
        }
    }

    /// Makes the node for the first time.
    pub async fn register(&self) -> Result<(), OpenError> {
        let deadline = self.cx.io.now() + self.patience();
        let mut backoff = Backoff::default();
        loop {
            match self.claim(|node| self.is_left_behind(node)).await {
                Err(OpenError::Store(_)) if self.cx.io.now() < deadline => {}
                Ok(None) => {}
                done => return done.map(drop),
            }
            backoff.pause(&self.cx.io).await;
        }
    }

    /// Makes the node again in each new session. Never returns.
    pub async fn keep(&self) {
        let is_ours = |node: &Node| {
            Registration::of(node).is_some_and(|holder| holder.incarnation == self.cx.incarnation)
        };
        let (mut backoff, mut trouble) = (Backoff::default(), Trouble::default());
        loop {
            match self.claim(is_ours).await {
                Ok(Some(watch)) => {
                    self.cx.is_displaced.set(false);
                    backoff = Backoff::default();
                    trouble.clear();
                    self.cx.await_change(watch).await;
                }
                Ok(None) => backoff.pause(&self.cx.io).await,
                Err(error @ OpenError::Duplicate { .. }) => {
                    self.cx.is_displaced.set(true);
                    trouble.report(error.to_string());
                    self.cx.io.sleep(REREAD_INTERVAL).await;
                }
                Err(error) => {
                    trouble.report(format!("cannot keep this broker's registration: {error}"));
                    backoff.pause(&self.cx.io).await;
                }
            }
        }
    }

    /// Gives a watch on the node if this session has it. Otherwise writes it, for the next call to
    /// find: only a read can tell whether a write went through.
    async fn claim(&self, is_stale: impl Fn(&Node) -> bool) -> Result<Option<Watch>, OpenError> {
        let (store, path) = (&self.cx.store, self.path());
        self.cx.check_store().await?;
        let (node, watch) = store.watch(&path).await?;
        let mut ops = Vec::new();
        match node {
            Some(node) if self.cx.owns(&node) => return Ok(Some(watch)),
            Some(node) if !is_stale(&node) => return Err(self.held_by(&node)),
            Some(Node { version, .. }) => ops.push(Op::Delete {
                path: path.clone(),
                version,
            }),
            None => {}
        }
        let registration = Registration {
            listeners: self.identity.listeners.clone(),
            replication: self.identity.replication.clone(),
            incarnation: self.cx.incarnation,
            directories: self.identity.directories.clone(),
        };
        let data = serde_json::to_vec(&registration).expect("plain data always serializes");
        ops.push(Op::CreateEphemeral { path, data });
        match store.multi(ops).await {
            Ok(()) | Err(StoreError::NodeExists(_)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// `None` if that cannot be told.
    async fn is_running(&self, endpoint: &Endpoint, may_wait: bool) -> Option<bool> {
        let cx = self.cx;
        let probe = peer::dial(&cx.io, &cx.credentials, cx.id(), endpoint, Purpose::Probe);
        if self.identity.replication.as_ref() != Some(endpoint) {
            return match probe.await {
                Ok(_) => Some(true),
                Err(error) => error.is_refusal().then_some(false),
            };
        }
        // Our own port is bound and does not answer yet, but copied settings may name another's.
        let answer = cx
            .io
            .within(cx.io.now() + OWN_PORT_PATIENCE, may_wait.then_some(probe)?);
        Some(answer.await.is_some_and(|answer| answer.is_ok()))
    }

    /// Whether the node is of a process that is known to have ended.
    fn is_left_behind(&self, node: &Node) -> bool {
        let is_ours = |id| self.identity.directories.contains(id);
        let holder = Registration::of(node);
        holder.as_ref().is_some_and(|holder| {
            holder.directories.iter().any(is_ours)
                || self.cx.predecessor.get() == Some(holder.incarnation)
        })
    }

    fn held_by(&self, node: &Node) -> OpenError {
        let holder = Registration::of(node).and_then(|holder| holder.replication);
        self.duplicate(holder.as_ref())
    }

    fn duplicate(&self, endpoint: Option<&Endpoint>) -> OpenError {
        OpenError::Duplicate {
            id: self.cx.id(),
            address: endpoint.map_or("an unknown address".into(), Endpoint::to_string),
        }
    }

    fn path(&self) -> String {
        format!("{BROKER_IDS}/{}", self.cx.id())
    }

    fn patience(&self) -> Duration {
        let cluster = self.cx.config.cluster.as_ref();
        EXPIRY_SLACK + cluster.map_or(Duration::ZERO, |it| 2 * it.zookeeper_session_timeout)
    }
}
