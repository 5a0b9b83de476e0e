//! Tailrace: a Kafka broker. docs/architecture.md maps the modules.

pub mod records;
pub mod replica;
