//! Handles a request for somebody who has logged in elsewhere: at the console of this broker or of
//! another. It meets the same rules as one from a connection, and only APIs that read are served.

use std::rc::Rc;

use anyhow::{anyhow, bail};
use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, FetchRequest, ResponseHeader};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request, StrBytes};

use super::fetch::Fetcher;
use super::{Context, Node, table};
use crate::access::Caller;
use crate::calls::{Call, Kind, wire_struct};
use crate::metadata::Principal;
use crate::protocol::{RequestHeader, ResponseFrames};
use crate::shard::Shard;

const READING: [ApiKey; 7] = [
    ApiKey::Fetch,
    ApiKey::ListOffsets,
    ApiKey::OffsetFetch,
    ApiKey::DescribeGroups,
    ApiKey::ListGroups,
    ApiKey::DescribeConfigs,
    ApiKey::ConsumerGroupDescribe,
];
const CLIENT_ID: &str = "tailrace-console";

pub struct Relayed {
    principal: StrBytes,
    address: StrBytes,
    listener: StrBytes,
    key: i16,
    version: i16,
    body: Bytes,
}

wire_struct!(Relayed {
    principal,
    address,
    listener,
    key,
    version,
    body
});

impl Relayed {
    pub fn new<R: Request>(caller: &Caller, version: i16, request: &R) -> anyhow::Result<Relayed> {
        let mut body = BytesMut::new();
        request.encode(&mut body, version)?;
        Ok(Relayed {
            principal: caller.principal.to_string().into(),
            address: caller.address.to_string().into(),
            listener: caller.listener.to_string().into(),
            key: R::KEY,
            version,
            body: body.freeze(),
        })
    }

    pub fn response<R: Request>(
        version: i16,
        reply: Result<Bytes, StrBytes>,
    ) -> anyhow::Result<R::Response> {
        let mut frame = reply.map_err(|reason| anyhow!("{reason}"))?;
        let _size = frame.try_get_i32()?;
        ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
        R::Response::decode(&mut frame, version)
    }

    async fn handle(mut self, node: Rc<Node>) -> anyhow::Result<Bytes> {
        let (shard, version) = (node.shard.clone(), self.version);
        let key = READING.into_iter().find(|key| *key as i16 == self.key);
        let header = key.map(|key| RequestHeader {
            key,
            version,
            correlation_id: 0,
        });
        let header = header.filter(table::is_served);
        let Some((header, principal)) = header.zip(Principal::parse(&self.principal)) else {
            bail!("version {version} of API {} is not relayed", self.key);
        };
        let caller = Rc::new(Caller {
            principal,
            address: self.address.parse()?,
            listener: self.listener.as_str().into(),
        });
        let mut out = ResponseFrames::default();
        if header.key == ApiKey::Fetch {
            let request = FetchRequest::decode(&mut self.body, version)?;
            let mut fetcher = Fetcher::default();
            let reply = fetcher
                .handle(&shard, &caller, version, request, None)
                .await;
            out.push_fetch(&header, reply);
        } else {
            let cx = Context {
                node,
                version,
                client_id: CLIENT_ID.into(),
                caller,
            };
            Box::pin(table::dispatch(cx, header, self.body, &mut out)).await?;
        }
        Ok(out.take().load(&shard.io).await?)
    }
}

impl Call for Relayed {
    const KIND: Kind = Kind::Relayed;
    /// The response's frame.
    type Reply = Result<Bytes, StrBytes>;

    async fn serve(self, shard: Rc<Shard>) -> Self::Reply {
        let handled = self.handle(shard.mesh.service()).await;
        handled.map_err(|error| format!("{error:#}").into())
    }
}
