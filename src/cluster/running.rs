//! Runs a member's tasks, and ends them in order: it hands over its partitions, then the
//! controller's role, closes its port, and last its session. Each step is bounded in time.

use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{OptionFuture, join, join4};

use super::agent::Agent;
use super::election::Candidate;
use super::registration::Registrar;
use super::wait::{Flag, first};
use super::{Cluster, Context, Host, Identity, listener, single};
use crate::controller::HAND_OVER_TIME_MAX;
use crate::io::Handle;
use crate::metadata::BrokerEpoch;

/// Besides the hand-over itself, for a controller to be elected and to store it.
const HAND_OVER_SLACK: Duration = Duration::from_secs(3);
/// For the controller to finish the commit that it is making.
const RETIREMENT_TIME_MAX: Duration = Duration::from_secs(2);

/// A broker that has joined, or is joining, its cluster.
pub struct Running(Rc<Member>);

struct Member {
    cx: Rc<Context>,
    agent: Agent,
    stop: Flag,
    stopped: Flag,
}

impl Running {
    pub(super) fn spawn(
        cluster: Cluster,
        host: impl Host + 'static,
        identity: Identity,
        listener: Option<Handle>,
    ) -> Running {
        let (cx, epoch) = (cluster.cx.clone(), cluster.fence.epoch());
        let member = Rc::new(Member {
            agent: Agent::new(cx.clone(), identity.clone(), cluster.image.clone(), epoch),
            cx: cx.clone(),
            stop: Flag::default(),
            stopped: Flag::default(),
        });
        let running = Running(member.clone());
        cx.io.spawn(async move {
            let serve = async {
                member.serve(cluster, &host, &identity, listener).await;
                member.agent.close();
                member.cx.store.close().await;
            };
            join(serve, member.agent.publish(&host)).await;
            drop(host);
            member.stopped.raise();
        });
        running
    }

    /// Resolves once the controller has registered this broker, and the host has applied that.
    pub async fn joined(&self) {
        self.0.agent.await_joined().await;
    }

    /// Resolves once the host is dropped and the store is closed. The shards must keep running
    /// until then. Gives the broker's epoch, if it was ever given one.
    pub async fn stop(self) -> Option<BrokerEpoch> {
        self.0.stop.raise();
        self.0.stopped.raised().await;
        self.0.agent.own_epoch()
    }
}

impl Member {
    /// Returns once the broker has nothing left to hand over.
    async fn serve(
        &self,
        cluster: Cluster,
        host: &impl Host,
        identity: &Identity,
        listener: Option<Handle>,
    ) {
        let (cx, agent) = (&self.cx, &self.agent);
        let Cluster {
            image,
            fence,
            ledger,
            requests,
            ..
        } = cluster;
        let is_single = cx.config.cluster.is_none();
        let govern = async {
            if is_single {
                single::govern(cx, agent, image, ledger.map(|ledger| (fence, ledger))).await;
            } else {
                drop(image);
                Candidate::new(cx, agent).run().await;
            }
            // The last replies are on their way to this broker too.
            agent.await_unlinked(cx.id()).await;
        };
        let registrar = Registrar { cx, identity };
        let duties = join4(
            agent.follow(host),
            agent.forwarder.run(requests),
            OptionFuture::from(listener.map(|socket| listener::serve(cx, socket, agent, host))),
            OptionFuture::from((!is_single).then(|| registrar.keep())),
        );
        let duties = duties.then(|_| pending());
        first(first(govern, duties), self.retire()).await;
    }

    /// Returns only if the controller is too slow to retire by itself.
    async fn retire(&self) {
        let (io, config) = (&self.cx.io, &self.cx.config);
        self.stop.raised().await;
        if config.cluster.is_some() && config.controlled_shutdown {
            let patience = HAND_OVER_TIME_MAX + HAND_OVER_SLACK;
            let handed_over = io.within(io.now() + patience, self.agent.hand_over());
            if handed_over.await.is_none() {
                tracing::warn!(
                    "stopping although no controller has taken over this broker's partitions in {patience:?}"
                );
            }
        }
        self.cx.retire.raise();
        io.sleep(RETIREMENT_TIME_MAX).await;
    }
}
