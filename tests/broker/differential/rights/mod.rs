//! Every advertised API, at every version, is called with no login, with no rights, with just enough, with all but
//! one of those, and with everything but those. The answers must be Kafka's.

mod cases;
mod stage;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::net::SocketAddr;
use std::thread;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::answer::Fields;
use super::probe::{CONNECTION, Probe, Transcript};
use super::{acls, assert_covers, compare, consumer_groups};
use crate::support::acls::AUTHORIZER;
use crate::support::broker::Broker;
use crate::support::client::Client;
use crate::support::port::Port;
use crate::support::process::{Process, java};
use crate::support::requests;
use crate::support::{files, kafka, sasl, wait_until};
use stage::Stage;

const NO_LOGIN: &str = "no login";

/// Sends the request, and writes its answer down under a name.
type Ask = Box<dyn Fn(&mut Probe, &mut Stage, &str) + Sync>;

pub struct Case {
    key: i16,
    name: &'static str,
    /// Each is `OPERATION TYPE`, on the cluster or on the names that start with `open`.
    rights: &'static [&'static str],
    ask: Ask,
}

fn case<R: Request<Response: Debug + Default> + 'static>(
    name: &'static str,
    rights: &'static [&'static str],
    request: fn(&mut Stage) -> R,
) -> Case {
    Case {
        key: R::KEY,
        name,
        rights,
        ask: Box::new(move |probe, stage, case| drop(probe.ask(case, request(stage)))),
    }
}

/// A user is named after its rights.
fn user(allowed: &[&str], denied: &[&str]) -> (String, Vec<String>) {
    let signed =
        |sign, rights: &[&str]| Vec::from_iter(rights.iter().map(|it| format!("{sign} {it}")));
    let rights = [signed("allow", allowed), signed("deny", denied)].concat();
    let name = format!("u{}", rights.join("_").replace([' ', '-'], "_"));
    let acl = |right: &String| match right.ends_with("cluster") {
        true => format!("{name} {right} kafka-cluster"),
        false => format!("{name} {right} open*"),
    };
    (name.clone(), rights.iter().map(acl).collect())
}

impl Case {
    /// Users and their ACLs, by role.
    fn roles(&self) -> BTreeMap<String, (String, Vec<String>)> {
        let everything = ["all topic", "all group", "all transaction", "all cluster"];
        let mut roles = BTreeMap::from([
            ("no rights".into(), user(&[], &[])),
            ("enough".into(), user(self.rights, &[])),
            ("everything else".into(), user(&everything, self.rights)),
        ]);
        for right in self.rights.iter().filter(|_| self.rights.len() > 1) {
            let others = Vec::from_iter(self.rights.iter().copied().filter(|it| it != right));
            roles.insert(format!("lacking {right}"), user(&others, &[]));
        }
        roles
    }
}

fn log_in(address: SocketAddr, user: &str) -> Client {
    let mut client = Client::connect(address);
    client.log_in("PLAIN", user);
    client
}

/// Anonymous clients of `open` are super users, and clients of `guarded` log in.
fn transcript(
    [open, guarded]: [SocketAddr; 2],
    apis: &[api_versions_response::ApiVersion],
    cases: &[Case],
    users: &BTreeMap<String, Vec<String>>,
) -> Transcript {
    let mut transcript = Transcript::new();
    for step in 1..=3 {
        transcript.extend(Probe::run(open, step, acls::with_an_authorizer));
    }
    let mut stage = Stage::new(open, &users.values().flatten().collect::<Vec<_>>());
    for (number, case) in cases.iter().enumerate() {
        let api = apis.iter().find(|api| api.api_key == case.key).unwrap();
        for step in api.min_version..=api.max_version {
            let roles = case
                .roles()
                .into_iter()
                .map(|(role, (user, _))| (role, Some(user)));
            let roles = roles.chain([(NO_LOGIN.into(), None)]);
            for (place, (role, user)) in roles.enumerate() {
                stage.begin(step, &format!("{number}-{step}-{place}"));
                transcript.extend(Probe::run(open, step, |probe| {
                    probe.learn(&["open", "shut"]);
                    probe.client =
                        user.map_or_else(|| Client::connect(guarded), |it| log_in(guarded, &it));
                    (case.ask)(probe, &mut stage, &format!("{}, {role}", case.name));
                }));
            }
        }
    }
    transcript
}

/// What rights decide in an answer: its codes, and how much it lists.
fn gist(fields: &Fields) -> Vec<&String> {
    let is_telling = |(path, value): &(&String, &String)| {
        path.ends_with("error_code") || path.ends_with("_operations") || value.ends_with(" items")
    };
    let mut gist = Vec::from_iter(fields.iter().filter(is_telling).map(|(_, value)| value));
    gist.sort();
    gist
}

/// Guards against a case that both brokers refuse, or serve, whatever the rights.
fn assert_rights_matter(case: &Case, transcript: &Transcript) {
    let answers = |role: &str| {
        let name = format!("{}, {role}", case.name);
        let own = transcript
            .iter()
            .filter(|(it, _)| it.key == case.key && it.case == name);
        Vec::from_iter(own.filter_map(|(_, answer)| answer.as_ref()))
    };
    let (api, name) = (ApiKey::try_from(case.key).unwrap(), case.name);
    let gists = |role: &str| Vec::from_iter(answers(role).into_iter().map(gist));
    for role in case.roles().keys() {
        let is_short =
            role.starts_with("lacking") || (role == "no rights" && !case.rights.is_empty());
        assert!(
            !is_short || gists(role) != gists("enough"),
            "{api:?}, {name}: {role} will do"
        );
    }
    if ![
        ApiKey::ApiVersions,
        ApiKey::SaslHandshake,
        ApiKey::SaslAuthenticate,
    ]
    .contains(&api)
    {
        assert!(
            answers(NO_LOGIN)
                .iter()
                .all(|it| it[CONNECTION] == "closed"),
            "{api:?}"
        );
    }
}

#[test]
fn every_api_answers_each_degree_of_rights_as_kafka_does() {
    let cases = cases::all();
    let users = BTreeMap::from_iter(cases.iter().flat_map(|case| case.roles().into_values()));
    let names = Vec::from_iter(users.keys().map(String::as_str));
    let jaas = sasl::plain_users("SASL_PLAINTEXT", &names);
    let mut settings = vec![
        AUTHORIZER,
        "super.users=User:ANONYMOUS",
        "sasl.enabled.mechanisms=PLAIN",
        &jaas,
        "connection.failed.authentication.delay.ms=0",
        "group.initial.rebalance.delay.ms=0",
        "offsets.topic.num.partitions=1",
        "transaction.state.log.num.partitions=1",
    ];
    settings.extend(consumer_groups::SETTINGS);
    let (home, ports) = (files::scratch(), [(); 5].map(|()| Port::reserve()));
    let [a, b, c, d, controller] = ports.each_ref().map(Port::address);
    let listeners =
        |open, guarded| format!("listeners=PLAINTEXT://{open},SASL_PLAINTEXT://{guarded}");
    let of_kafka = [
        settings.join("\n"),
        format!("{},CONTROLLER://{controller}", listeners(a, b)),
        format!("controller.quorum.voters=1@{controller}"),
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT".into(),
    ];
    let (file, _) = kafka::format(&home.path().join("data"), &of_kafka);
    let mut kafka = Process::spawn(java("kafka.Kafka").arg(file));
    let tailrace = Broker::new(2)
        .with(&settings)
        .with(&[&listeners(c, d)])
        .started();
    wait_until("Kafka to serve", || {
        kafka.assert_running();
        let answer =
            Client::try_connect(a).and_then(|mut it| it.try_call(&requests::metadata(&[])));
        answer.is_ok_and(|metadata| !metadata.brokers.is_empty())
    });

    let mut apis = Client::connect(c)
        .call_at(0, &ApiVersionsRequest::default())
        .api_keys;
    // Versions 0 to 2 of Produce are advertised and not served.
    apis.iter_mut()
        .filter(|api| api.api_key == 0)
        .for_each(|api| api.min_version = 3);
    let covered = BTreeSet::from_iter(cases.iter().map(|case| case.key));
    let advertised = BTreeSet::from_iter(apis.iter().map(|api| api.api_key));
    assert_eq!(covered, advertised, "each API needs a case");
    let [theirs, ours] = thread::scope(|scope| {
        let (apis, cases, users) = (&apis, &cases, &users);
        let runs =
            [[a, b], [c, d]].map(|at| scope.spawn(move || transcript(at, apis, cases, users)));
        runs.map(|run| run.join().unwrap())
    });
    drop((kafka, tailrace));
    assert_covers(&apis, &ours);
    compare(&theirs, &ours);
    cases
        .iter()
        .for_each(|case| assert_rights_matter(case, &ours));
}
