//! Tailrace: a Kafka broker. docs/architecture.md maps the modules.

pub mod config;
pub mod metadata;
pub mod records;
pub mod replica;
