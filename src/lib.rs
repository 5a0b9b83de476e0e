//! Tailrace: a Kafka broker. docs/architecture.md maps the modules.

pub mod access;
pub mod admin;
pub mod api;
pub mod broker;
pub mod calls;
pub mod cli;
pub mod client;
pub mod cluster;
pub mod config;
pub mod controller;
pub mod coordinator;
pub mod datadir;
pub mod group;
pub mod io;
pub mod loadgen;
pub mod log;
pub mod logging;
pub mod metadata;
pub mod metrics;
pub mod net;
pub mod peer;
pub mod protocol;
pub mod records;
pub mod replica;
pub mod replication;
pub mod runtime;
pub mod security;
pub mod shard;
#[cfg(test)]
mod sim;
pub mod store;
pub mod tls;
pub mod tune;
pub mod txn;
