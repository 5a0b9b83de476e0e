//! A connection that writes down every answer it gets.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::net::SocketAddr;

use kafka_protocol::protocol::Request;

use super::answer::{Aliases, Fields};
use crate::support::client::{Client, is_closed};
use crate::support::requests::{self, Topic};

/// The path that says whether there was an answer at all.
pub const CONNECTION: &str = "connection";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Question {
    pub key: i16,
    pub case: String,
    pub version: i16,
    /// Tells apart the runs of a script that come to the same version of this API.
    step: i16,
}

/// `None` where the version has no way to say what the case asks.
pub type Transcript = BTreeMap<Question, Option<Fields>>;

pub struct Probe {
    /// Calls made straight on it are not written down.
    pub client: Client,
    address: SocketAddr,
    step: i16,
    aliases: Aliases,
    transcript: Transcript,
}

impl Probe {
    /// Runs a script with each API at the version nearest to `step`.
    pub fn run(address: SocketAddr, step: i16, script: impl FnOnce(&mut Probe)) -> Transcript {
        let client = Client::connect(address);
        let mut probe = Probe {
            client,
            address,
            step,
            aliases: Aliases::default(),
            transcript: Transcript::new(),
        };
        script(&mut probe);
        probe.transcript
    }

    pub fn version<R: Request>(&self) -> i16 {
        self.step.clamp(R::VERSIONS.min, R::VERSIONS.max)
    }

    pub fn step(&self) -> i16 {
        self.step
    }

    /// A topic or group name that no other run of the script uses.
    pub fn name(&self, stem: &str) -> String {
        format!("{stem}-v{}", self.step)
    }

    pub fn topic(&mut self, stem: &str, partitions: i32, settings: &[&str]) -> Topic {
        let topic = self
            .client
            .create_topic(&self.name(stem), partitions, settings);
        self.learn(&[&topic.name]);
        topic
    }

    /// Ties the topics' ids to their names, for the answers that carry only the id.
    pub fn learn(&mut self, names: &[&str]) {
        self.aliases
            .flatten(&self.client.call(&requests::metadata(names)).topics);
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.address)
    }

    /// Gives the default answer if there is none.
    #[track_caller]
    pub fn ask<R: Request<Response: Debug + Default>>(
        &mut self,
        case: &str,
        request: R,
    ) -> R::Response {
        let (version, mut body) = (self.version::<R>(), Vec::new());
        if request.encode(&mut body, version).is_err() {
            self.write::<R>(case, version, None);
            return Default::default();
        }
        self.ask_with_body::<R>(case, version, &body)
    }

    #[track_caller]
    pub fn ask_with_body<R: Request<Response: Debug + Default>>(
        &mut self,
        case: &str,
        version: i16,
        body: &[u8],
    ) -> R::Response {
        let answer = self
            .client
            .send_body::<R>(version, body)
            .and_then(|()| self.client.try_receive::<R>());
        self.note::<R>(case, version, answer)
    }

    #[track_caller]
    pub fn note<R: Request<Response: Debug + Default>>(
        &mut self,
        case: &str,
        version: i16,
        answer: io::Result<R::Response>,
    ) -> R::Response {
        let (mut fields, state) = match &answer {
            Ok(answer) => (self.aliases.flatten(answer), "answered"),
            Err(error) => {
                assert!(
                    is_closed(error),
                    "API {} v{version}, {case}: {error}",
                    R::KEY
                );
                self.client = self.connect();
                (Fields::new(), "closed")
            }
        };
        fields.insert(CONNECTION.into(), state.into());
        self.write::<R>(case, version, Some(fields));
        answer.unwrap_or_default()
    }

    #[track_caller]
    fn write<R: Request>(&mut self, case: &str, version: i16, fields: Option<Fields>) {
        let question = Question {
            key: R::KEY,
            case: case.into(),
            version,
            step: self.step,
        };
        // Names carry the step. Without it, a difference that all versions share is reported once.
        let suffix = self.name("");
        let plain = |(path, value): (String, String)| {
            (path.replace(&suffix, ""), value.replace(&suffix, ""))
        };
        let fields = fields.map(|fields| fields.into_iter().map(plain).collect());
        assert!(
            self.transcript.insert(question, fields).is_none(),
            "two cases are called {case:?}"
        );
    }
}
