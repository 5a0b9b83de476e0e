//! A broker's membership of its cluster, on the control thread. Every broker follows a controller
//! over a control link, and one of them is that controller. A single node is its own.

mod agent;
mod backlog;
mod contacts;
mod context;
mod election;
mod error;
mod forward;
mod handle;
mod host;
mod inbox;
pub mod ledger;
mod link;
mod listener;
mod message;
mod privacy;
mod registration;
mod running;
mod single;
mod term;
mod view;
mod wait;

use std::rc::Rc;
use std::sync::Arc;

use futures::channel::mpsc::UnboundedReceiver;

use crate::config::Config;
use crate::controller::Image;
use crate::io::{Handle, Io};
use crate::metadata::{ClusterId, Members, StoredSettings, Topic, TopicId};
use crate::peer::Credentials;
use crate::store::{Fence, Store};
use crate::tls::Keys;
pub use backlog::COMMANDS_QUEUED_MAX;
use context::Context;
pub use error::OpenError;
use handle::Request;
pub use handle::{ClusterError, ClusterHandle};
pub use host::{Host, Identity, Update};
use ledger::Ledger;
use registration::Registrar;
pub use running::Running;

/// A cluster that this broker has read, and not yet joined.
pub struct Cluster {
    cx: Rc<Context>,
    image: Image,
    /// `image` was stored under this fence or an earlier one.
    fence: Fence,
    /// Spares a single node a second reading of its store.
    ledger: Option<Ledger>,
    handle: ClusterHandle,
    requests: UnboundedReceiver<Request>,
}

impl Cluster {
    /// Reads the image that the broker recovers its logs against. `stamped` is the cluster that the
    /// data directories belong to, unless they are blank.
    pub async fn open(
        io: Io,
        config: Arc<Config>,
        store: Rc<dyn Store>,
        stamped: Option<ClusterId>,
        keys: Option<Arc<Keys>>,
    ) -> Result<Cluster, OpenError> {
        let cx = Context::open(io, config, store, stamped, keys).await?;
        let (image, fence, ledger) = if cx.config.cluster.is_some() {
            let image = ledger::read_image(&*cx.store).await?;
            (image, Fence::read(&*cx.store).await?, None)
        } else {
            let fence = Fence::read(&*cx.store).await?;
            let (ledger, image) = Ledger::load(cx.store.clone(), fence).await?;
            // Nothing can be written before the first epoch.
            (image, fence, (fence.epoch() >= 0).then_some(ledger))
        };
        let (handle, requests) = ClusterHandle::new(cx.config.clone());
        Ok(Cluster {
            cx: Rc::new(cx),
            image,
            fence,
            ledger,
            handle,
            requests,
        })
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.cx.credentials.cluster_id
    }

    /// `None` on a single node.
    pub fn credentials(&self) -> Option<Credentials> {
        let is_cluster = self.cx.config.cluster.is_some();
        is_cluster.then(|| self.cx.credentials.clone())
    }

    /// The same on all of its brokers, and at each start.
    pub fn secret(&self) -> &[u8] {
        &self.cx.credentials.secret.0
    }

    pub fn topics(&self) -> Vec<Arc<Topic>> {
        self.image.topics().cloned().collect()
    }

    /// Deleted topics whose data may still be on disk.
    pub fn deleted_topics(&self) -> Vec<TopicId> {
        self.image.deleted().collect()
    }

    pub fn settings(&self) -> Arc<StoredSettings> {
        self.image.settings().clone()
    }

    pub fn members(&self) -> Arc<Members> {
        view::members(&self.image, None)
    }

    /// What it is given waits for `start`.
    pub fn handle(&self) -> ClusterHandle {
        self.handle.clone()
    }

    /// Refuses a `node.id` that another process has. Writes nothing.
    pub async fn check_id_is_free(&self, identity: &Identity) -> Result<(), OpenError> {
        let cx = &*self.cx;
        if cx.config.cluster.is_none() {
            return Ok(());
        }
        let stored = self.image.brokers().get(&cx.id());
        let last_known = stored.and_then(|stored| stored.replication.as_ref());
        Registrar { cx, identity }.await_vacancy(last_known).await
    }

    /// The host must already hold `topics()`, and have removed the data of `deleted_topics()`.
    /// A single node leads its partitions when this returns. A member of a cluster has only told
    /// the controller where to find it: at `listener`, which no one else may keep open.
    pub async fn start(
        self,
        host: impl Host + 'static,
        identity: Identity,
        listener: Option<Handle>,
    ) -> Result<Running, OpenError> {
        let (cx, identity) = (&*self.cx, &identity);
        let is_single = cx.config.cluster.is_none();
        if !is_single {
            Registrar { cx, identity }.register().await?;
            if cx.config.access.is_enabled || cx.config.sasl.is_enabled() {
                host.apply(self.reread_settings().await?).await;
            }
        }
        let running = Running::spawn(self, host, identity.clone(), listener);
        if is_single {
            running.joined().await;
        }
        Ok(running)
    }

    /// Recovery can take minutes, and clients are served before the controller's first message.
    /// They must not meet the ACLs and users of when `open` ran.
    async fn reread_settings(&self) -> Result<Update, OpenError> {
        let image = ledger::read_image(&*self.cx.store).await?;
        Ok(Update {
            members: self.members(),
            own_epoch: None,
            settings: image.settings().clone(),
            topics: Vec::new(),
            deleted: Vec::new(),
            missing: Vec::new(),
        })
    }
}
