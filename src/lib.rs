//! Tailrace: a Kafka broker. docs/architecture.md maps the modules.

pub mod client;
pub mod cluster;
pub mod config;
pub mod controller;
pub mod datadir;
pub mod group;
pub mod loadgen;
pub mod metadata;
pub mod records;
pub mod replica;
pub mod store;
