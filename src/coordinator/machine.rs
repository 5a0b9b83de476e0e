//! What a coordinator's state machine has to offer, so that one host can run either.

use std::rc::Rc;
use std::time::Instant;

use kafka_protocol::ResponseError;

use super::host::Host;
use crate::group::{Effects, RecordError, Ticket};
use crate::records::{BatchBuilder, BatchHeader, Marker, Record};
use crate::shard::{Partition, PartitionError, Receipt, Shard};

pub type EffectsOf<M> = Effects<<M as Machine>::Reply, <M as Machine>::Append>;

/// The state of one partition of [`Self::TOPIC`].
pub trait Machine: Sized + 'static {
    const TOPIC: &'static str;
    /// Whether it can go on after an append that has failed and may yet commit. If not, the host
    /// waits for the append to commit after all, and otherwise has the partition loaded again.
    const BEARS_DOUBT: bool;

    type Request;
    type Reply;
    type Append;

    fn empty(shard: &Shard) -> Self;
    fn replay(&mut self, header: &BatchHeader, record: &Record<'_>) -> Result<(), RecordError>;
    fn replay_marker(&mut self, _: Marker) {}
    fn on_loaded(&mut self, shard: &Shard, out: &mut EffectsOf<Self>);

    fn on_request(
        &mut self,
        shard: &Shard,
        ticket: Ticket,
        request: &Self::Request,
        out: &mut EffectsOf<Self>,
    );
    fn refuse(request: &Self::Request, error: ResponseError) -> Self::Reply;

    fn append(
        &mut self,
        append: Self::Append,
        partition: &Rc<Partition>,
        batch: &mut BatchBuilder,
        wall_ms: i64,
    ) -> Result<Receipt, PartitionError>;
    fn on_appended(
        &mut self,
        shard: &Shard,
        outcome: Result<(), ResponseError>,
        out: &mut EffectsOf<Self>,
    );

    fn next_deadline(&self) -> Option<Instant>;
    fn on_time(&mut self, shard: &Shard, out: &mut EffectsOf<Self>);

    /// Starts whatever else an event has decided on. It may run further events.
    fn follow_up(_: &Rc<Host<Self>>) {}
}
