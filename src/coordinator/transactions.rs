//! The transaction coordinator.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;

use super::host::Host;
use super::machine::Machine;
use super::{Coordinator, gather, home, markers};
use crate::group::{RecordError, Ticket};
use crate::metadata::{PartitionId, TRANSACTIONS_TOPIC};
use crate::records::{BatchBuilder, BatchHeader, Record};
use crate::shard::{Acks, Partition, PartitionError, Receipt, Shard};
use crate::txn::{Append, Effects, Filter, Input, Reply, Request, Transactions};

/// Takes a request from any shard to its transactional id, and brings back the reply.
pub async fn ask_transaction(shard: &Shard, request: Request) -> Reply {
    ask_since(shard, request, -1).await
}

/// A coordinator from before `epoch_min` has been replaced, whether or not it has heard so.
pub(super) async fn ask_since(shard: &Shard, request: Request, epoch_min: i32) -> Reply {
    request.check(&shard.config.transactions)?;
    let home = home(shard, TRANSACTIONS_TOPIC, &request.transactional_id);
    // This sends the client to FindCoordinator, which creates the topic.
    let (owner, id) = home.ok_or(ResponseError::NotCoordinator)?;
    let serve = move |coordinator: Rc<Coordinator>| async move {
        let partition = coordinator.shard.partition(id);
        if partition.is_some_and(|it| it.leader_epoch().0 < epoch_min) {
            return Err(ResponseError::NotCoordinator);
        }
        coordinator.transactions.serve(id, request).await
    };
    shard.mesh.call(owner, serve).await
}

/// The transactional ids that this broker coordinates, on all its shards.
pub async fn list_transactions(
    shard: &Shard,
    filter: Filter,
) -> Result<Vec<TransactionState>, ResponseError> {
    let filter = Arc::new(filter);
    gather(shard, move |coordinator: Rc<Coordinator>| async move {
        coordinator.transactions.list(|it| it.list(&filter)).await
    })
    .await
}

/// Those that this shard coordinates, and that have begun and not completed.
pub fn open_transactions(shard: &Shard) -> usize {
    let coordinator = shard.mesh.try_service::<Coordinator>();
    let hosts = coordinator.iter().flat_map(|it| it.transactions.loaded());
    hosts.map(|host| host.with(|it| it.open_count())).sum()
}

fn with_input(shard: &Shard, event: impl FnOnce(Input<'_>)) {
    let name_of = |id: PartitionId| {
        let routes = shard.route_table();
        let topic = &routes.by_id(id.topic)?.topic;
        topic.partition(id.index).map(|_| topic.name.clone())
    };
    event(Input {
        now: shard.io.now(),
        wall_ms: shard.io.wall_ms(),
        name_of: &name_of,
    });
}

impl Machine for Transactions {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;
    // A decision to commit that is thought lost could be followed by one to abort.
    const BEARS_DOUBT: bool = false;

    type Request = Request;
    type Reply = Reply;
    type Append = Append;

    fn empty(shard: &Shard) -> Self {
        Transactions::new(&shard.config.transactions)
    }

    fn replay(&mut self, _: &BatchHeader, record: &Record<'_>) -> Result<(), RecordError> {
        Transactions::replay(self, record)
    }

    fn on_loaded(&mut self, shard: &Shard, _: &mut Effects) {
        with_input(shard, |input| Transactions::on_loaded(self, input));
    }

    fn on_request(&mut self, shard: &Shard, ticket: Ticket, request: &Request, out: &mut Effects) {
        with_input(shard, |input| {
            Transactions::on_request(self, input, ticket, request, out)
        });
    }

    fn refuse(_: &Request, error: ResponseError) -> Reply {
        Err(error)
    }

    fn append(
        &mut self,
        append: Append,
        partition: &Rc<Partition>,
        batch: &mut BatchBuilder,
        wall_ms: i64,
    ) -> Result<Receipt, PartitionError> {
        append.encode(wall_ms, batch);
        partition.append(batch.finish(), Acks::All, false)
    }

    fn on_appended(
        &mut self,
        shard: &Shard,
        outcome: Result<(), ResponseError>,
        out: &mut Effects,
    ) {
        with_input(shard, |input| {
            Transactions::on_appended(self, input, outcome, out)
        });
    }

    fn next_deadline(&self) -> Option<Instant> {
        Transactions::next_deadline(self)
    }

    fn on_time(&mut self, shard: &Shard, out: &mut Effects) {
        with_input(shard, |input| Transactions::on_time(self, input, out));
    }

    /// If this shard leads every partition and has no followers to wait for, the transaction
    /// completes before this returns.
    fn follow_up(host: &Rc<Host<Self>>) {
        for delivery in host.with(Transactions::take_deliveries) {
            let (io, host) = (&host.shard.io, host.clone());
            io.start(async move {
                let marker = delivery.marker(host.epoch.0);
                markers::deliver(&host.shard, &delivery, marker, || host.is_serving()).await;
                host.run(|it, shard, out| {
                    with_input(shard, |input| it.on_delivered(input, delivery, out))
                });
            });
        }
    }
}
