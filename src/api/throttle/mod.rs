//! Holds a connection to its client's quotas.
//!
//! As in Kafka, a response says how long the client is over its quota, and the connection is not
//! read for that long. Unlike in Kafka, records also wait their turn behind those of the client's
//! other connections, or each connection could pass the quota by one request.

mod fetches;
mod meter;

use std::cell::RefCell;
use std::future::ready;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::bail;
use kafka_protocol::messages::ApiKey;

pub(super) use fetches::FetchQuota;
pub(super) use meter::Meter;

use super::connection::Connection;
use super::table;
use crate::io::ShardId;
use crate::metadata::Quotas;
use crate::net::{Budget, Frame};
use crate::protocol::RequestHeader;
use crate::security::quota::{Account, AccountId, Accounts};
use crate::shard::Shard;

/// Of a request or its response. Clients give up after 30 s by default.
const HOLD_MAX: Duration = Duration::from_secs(25);
/// Past this debt no Produce request is taken, or each new connection would get one more through.
/// It is how long the Java producer tries to deliver a record by default.
const PRODUCE_DEBT_MAX: Duration = Duration::from_secs(120);
/// How soon a connection that waits notices a change of its quota.
const RECHECK: Duration = Duration::from_secs(1);

/// A shard's part of the accounts, on the mesh.
pub(super) struct Keeper {
    accounts: RefCell<Accounts>,
    /// For requests that wait their turn, which must not use up the memory for others.
    held: Rc<Budget>,
}

impl Keeper {
    pub fn new(memory_bytes: usize) -> Rc<Keeper> {
        Rc::new(Keeper {
            accounts: RefCell::default(),
            held: Budget::new(memory_bytes),
        })
    }
}

/// A connection's accounts.
#[derive(Default)]
pub(super) struct Throttle {
    /// What they were found by.
    quotas: Weak<Quotas>,
    client_id: Vec<u8>,
    ids: [Option<AccountId>; 3],
    produces: Option<Arc<Account>>,
    fetches: Option<FetchQuota>,
    requests: Option<Arc<Account>>,
}

impl Throttle {
    /// Returns whether the accounts have changed.
    async fn refresh(&mut self, shard: &Shard, user: &str, client_id: &[u8]) -> bool {
        let is_current = std::ptr::eq(self.quotas.as_ptr(), &**shard.quotas());
        if is_current && self.client_id == client_id {
            return false;
        }
        let ids = {
            let (quotas, name) = (shard.quotas(), String::from_utf8_lossy(client_id));
            (self.quotas, self.client_id) = (Arc::downgrade(&quotas), client_id.to_vec());
            (quotas.shares(user, &name)).map(|share| share.as_ref().map(AccountId::of))
        };
        if std::mem::replace(&mut self.ids, ids) == ids {
            return false;
        }
        let [produces, fetches, requests] = ids;
        self.produces = open(shard, produces).await;
        self.fetches = open(shard, fetches).await.map(FetchQuota::new);
        self.requests = open(shard, requests).await;
        true
    }

    /// Returns false if the quotas changed first.
    async fn wait(&mut self, shard: &Shard, user: &str, until: Instant) -> bool {
        let (io, client_id) = (&shard.io, self.client_id.clone());
        while io.now() < until {
            io.sleep_until(until.min(io.now() + RECHECK)).await;
            if self.refresh(shard, user, &client_id).await {
                return false;
            }
        }
        true
    }
}

async fn open(shard: &Shard, id: Option<AccountId>) -> Option<Arc<Account>> {
    let (id, now) = (id?, shard.io.now());
    let keeper = ShardId(id.keeper(shard.mesh.shard_count()) as u16);
    let open = move |keeper: Rc<Keeper>| ready(keeper.accounts.borrow_mut().open(id, now));
    Some(shard.mesh.call(keeper, open).await)
}

impl Connection<'_> {
    /// Takes the place of `handle` while the cluster has any quota.
    pub(super) async fn handle_throttled(&mut self, frame: Frame) -> anyhow::Result<()> {
        let mut throttle = self.throttle.take().unwrap_or_default();
        self.handle_with(&mut throttle, frame).await?;
        self.throttle = Some(throttle);
        Ok(())
    }

    /// Once the cluster has no quota, so that a later one does not charge for the time between.
    pub(super) fn drop_throttle(&mut self) {
        if self.throttle.take().is_some() {
            self.meter.set_running(&self.node.shard.io, false);
        }
    }

    async fn handle_with(
        &mut self,
        throttle: &mut Throttle,
        mut frame: Frame,
    ) -> anyhow::Result<()> {
        let mut bytes = frame.bytes.clone();
        let is_login = |key| matches!(key, ApiKey::SaslHandshake | ApiKey::SaslAuthenticate);
        let header = RequestHeader::decode(&mut bytes)?.ok();
        let Some(header) = header.filter(|it| table::is_served(it) && !is_login(it.key)) else {
            return self.handle(frame, None).await;
        };
        let (node, caller) = (self.node.clone(), self.caller.clone());
        let (shard, user) = (&*node.shard, caller.principal.name());
        let io = &shard.io;
        let is_new = (throttle.refresh(shard, user, &header.decode_rest(&mut bytes)?)).await;
        drop(bytes);

        // A new connection takes over the pause of the client's others. One that opens with
        // ApiVersions is paused after the answer, since its client would not wait long for that.
        let inherits_pause = is_new && header.key != ApiKey::ApiVersions;
        let mut turn =
            (throttle.requests.as_ref().filter(|_| inherits_pause)).map(|it| it.paid_at());
        let is_produce = header.key == ApiKey::Produce;
        if let Some(account) = throttle.produces.as_ref().filter(|_| is_produce) {
            if account.paid_at() > io.now() + PRODUCE_DEBT_MAX {
                self.finish_produces().await?;
                self.send().await?;
                bail!("its client is more than {PRODUCE_DEBT_MAX:?} ahead of producer_byte_rate");
            }
            turn = turn.max(Some(account.charge(io.now(), frame.bytes.len()).start));
        }
        if let Some(turn) = turn.filter(|turn| *turn > io.now())
            && hold(shard, &mut frame)
        {
            self.finish_produces().await?;
            self.send().await?;
            (throttle.wait(shard, user, turn.min(io.now() + HOLD_MAX))).await;
        }
        self.meter.set_running(io, throttle.requests.is_some());
        self.handle(frame, throttle.fetches.as_mut()).await?;

        let for_bytes = match header.key {
            ApiKey::Produce => throttle.produces.as_ref().map(|account| account.paid_at()),
            ApiKey::Fetch => throttle.fetches.as_ref().and_then(FetchQuota::resumes_at),
            _ => None,
        };
        let charge = |account: &Arc<Account>| {
            account
                .charge(io.now(), self.meter.take(io).as_nanos() as usize)
                .end
        };
        let until = for_bytes.max(throttle.requests.as_ref().map(charge));
        let Some(until) = until.filter(|until| *until > io.now()) else {
            return Ok(());
        };
        self.finish_produces().await?;
        let time = until.saturating_duration_since(io.now());
        self.out.set_throttle_time(&header, time);
        shard.metrics.on_throttled(time);
        // A response with records could pin the journal, so it is not held back.
        let delays = header.ignores_throttle_time() && !self.out.has_records();
        if delays && !(throttle.wait(shard, user, until.min(io.now() + HOLD_MAX))).await {
            return Ok(());
        }
        self.send().await?;
        throttle.wait(shard, user, until).await;
        Ok(())
    }
}

/// Moves the frame to the budget for those that wait, unless that is full.
fn hold(shard: &Shard, frame: &mut Frame) -> bool {
    let Some(permit) = &mut frame.permit else {
        return true;
    };
    let mut held = shard.mesh.service::<Keeper>().held.permit();
    let has_room = held.try_grow(permit.bytes());
    if has_room {
        *permit = held;
    }
    has_room
}
