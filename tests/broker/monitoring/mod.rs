//! `admin.listener`: readiness, metrics and the console; and the broker's own log.

mod access;
mod browser;
mod console;
mod http;
mod listener;
mod logging;
mod metrics;
mod shipped;

use crate::support::acls::AUTHORIZER;
use crate::support::broker::Broker;

const ANY_PORT: &str = "admin.listener=127.0.0.1:0";

/// The harness's clients use the first listener, and may do everything.
const SECURED: [&str; 6] = [
    ANY_PORT,
    "listeners=PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0",
    "sasl.enabled.mechanisms=PLAIN",
    "listener.name.sasl_plaintext.plain.sasl.jaas.config=\
     org.apache.kafka.common.security.plain.PlainLoginModule required \
     user_admin=\"admin-secret\" user_support=\"pässword:1\";",
    AUTHORIZER,
    "super.users=User:admin;User:ANONYMOUS",
];

fn watched(shards: usize) -> Broker {
    Broker::new(shards).with(&[ANY_PORT])
}
