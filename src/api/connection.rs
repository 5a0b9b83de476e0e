//! Serves one client connection. Responses leave in the order of their requests.
//!
//! Produce requests that follow each other are under way together. Any other request waits for
//! those before it and runs alone, so it sees what they did, as it would in Kafka.

use std::cell::Cell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll};

use anyhow::{Context as _, anyhow, bail};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::select;
use kafka_protocol::messages::{ApiKey, FetchRequest};
use kafka_protocol::protocol::{Decodable, StrBytes};

use super::fetch::Fetcher;
use super::inbound::{Activity, Inbound};
use super::login::Session;
use super::throttle::{FetchQuota, Meter, Throttle};
use super::{Context, Node, api_versions, produce, table};
use crate::access::Caller;
use crate::config::ListenerConfig;
use crate::metadata::Principal;
use crate::net::{self, Accepted, Frame, FrameReader, ReadError, SendError, Socket};
use crate::protocol::{ProduceRequest, RequestHeader, ResponseFrames};

/// For every API but Produce.
const CONTROL_FRAME_BYTES_MAX: usize = 4 * 1024 * 1024;
/// Decoded and answered, such a request can take this many times the memory of its frame.
const CONTROL_FRAME_GROWTH: usize = 48;
/// Past this many unanswered Produce requests the connection is not read.
const PRODUCES_UNDER_WAY_MAX: usize = 64;

/// Returns when the connection is to be closed.
pub async fn serve(node: Rc<Node>, accepted: Accepted) {
    let (io, config) = (node.shard.io.clone(), node.shard.config.clone());
    let Accepted {
        socket,
        peer,
        listener,
        certificate_name,
    } = accepted;
    let produce_max = node.shard.config.request_max_bytes;
    let limit_before_login = Rc::new(Cell::new(
        listener.sasl.as_ref().map(|it| it.frame_bytes_max),
    ));
    let small_limit = limit_before_login.clone();
    let limit = move |key| {
        if let Some(bytes) = small_limit.get() {
            bytes
        } else if key == ApiKey::Produce as i16 {
            produce_max
        } else {
            produce_max.min(CONTROL_FRAME_BYTES_MAX)
        }
    };
    let (activity, meter) = (Activity::new(io.now()), Meter::default());
    let watchdog = activity.watch(&io, &config);
    let mut connection = Connection {
        inbound: Inbound {
            frames: FrameReader::new(io.clone(), socket.clone(), node.requests.clone(), limit),
            activity: &activity,
        },
        node,
        socket,
        caller: Rc::new(Caller {
            principal: certificate_name
                .map_or_else(Principal::anonymous, |name| Principal::user(&name)),
            address: peer,
            listener: listener.name.clone(),
        }),
        produces: VecDeque::new(),
        producer: produce::Producer::default(),
        fetcher: Fetcher::default(),
        out: ResponseFrames::on_listener(listener.name.clone()),
        listener: listener.clone(),
        session: None,
        throttle: None,
        meter: &meter,
    };
    let served = pin!(async {
        if let Some(sasl) = &listener.sasl {
            Box::pin(connection.log_in(sasl)).await?;
            limit_before_login.set(None);
        }
        connection.run().await
    });
    if let (Err(error), _) = select(pin!(meter.measure(&io, served)), pin!(watchdog))
        .await
        .factor_first()
        && !is_hang_up(&error)
    {
        net::log_refusal(
            &io,
            format_args!("closing the connection from {peer}: {error:#}"),
        );
    }
}

fn is_hang_up(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref(),
        Some(ReadError::Closed | ReadError::Io(_))
    ) || matches!(error.downcast_ref(), Some(SendError::Socket(_)))
}

pub(super) struct Connection<'a> {
    pub node: Rc<Node>,
    socket: Rc<Socket>,
    pub listener: Arc<ListenerConfig>,
    pub caller: Rc<Caller>,
    /// `None` unless the client has to log in again.
    pub session: Option<Session>,
    pub throttle: Option<Box<Throttle>>,
    pub meter: &'a Meter,
    pub inbound: Inbound<'a>,
    produces: VecDeque<produce::Pending>,
    producer: produce::Producer,
    fetcher: Fetcher,
    pub out: ResponseFrames,
}

impl Connection<'_> {
    async fn run(&mut self) -> anyhow::Result<()> {
        loop {
            while self.produces.len() < PRODUCES_UNDER_WAY_MAX
                && let Some(frame) = self.inbound.take_frame()?
            {
                if let Some(session) = &self.session {
                    session.admit(self.node.shard.io.now(), &frame.bytes)?;
                }
                if self.node.shard.quotas().is_empty() {
                    self.drop_throttle();
                    self.handle(frame, None).await?;
                } else {
                    Box::pin(self.handle_throttled(frame)).await?;
                }
                if self.produces.is_empty() {
                    self.send().await?;
                }
            }
            poll_fn(|context| -> Poll<anyhow::Result<()>> {
                if self.poll_produces(context)?.is_ready() {
                    return Poll::Ready(Ok(()));
                }
                self.inbound.poll_receive(context).map_err(Into::into)
            })
            .await?;
            self.send().await?;
        }
    }

    /// Leaves the response unsent, and that of a Produce request under way.
    pub async fn handle(
        &mut self,
        frame: Frame,
        quota: Option<&mut FetchQuota>,
    ) -> anyhow::Result<()> {
        let Frame { mut bytes, permit } = frame;
        let header = RequestHeader::decode(&mut bytes)?
            .map_err(|key| anyhow!("there is no API with key {key}"))?;
        let describe = || format!("{:?} version {}", header.key, header.version);
        if header.key == ApiKey::Produce && table::is_served(&header) {
            header.decode_rest(&mut bytes)?;
            let request = ProduceRequest::decode(header.version, bytes).with_context(describe)?;
            self.produces.push_back(
                self.producer
                    .start(&self.node, &self.caller, header, request, permit)
                    .await,
            );
            return Ok(());
        }
        self.finish_produces().await?;
        self.send().await?;
        let read_at = self.node.shard.io.now();
        // These may wait for minutes, and must not keep producers from the budget meanwhile.
        let may_park = matches!(
            header.key,
            ApiKey::Fetch | ApiKey::JoinGroup | ApiKey::SyncGroup
        );
        let mut permit = permit.filter(|_| !may_park);
        if let Some(permit) = &mut permit {
            poll_fn(|context| permit.poll_grow(context, bytes.len() * CONTROL_FRAME_GROWTH)).await;
        }
        if matches!(header.key, ApiKey::SaslHandshake | ApiKey::SaslAuthenticate)
            && table::is_served(&header)
        {
            return Box::pin(self.handle_sasl(header, bytes)).await;
        }
        let handled = self.handle_alone(header, bytes, quota).await;
        self.node.shard.note_answered(header.key, read_at);
        handled.with_context(describe)
    }

    pub async fn handle_alone(
        &mut self,
        header: RequestHeader,
        mut body: Bytes,
        quota: Option<&mut FetchQuota>,
    ) -> anyhow::Result<()> {
        if !table::is_served(&header) {
            if header.key != ApiKey::ApiVersions {
                bail!("it is not supported");
            }
            return self.out.push(
                &RequestHeader {
                    version: 0,
                    ..header
                },
                &api_versions::too_new(),
            );
        }
        let client_id = header.decode_rest(&mut body)?;
        if header.key == ApiKey::Fetch {
            let request = FetchRequest::decode(&mut body, header.version)?;
            drop((client_id, body));
            let reply = self
                .inbound
                .while_open(self.fetcher.handle(
                    &self.node.shard,
                    &self.caller,
                    header.version,
                    request,
                    quota,
                ))
                .await?;
            self.out.push_fetch(&header, reply);
            return Ok(());
        }
        let client_id = StrBytes::from_string(String::from_utf8_lossy(&client_id).into_owned());
        let cx = Context {
            node: self.node.clone(),
            version: header.version,
            client_id,
            caller: self.caller.clone(),
        };
        // On the heap, so that an idle connection is not as large as the largest handler.
        self.inbound
            .while_open(Box::pin(table::dispatch(cx, header, body, &mut self.out)))
            .await?
    }

    pub async fn finish_produces(&mut self) -> anyhow::Result<()> {
        while !self.produces.is_empty() {
            poll_fn(|context| self.poll_produces(context)).await?;
        }
        Ok(())
    }

    /// Ready once it has answered some of the oldest Produce requests.
    fn poll_produces(&mut self, context: &mut task::Context<'_>) -> Poll<anyhow::Result<()>> {
        let mut progress = Poll::Pending;
        while let Some(oldest) = self.produces.front_mut()
            && let Poll::Ready(outcomes) = oldest.outcomes.poll_unpin(context)
        {
            self.produces.pop_front().expect("polled above").finish(
                &self.node.shard,
                outcomes,
                &mut self.out,
            )?;
            progress = Poll::Ready(Ok(()));
        }
        progress
    }

    pub async fn send(&mut self) -> Result<(), SendError> {
        let (io, activity) = (&self.node.shard.io, self.inbound.activity);
        let on_progress = || activity.latest.set(io.now());
        on_progress();
        if self.out.is_empty() {
            return Ok(());
        }
        net::send(
            io,
            &self.socket,
            self.out.take(),
            &self.node.slow_readers,
            on_progress,
        )
        .await
    }
}
