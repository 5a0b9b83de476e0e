//! What all of the control thread's tasks share.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use uuid::Uuid;

use super::wait::{Flag, REREAD_INTERVAL, first};
use super::{OpenError, ledger, privacy};
use crate::config::Config;
use crate::io::Io;
use crate::metadata::{BrokerId, ClusterId};
use crate::peer::{Credentials, Secret};
use crate::store::{Node, SessionId, Store, Watch};
use crate::tls::Keys;

pub(super) struct Context {
    pub io: Io,
    pub config: Arc<Config>,
    pub store: Rc<dyn Store>,
    pub credentials: Credentials,
    /// Names this run of the process.
    pub incarnation: Uuid,
    /// The last holder of this broker's id, if it was found to have ended.
    pub predecessor: Cell<Option<Uuid>>,
    /// Another process has registered this broker's id since our session ended.
    pub is_displaced: Cell<bool>,
    /// The broker has handed over its partitions, and now gives up the controller's role.
    pub retire: Flag,
    /// The last session in which the store was seen to be this cluster's.
    checked: Cell<Option<SessionId>>,
}

impl Context {
    /// Founds a cluster if the store is empty and nothing says that it should not be.
    pub async fn open(
        io: Io,
        config: Arc<Config>,
        store: Rc<dyn Store>,
        stamped: Option<ClusterId>,
        keys: Option<Arc<Keys>>,
    ) -> Result<Context, OpenError> {
        let session = store.session();
        let identity = match (ledger::read_identity(&*store).await?, stamped) {
            (Some(identity), _) => identity,
            (None, Some(expected)) if config.cluster.is_some() => {
                return Err(OpenError::Empty { expected });
            }
            (None, _) => {
                let identity = ledger::Identity {
                    cluster_id: stamped.unwrap_or_else(|| ClusterId::generate(|| io.random())),
                    secret: Secret::random(&io).0,
                };
                ledger::establish(&*store, identity).await?
            }
        };
        if let Some(expected) = stamped {
            expect_cluster(identity.cluster_id, expected)?;
        }
        // Only now is it known that the nodes are this cluster's.
        privacy::enforce(&*store).await?;
        Ok(Context {
            credentials: Credentials {
                cluster_id: identity.cluster_id,
                broker: config.node_id,
                secret: Secret(identity.secret),
                keys,
            },
            incarnation: Uuid::from_u128(io.random()),
            predecessor: Cell::new(None),
            is_displaced: Cell::new(false),
            retire: Flag::default(),
            checked: Cell::new(session),
            io,
            config,
            store,
        })
    }

    pub fn id(&self) -> BrokerId {
        self.config.node_id
    }

    /// Whether an ephemeral node is of our present session. A matching broker id would not tell.
    pub fn owns(&self, node: &Node) -> bool {
        node.owner.is_some() && node.owner == self.store.session()
    }

    /// Resolves when it is time to read again what is watched.
    pub async fn await_change(&self, watch: Watch) {
        first(watch, self.io.sleep(REREAD_INTERVAL)).await;
    }

    /// A new session may be with a ZooKeeper that has been wiped or replaced. Nothing is written
    /// to such a one.
    pub async fn check_store(&self) -> Result<(), OpenError> {
        let (session, expected) = (self.store.session(), self.credentials.cluster_id);
        if session.is_none() || session != self.checked.get() {
            let identity = ledger::read_identity(&*self.store).await?;
            let found = identity.ok_or(OpenError::Empty { expected })?;
            expect_cluster(found.cluster_id, expected)?;
            self.checked.set(session);
        }
        Ok(())
    }
}

fn expect_cluster(found: ClusterId, expected: ClusterId) -> Result<(), OpenError> {
    if found == expected {
        Ok(())
    } else {
        Err(OpenError::OtherCluster { found, expected })
    }
}
