//! A single node is its own controller, and needs no election.

use std::rc::Rc;
use std::time::Duration;

use super::agent::Agent;
use super::ledger::{Ledger, LedgerError};
use super::term::{Ending, Term};
use super::wait::first;
use super::{ClusterError, Context};
use crate::controller::{Controller, Image};
use crate::store::Fence;

/// After a failure, the store is tried again at the next command or after this long.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Returns when the broker retires. `opened` is the ledger that `image` was read with, if it can
/// be written under `fence` as it stands.
pub(super) async fn govern(
    cx: &Rc<Context>,
    agent: &Agent,
    image: Image,
    opened: Option<(Fence, Ledger)>,
) {
    let mut loaded = opened.map(|(fence, ledger)| (fence, ledger, image.clone()));
    let mut image_at_start = Some(image);
    let mut is_failing = false;
    while !cx.retire.is_raised() {
        let began = cx.io.now();
        let Err(error) = hold_office(cx, agent, loaded.take()).await else {
            return;
        };
        if !is_failing || cx.io.now() > began + RETRY_INTERVAL {
            tracing::error!(
                "cannot write to the metadata store; topic changes and new producers fail until it can: {error}"
            );
        }
        is_failing = true;
        agent.await_unlinked(cx.id()).await;
        // A node with a full disk must start, or retention could never free it. It then leads in
        // the stored epochs, in which no one else has led.
        if let Some(image) = image_at_start.take().filter(|_| !agent.is_registered()) {
            let mut controller = Controller::new(cx.config.clone(), image);
            controller.presume_registered(&agent.hello());
            agent.install(cx.id(), &controller.image().records());
        }
        let forwarder = &agent.forwarder;
        forwarder.fail_all(&ClusterError::Store(error.to_string()));
        let retry = first(forwarder.await_command(), cx.io.sleep(RETRY_INTERVAL));
        first(retry, cx.retire.raised()).await;
    }
}

async fn hold_office(
    cx: &Rc<Context>,
    agent: &Agent,
    loaded: Option<(Fence, Ledger, Image)>,
) -> Result<(), LedgerError> {
    let (fence, ledger, image) = match loaded {
        Some(loaded) => loaded,
        None => {
            let fence = Fence::read(&*cx.store).await?;
            let fence = fence.advance(&*cx.store, Vec::new()).await?;
            let (ledger, image) = Ledger::load(cx.store.clone(), fence).await?;
            (fence, ledger, image)
        }
    };
    let term = Term::new(cx, ledger, image, false);
    match term.run(agent, fence.epoch()).await {
        Ending::WriteFailed(error) => Err(error.into()),
        Ending::Retired | Ending::CutOff => Ok(()),
    }
}
