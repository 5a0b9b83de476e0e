//! What each path serves, and what a request has to pass on its way there.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::http::header::{ALLOW, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::prometheus_text;

use tokio::time::timeout;

use super::failure::Failure;
use super::lag::LagMeter;
use super::lane::Lane;
use super::login::{self, Logins};
use super::server::Peer;
use super::view::View;
use super::{Shards, Stage, console, scrape, site};
use crate::config::Config;

const REQUEST_TIME_MAX: Duration = Duration::from_secs(15);
/// How long a shard may take to answer, and the broker still count as ready.
const READY_PATIENCE: Duration = Duration::from_secs(2);
/// Worked on at once. Each kind has its own, so that a busy console holds up no scrape.
const SCRAPES_MAX: usize = 2;
const QUERIES_MAX: usize = 8;
/// Of each kind's answers, while they wait for their clients.
const UNSENT_BYTES_MAX: usize = 256 << 20;

pub struct Routes {
    config: Arc<Config>,
    stage: Arc<Stage>,
    logins: Logins,
    lag: Rc<LagMeter>,
    scrapes: Lane,
    queries: Lane,
    probes: Lane,
}

impl Routes {
    pub fn new(config: Arc<Config>, stage: Arc<Stage>) -> Routes {
        Routes {
            logins: Logins::new(config.clone()),
            config,
            stage,
            lag: Rc::default(),
            scrapes: Lane::new(SCRAPES_MAX, UNSENT_BYTES_MAX),
            queries: Lane::new(QUERIES_MAX, UNSENT_BYTES_MAX),
            probes: Lane::new(1, 0),
        }
    }

    pub async fn answer(self: Rc<Self>, request: Parts, peer: Rc<Peer>) -> Response {
        let routed = timeout(REQUEST_TIME_MAX, self.route(request, peer)).await;
        let late = |_| Err(Failure::unavailable("The broker did not answer in time."));
        let mut response = routed.unwrap_or_else(late).into_response();
        site::protect(response.headers_mut());
        response
    }

    async fn route(&self, request: Parts, peer: Rc<Peer>) -> Result<Response, Failure> {
        if !matches!(request.method, Method::GET | Method::HEAD) {
            let refusal = Failure::new(StatusCode::METHOD_NOT_ALLOWED, "This is read-only.");
            return Ok(([(ALLOW, "GET, HEAD")], refusal).into_response());
        }
        let path = request.uri.path();
        // It tells nothing that a connection to the Kafka port would not, and probes have no login.
        if path == "/ready" {
            return self.ready().await.map(|()| "ready\n".into_response());
        }
        site::check_host(&self.config, &request.headers)?;
        login::check_transport(login::tls_listener(&self.config).is_some(), &peer)?;
        // These are the same for everybody, and other sites may link to them.
        if let Some((content_type, text)) = console::asset(path) {
            return Ok(([(CONTENT_TYPE, content_type)], text).into_response());
        }
        if path != "/metrics" && !path.starts_with("/api/") {
            return Err(Failure::not_found("There is no such page."));
        }
        site::check_origin(&request.headers)?;
        let shards = self.shards()?;
        let caller = (self.logins.caller(&shards, &request.headers, &peer)).await?;
        let view = View::take(shards, caller);
        if path == "/metrics" {
            let lag = self.lag.clone();
            let text = (self.scrapes).run(async { scrape::run(view.await, lag).await });
            let content_type = [(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)];
            return Ok((content_type, self.scrapes.hold(text.await?)?).into_response());
        }
        let query = async move { console::answer(&view.await, &request.uri).await };
        let text = self.queries.run(query).await?.to_string();
        let content_type = [(CONTENT_TYPE, "application/json")];
        Ok((content_type, self.queries.hold(text)?).into_response())
    }

    fn shards(&self) -> Result<Shards, Failure> {
        let shards = self.stage.shards.get().cloned().map(Shards);
        shards.ok_or_else(|| Failure::unavailable("The broker is starting."))
    }

    async fn ready(&self) -> Result<(), Failure> {
        if self.stage.is_stopping.load(SeqCst) {
            return Err(Failure::unavailable("The broker is stopping."));
        }
        let shards = self.shards()?;
        let probe = self.probes.run(async move {
            let is_live = shards.on_each(|node| async move {
                let shard = &node.shard;
                shard.own_epoch().is_some() && shard.members().is_live(shard.config.node_id)
            });
            match is_live.await.contains(&false) {
                true => Err(Failure::unavailable(
                    "The controller has not admitted this broker.",
                )),
                false => Ok(()),
            }
        });
        let stuck = |_| Err(Failure::unavailable("A shard does not answer."));
        timeout(READY_PATIENCE, probe).await.unwrap_or_else(stuck)
    }
}
